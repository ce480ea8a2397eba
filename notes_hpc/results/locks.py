"""Locks that end with their owner. They only save work, since duplicate runs would be identical.

A lock is one byte of one of a few empty files, so taking it creates no file. The locks are of the kind that
belongs to an open file (OFD). Unlike `flock`, these reach other nodes on GPFS.
"""

import errno
import fcntl
import hashlib
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

FILE_PREFIX = "ranges-"

_FILES = 32  # a file system searches each file's locks one by one
_OFFSETS = 2**62
_REQUEST = struct.Struct("hhqqi4x")  # C's `struct flock`: type, whence, start, length and process id
# Some parallel file systems are mounted without locks. Cray's DVS gives the kernel's own ENOTSUPP, 524.
_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL, 524}


class unless_removed(suppress):
    """Skips the rest of a block whose file another process has removed. NFS calls such a file stale."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, OSError) and error.errno in (errno.ENOENT, errno.ESTALE)


class Locks:
    """One owner's locks, by key. Closing it, or the end of its process, releases them all."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptors: dict[str, int] = {}

    def acquire(self, key: str) -> bool:
        """Take a lock, and return False if another owner has it."""
        try:
            self._set(key, fcntl.F_WRLCK)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES) and not error.filename:
                return False
            raise
        return True

    def release(self, key: str) -> None:
        """Give up a lock."""
        self._set(key, fcntl.F_UNLCK)

    def close(self) -> None:
        """Give up every lock."""
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _set(self, key: str, kind: int) -> None:
        name, offset = _place(key)
        if name not in self._descriptors:
            self._folder.mkdir(exist_ok=True)
            self._descriptors[name] = os.open(self._folder / name, os.O_RDWR | os.O_CREAT, 0o666)
            with suppress(OSError):  # so that whoever may write to the folder may lock
                os.fchmod(self._descriptors[name], self._folder.stat().st_mode & 0o666)
        _control(self._descriptors[name], fcntl.F_OFD_SETLK, kind, offset, 1)


def held(folder: Path, keys: Iterable[str]) -> set[str]:
    """Return those of `keys` that are locked. The file system is asked about each lock, not each key."""
    places = set()
    for path in folder.glob(f"{FILE_PREFIX}*"):
        with unless_removed(), path.open("rb") as file:
            places |= {(path.name, offset) for offset in _locked_offsets(file.fileno())}
    return {key for key in keys if _place(key) in places} if places else set()


def _place(key: str) -> tuple[str, int]:
    number, offset = divmod(int.from_bytes(hashlib.sha256(key.encode()).digest()), _OFFSETS)
    return f"{FILE_PREFIX}{number % _FILES}", offset


def _locked_offsets(descriptor: int) -> Iterator[int]:
    """The system names one lock in a range at a time, so ask again on both sides of each."""
    ranges = [(0, _OFFSETS)]
    while ranges:
        start, end = ranges.pop()
        kind, first, length = _control(descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, end - start)
        if kind != fcntl.F_UNLCK:
            yield first
            sides = (start, first), (first + length if length else end, end)
            ranges += [(low, high) for low, high in sides if low < high]


def _control(descriptor: int, command: int, kind: int, start: int, length: int) -> tuple[int, int, int]:
    """Return the answer's type, start and length. Without locks, every range is free."""
    try:
        answer = fcntl.fcntl(descriptor, command, _REQUEST.pack(kind, os.SEEK_SET, start, length, 0))
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return fcntl.F_UNLCK, start, length
    kind, _, start, length, _ = _REQUEST.unpack(answer)
    return kind, start, length
