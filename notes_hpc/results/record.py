"""Records: zarr groups that are zipped, so that each is one file and appears whole or not at all."""

import errno
import io
import json
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import InputError

type Attributes = dict[str, Any]
type Members = dict[str, bytes]  # the files of a zarr group, by their paths in it

SUFFIX = ".zarr.zip"
METADATA = "zarr.json"
TIMES = ("seconds", "cpu_seconds")  # the columns and arrays that differ between two computations of one run
# What precedes each member of a zip. Unpacked, it gives the CRC and the lengths of the data and the name.
MEMBER_HEADER = struct.Struct("<14xL4xLH2x")

# All that is ever decoded. Others, which zarr would accept, unpickle what they are given.
_CODECS = ["bytes", "zstd"]


class DamagedFile(InputError):
    """A file of a store does not hold what was written to it."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(path, str(cause))
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is damaged ({self.args[1]}): running its job again replaces it"


class InBundle(NamedTuple):
    """The bytes of a bundle that hold one run's record, and their CRC-32."""

    path: Path
    start: int
    size: int
    checksum: int


type Location = Path | InBundle


def file_of(location: Location) -> Path:
    """Return the file that holds a record."""
    return location.path if isinstance(location, InBundle) else location


def design_axes(shape: Sequence[int]) -> list[str]:
    """Return the names that xarray gives to the axes of a design of this shape."""
    return ["z", "y", "x"][-len(shape) :] if len(shape) <= 3 else [f"axis_{n}" for n in range(len(shape))]


def encode(
    attributes: Attributes, arrays: NamedArrays, dimensions: Mapping[str, Sequence[str]] | None = None
) -> Members:
    """Encode a zarr group. The axes of an array that `dimensions` leaves out are named after the array."""
    import zarr
    from zarr.codecs import ZstdCodec

    members: dict[str, Any] = {}
    # The format and codecs are named, since zarr's defaults are the user's to configure.
    group = zarr.create_group(zarr.storage.MemoryStore(members), attributes=attributes, zarr_format=3)
    for name, values in arrays.items():
        chunks = tuple(max(1, size) for size in values.shape)
        axes = (dimensions or {}).get(name, [f"{name}_axis_{axis}" for axis in range(values.ndim)])
        group.create_array(name, data=values, chunks=chunks, compressors=ZstdCodec(), dimension_names=axes)
    return {name: member.to_bytes() for name, member in members.items()}


def zipped(members: Members) -> bytes:
    """Return a zip file that holds the members in their order, uncompressed."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member)  # undated, so that the bytes are repeatable
    return content.getvalue()


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """Open a file, and raise `DamagedFile` if the block cannot make sense of its contents."""
    try:
        file = path.open("rb")
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    with file:
        try:
            yield file
        except OSError as error:
            if error.errno != errno.EINVAL:  # which is a seek to where a damaged index points
                raise
            raise DamagedFile(path, "it is cut short") from None
        except (zipfile.BadZipFile, struct.error, EOFError):
            raise DamagedFile(path, "it is cut short or altered") from None
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            raise DamagedFile(path, error) from None


def read_attributes(location: Location) -> Attributes:
    """Read a record's attributes straight from the zip, which is twenty times faster than through zarr."""
    with reading(file_of(location)) as file:
        return attributes_of(_read_members(file, location, [METADATA]))


def attributes_of(members: Members) -> Attributes:
    """Return the attributes of an encoded group."""
    return dict(json.loads(members[METADATA])["attributes"])


def read_members(location: Location, required: Collection[str] = ()) -> Members:
    """Read a whole record without decoding it. Check every byte, and that it has the `required` arrays."""
    with reading(file_of(location)) as file:
        members = _read_members(file, location)
        _array_names(members, required)
        return members


def read_arrays(
    location: Location, names: Collection[str] | None = None, optional: Collection[str] = ()
) -> NamedArrays:
    """Read all of a record's arrays, or those in `names` and any in `optional` that it has."""
    with reading(file_of(location)) as file:
        members = _read_members(file, location, None if names is None else [*names, *optional])
        return {name: _decode(members, name) for name in _array_names(members, names or ())}


def _read_members(file: BinaryIO, location: Location, tops: Collection[str] | None = None) -> Members:
    """Read the members whose paths start with one of `tops`, or all of them."""

    def is_wanted(name: str) -> bool:
        return tops is None or name.partition("/")[0] in tops

    if isinstance(location, InBundle):
        return {name: member for name, member in _bundled_members(file, location) if is_wanted(name)}
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.compress_type != zipfile.ZIP_STORED:
                raise ValueError("it has been zipped again")  # and might unpack to any size
            if member.comment:
                raise ValueError("one entry of its index runs over the next")
            if tops != [METADATA] and not is_wanted(member.filename):
                # No checksum covers the zip's index, and zarr reads a chunk that it has lost as zeros.
                archive.open(member).close()  # compares the name with the member's own
        return {name: archive.read(name) for name in archive.namelist() if is_wanted(name)}


def _bundled_members(file: BinaryIO, location: InBundle) -> Iterator[tuple[str, bytes]]:
    """Walk through one run's members. `zipfile` would first parse the entries of all the other runs."""
    file.seek(location.start)
    content = file.read(location.size)
    if zlib.crc32(content) != location.checksum:
        raise ValueError("a run in it fails its checksum")
    stream = io.BytesIO(content)
    while header := stream.read(MEMBER_HEADER.size):
        _, size, name_size = MEMBER_HEADER.unpack(header)
        yield stream.read(name_size).decode().partition("/")[2], stream.read(size)


def _array_names(members: Members, required: Collection[str]) -> list[str]:
    names = []
    for path, member in members.items():
        if path.endswith(f"/{METADATA}") and (metadata := json.loads(member))["node_type"] == "array":
            names.append(path.removesuffix(f"/{METADATA}"))
            if [codec["name"] for codec in metadata["codecs"]] != _CODECS:
                raise ValueError(f"{names[-1]} is not plain compressed numbers")
    if missing := set(required).difference(names):
        raise ValueError(f"it has no array {min(missing)}")
    return names


def _decode(members: Members, name: str) -> NDArray[Any]:
    """Decode an array as `encode` writes it, in one chunk. Going through zarr costs a millisecond more."""
    from numcodecs import Zstd

    metadata = json.loads(members[f"{name}/{METADATA}"])
    shape, dtype = metadata["shape"], np.dtype(metadata["data_type"])
    chunk = members.get("/".join([name, "c", *["0"] * len(shape)]))
    if chunk is None:  # zarr writes no chunk that holds only the fill value
        return np.full(shape, metadata["fill_value"], dtype)
    return np.frombuffer(Zstd().decode(chunk), dtype.newbyteorder("<")).reshape(shape).astype(dtype)
