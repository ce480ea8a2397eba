"""A record: one zarr group, zipped, so that it is one file and appears whole or not at all."""

import errno
import io
import json
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import InputError

SUFFIX = ".zarr.zip"

_METADATA = "zarr.json"
# All that is ever decoded. Others, which zarr would accept, unpickle what they are given.
_CODECS = ["bytes", "zstd"]


def encode(attributes: dict[str, Any], arrays: NamedArrays) -> bytes:
    import zarr
    from zarr.codecs import ZstdCodec

    members: dict[str, Any] = {}
    # The format and codecs are named, since zarr's defaults are the user's to configure.
    group = zarr.create_group(zarr.storage.MemoryStore(members), attributes=attributes, zarr_format=3)
    for name, values in arrays.items():
        chunks = tuple(max(1, size) for size in values.shape)
        group.create_array(name, data=values, chunks=chunks, compressors=ZstdCodec())
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member.to_bytes())
    return content.getvalue()


def damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path} is damaged ({cause}): move it away, and the job will compute it again")


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        file = path.open("rb")
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file, zipfile.ZipFile(file) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it has been zipped again")  # and might unpack to any size
            yield archive
    except OSError as error:
        if error.errno != errno.EINVAL:  # which is a seek to where a damaged index points
            raise
        raise damaged(path, error) from None
    except (zipfile.BadZipFile, EOFError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise damaged(path, error) from None


def read_attributes(path: Path) -> dict[str, Any]:
    """Straight from the zip: a table reads thousands, and opening a group costs twenty times as much."""
    with _opened(path) as archive:
        return dict(json.loads(archive.read(_METADATA))["attributes"])


def read_arrays(path: Path, names: Collection[str] | None = None) -> NamedArrays:
    with _opened(path) as archive:
        for member in archive.infolist():
            # No checksum covers the zip's index, and zarr reads a chunk that it has lost as zeros.
            archive.open(member).close()  # compares the name with the member's own
            if member.comment:
                raise ValueError("one entry of its index runs over the next")
        described = {
            member.removesuffix(f"/{_METADATA}"): json.loads(archive.read(member))
            for member in archive.namelist()
            if member.endswith(f"/{_METADATA}")
        }
        if names is None:
            names = [name for name, metadata in described.items() if metadata["node_type"] == "array"]
        return {name: _decode(archive, name, described[name]) for name in names}


def _decode(archive: zipfile.ZipFile, name: str, metadata: dict[str, Any]) -> NDArray[Any]:
    import zarr
    from zarr.buffer.cpu import Buffer

    if [codec["name"] for codec in metadata["codecs"]] != _CODECS:
        raise ValueError(f"{name} is not plain compressed numbers")
    own = [member for member in archive.namelist() if member.startswith(f"{name}/")]
    store = zarr.storage.MemoryStore({member: Buffer.from_bytes(archive.read(member)) for member in own})
    return np.asarray(zarr.open_array(store, path=name, mode="r", zarr_format=3)[...])
