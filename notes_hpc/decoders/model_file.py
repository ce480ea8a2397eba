"""The model file: safetensors arrays, with one JSON document as metadata."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import InputError
from notes_hpc.settings import digest

FORMAT_VERSION = 1
_METADATA_KEY = "notes-hpc"  # the only one, since safetensors writes several in an arbitrary order


def _checksum(arrays: NamedArrays, facts: dict[str, Any]) -> str:
    contents = {
        name: [array.dtype.str, array.shape, digest(array.tobytes())] for name, array in arrays.items()
    }
    return digest({"arrays": contents, "facts": facts})


def pack(arrays: NamedArrays, facts: dict[str, Any]) -> bytes:
    """Return the bytes of a model file that holds these arrays and JSON values."""
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    header = {"format_version": FORMAT_VERSION, "checksum": _checksum(arrays, facts), "facts": facts}
    return safetensors.numpy.save(arrays, metadata={_METADATA_KEY: json.dumps(header, sort_keys=True)})


def unpack(path: Path) -> tuple[NamedArrays, dict[str, Any]]:
    """Read a model file's arrays and JSON values, after checking its version and checksum."""
    if not path.is_file():
        raise InputError(f"model {path} {'is not a file' if path.exists() else 'does not exist'}")
    try:
        path.open("rb").close()  # safetensors reports every failure to open as a missing file
        with safetensors.safe_open(path, framework="np") as file:
            header = _read_header(path, file.metadata() or {})
            arrays = {name: file.get_tensor(name).copy() for name in sorted(file.keys())}
    except OSError as error:
        raise InputError(f"model {path} cannot be read: {error.strerror or error}") from None
    except safetensors.SafetensorError as error:
        raise InputError(f"model {path} is damaged or is not a safetensors file ({error})") from None
    if header.get("checksum") != _checksum(arrays, header.get("facts", {})):
        raise InputError(f"model {path} is damaged: its contents do not match its checksum")
    return arrays, header["facts"]


def _read_header(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    if _METADATA_KEY not in metadata:
        raise InputError(f"model {path} is a safetensors file, but not a notes-hpc decoder")
    try:
        header: dict[str, Any] = json.loads(metadata[_METADATA_KEY])
        newer = header["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise InputError(f"model {path} is damaged: its metadata cannot be read") from None
    if newer:
        raise InputError(
            f"model {path} has format version {header['format_version']}, and this notes-hpc reads up to "
            f"{FORMAT_VERSION}: upgrade notes-hpc"
        )
    return header
