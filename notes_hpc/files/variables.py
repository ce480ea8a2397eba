"""The named arrays of real numbers in a NumPy or MATLAB file. Objects in it are never loaded."""

import math
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import InputError
from notes_hpc.files.limits import MAX_FILE_MIB, MAX_VALUES, check_file_size, check_values

SUFFIXES = (".npy", ".npz", ".mat")

_REAL_KINDS = "biuf"
_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")

# How many numbers each variable holds (0 if it holds anything else), and a function that loads one by name.
type _Contents = tuple[dict[str, int], Callable[[str], Any]]


class Variables(NamedTuple):
    """A file's arrays of real numbers, and the names of its other variables, such as text and structs."""

    arrays: NamedArrays
    unread: list[str]


def read_variables(path: Path, max_values: int = MAX_VALUES) -> Variables:
    """Read a .npy, .npz or .mat file. Its size is checked from its headers, before anything is unpacked."""
    check_file_size(path, MAX_FILE_MIB)
    suffix = path.suffix.lower()
    try:
        with path.open("rb") as file:
            sizes, load = _matlab(path, file) if suffix == ".mat" else _numpy(file, suffix)
            check_values(sum(sizes.values()), max_values)
            loaded = {name: np.asanyarray(load(name)) for name in sizes if sizes[name]}
    except (InputError, PermissionError):
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(f"it is damaged, or not a {suffix} file ({error})") from None
    arrays = {name: array for name, array in loaded.items() if array.dtype.kind in _REAL_KINDS}
    return Variables(arrays, [name for name in sizes if name and name not in arrays])


def _numpy(file: IO[bytes], suffix: str) -> _Contents:
    streams = {"": file}
    if suffix == ".npz":
        archive = zipfile.ZipFile(file)
        streams = {name[:-4]: archive.open(name) for name in archive.namelist() if name.endswith(".npy")}
    sizes, npy = {}, np.lib.format
    for name, stream in streams.items():
        read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read(stream)
        sizes[name] = math.prod(shape) if dtype.kind in _REAL_KINDS else 0
        stream.seek(0)
    return sizes, lambda name: npy.read_array(streams[name], allow_pickle=False)


def _matlab(path: Path, file: IO[bytes]) -> _Contents:
    import h5py
    from scipy.io import loadmat, matlab, whosmat

    if h5py.is_hdf5(path):  # version 7.3
        store = h5py.File(
            file
        )  # through our own file, it takes no lock, which parallel file systems may lack
        sizes = {name: 0 for name in store if not name.startswith("#")}
        for name in sizes:
            if (
                isinstance(store.get(name, getlink=True), h5py.HardLink)
                and isinstance(item := store[name], h5py.Dataset)
                and item.dtype.kind in _REAL_KINDS
                and not (item.external or item.is_virtual or "MATLAB_empty" in item.attrs)
                and np.bytes_(item.attrs.get("MATLAB_class", "double")).decode().startswith(_MATLAB_NUMBERS)
            ):
                sizes[name] = math.prod(item.shape)
        return sizes, lambda name: store[name][...].T  # MATLAB reverses the axes
    sizes = {}
    # SciPy cannot list a file that holds a MATLAB object, such as a string, so each variable is listed alone.
    for _, part in matlab.varmats_from_mat(file) if matlab.matfile_version(file)[0] == 1 else [("", file)]:
        with suppress(TypeError):
            for name, shape, kind in whosmat(part):
                sizes[name] = math.prod(shape) if kind.startswith(_MATLAB_NUMBERS) else 0
    sizes.pop("__function_workspace__", None)  # the objects' own data
    return sizes, lambda name: loadmat(file, variable_names=[name])[name]
