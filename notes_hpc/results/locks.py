"""Locks that die with their owner. They only save work: duplicate runs would be identical."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

# Some parallel file systems are mounted without locks.
_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}


def _try_lock(file: IO[str], operation: int) -> bool:
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    return True


def acquire(path: Path) -> IO[str] | None:
    """The open lock file, or None if another process has it."""
    while True:
        file = path.open("a+")
        if not _try_lock(file, fcntl.LOCK_EX):
            file.close()
            return None
        # Its last owner may have removed the file since we opened it.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        file.close()


@contextmanager
def releasing(file: IO[str] | None) -> Iterator[bool]:
    try:
        yield file is not None
    finally:
        if file:
            Path(file.name).unlink(missing_ok=True)
            file.close()


def is_held(path: Path) -> bool:
    try:
        with path.open() as file:
            return not _try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False
