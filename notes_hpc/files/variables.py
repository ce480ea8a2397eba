"""The named arrays of real numbers in a NumPy or MATLAB file. Objects in it are never loaded."""

import math
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import InputError
from notes_hpc.files.limits import MAX_FILE_MIB, MAX_VALUES, check_file_size, check_values

_REAL_KINDS = "biuf"
_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")


class Variables(NamedTuple):
    arrays: NamedArrays
    unread: list[str]  # text, objects, structs and the like


def read_variables(path: Path, max_values: int = MAX_VALUES) -> Variables:
    check_file_size(path, MAX_FILE_MIB)
    suffix = path.suffix.lower()
    try:
        return _READERS[suffix](path, max_values)
    except (InputError, PermissionError):
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(f"it is damaged, or not a {suffix} file ({error})") from None


def _real_values(stream: IO[bytes]) -> int:
    """How many real numbers a .npy header announces."""
    with stream:
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read(stream)
    return math.prod(shape) if dtype.kind in _REAL_KINDS else 0


def _read_npy(path: Path, max_values: int) -> Variables:
    check_values(size := _real_values(path.open("rb")), max_values)
    return Variables({"": np.load(path, allow_pickle=False)} if size else {}, [])


def _read_npz(path: Path, max_values: int) -> Variables:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        sizes = {name.removesuffix(".npy"): _real_values(archive.open(name)) for name in members}
    check_values(sum(sizes.values()), max_values)
    with np.load(path, allow_pickle=False) as saved:
        arrays = {name: saved[name] for name in sizes if sizes[name]}
    return Variables(arrays, [name for name in sizes if name not in arrays])


def _read_mat(path: Path, max_values: int) -> Variables:
    import h5py
    from scipy.io import loadmat, matlab, whosmat

    if h5py.is_hdf5(path):
        return _read_mat_73(path, max_values)
    listed: list[tuple[str, tuple[int, ...], str]] = []
    with path.open("rb") as file:
        is_version_5 = matlab.matfile_version(file)[0] == 1
        # SciPy cannot list a file that holds a MATLAB object, such as a string, so list each variable alone.
        parts = matlab.varmats_from_mat(file) if is_version_5 else [("version 4", file)]
        for name, part in parts:
            with suppress(TypeError):
                listed += whosmat(part) if name else []  # the part without a name is the objects' own data
    sizes = {name: math.prod(shape) for name, shape, kind in listed if kind.startswith(_MATLAB_NUMBERS)}
    check_values(sum(sizes.values()), max_values)
    loaded = loadmat(path, variable_names=list(sizes))
    arrays = {
        name: array
        for name in sizes
        if isinstance(array := loaded[name], np.ndarray) and array.size and array.dtype.kind in _REAL_KINDS
    }
    return Variables(arrays, [name for name, _, _ in listed if name not in arrays])


def _read_mat_73(path: Path, max_values: int) -> Variables:
    import h5py

    def holds_numbers(item: object) -> bool:
        return (
            isinstance(item, h5py.Dataset)
            and item.dtype.kind in _REAL_KINDS
            and not (item.external or item.is_virtual or "MATLAB_empty" in item.attrs)
            and np.bytes_(item.attrs.get("MATLAB_class", "double")).decode().startswith(_MATLAB_NUMBERS)
        )

    with h5py.File(path, "r", locking=False) as file:  # parallel file systems often have no locks
        names = [name for name in file if not name.startswith("#")]
        own = [name for name in names if isinstance(file.get(name, getlink=True), h5py.HardLink)]
        sizes = {name: math.prod(file[name].shape) for name in own if holds_numbers(file[name])}
        check_values(sum(sizes.values()), max_values)
        arrays = {name: file[name][...].T for name in sizes if sizes[name]}  # MATLAB reverses the axes
    return Variables(arrays, [name for name in names if name not in arrays])


_READERS: dict[str, Callable[[Path, int], Variables]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".mat": _read_mat,
}
SUFFIXES = tuple(_READERS)
