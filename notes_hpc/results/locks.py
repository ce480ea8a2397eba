"""Locks that die with their owner. They only save work: duplicate runs would be identical."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

# Some parallel file systems are mounted without locks. Cray's DVS gives the kernel's own ENOTSUPP, 524.
_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524}


class unless_removed(suppress):
    """Skips the rest of a block whose file another process has removed. NFS calls such a file stale."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, OSError) and error.errno in (errno.ENOENT, errno.ESTALE)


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
        with ExitStack() as closing:
            file = closing.enter_context(path.open("a+"))
            with unless_removed():  # by its last owner, since we opened it
                if not _try_lock(file, fcntl.LOCK_EX):
                    return None
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    closing.pop_all()
                    return file


@contextmanager
def releasing(file: IO[str] | None) -> Iterator[bool]:
    try:
        yield file is not None
    finally:
        if file:
            Path(file.name).unlink(missing_ok=True)
            file.close()


def is_held(path: Path) -> bool:
    with unless_removed(), path.open() as file:
        return not _try_lock(file, fcntl.LOCK_SH)
    return False


def count_deaths(path: Path) -> int:
    """For a lock's new owner: how many before it died holding the lock. The file's size keeps the tally."""
    with suppress(OSError):
        deaths = path.stat().st_size
        os.truncate(path, deaths + 1)
        return deaths
    return 0


def forget_deaths(path: Path) -> None:
    with suppress(OSError):
        os.truncate(path, 1)
