"""A record: one zarr group, zipped, so that it is one file and appears whole or not at all."""

import io
import json
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import InputError

SUFFIX = ".zarr.zip"


def encode(attributes: dict[str, Any], arrays: NamedArrays) -> bytes:
    import zarr

    members: dict[str, Any] = {}
    group = zarr.create_group(zarr.storage.MemoryStore(members), attributes=attributes)
    for name, values in arrays.items():
        group.create_array(name, data=values, chunks=tuple(max(1, size) for size in values.shape))
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member.to_bytes())
    return content.getvalue()


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged ({error}): move it away, and the job will compute it again")


def read_attributes(path: Path) -> dict[str, Any]:
    """Straight from the zip: a table reads thousands, and opening a group costs twenty times as much."""
    try:
        with zipfile.ZipFile(path) as archive:
            attributes: dict[str, Any] = json.loads(archive.read("zarr.json"))["attributes"]
    except (zipfile.BadZipFile, KeyError) as error:
        raise _damaged(path, error) from None
    return attributes


def read_arrays(path: Path, names: Collection[str] | None = None) -> NamedArrays:
    import zarr

    try:
        with zarr.storage.ZipStore(path, mode="r") as store:
            if names is None:
                members = zarr.open_group(store, mode="r").members(max_depth=None)
                names = [name for name, member in members if isinstance(member, zarr.Array)]
            return {name: np.asarray(zarr.open_array(store, path=name, mode="r")[...]) for name in names}
    except zipfile.BadZipFile as error:
        raise _damaged(path, error) from None
