"""Requests to stop. A handler only sets a flag; the work checkpoints itself at its next safe point."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from notes_hpc.errors import Interrupted

EXIT_STATUS = 75  # EX_TEMPFAIL: run the same command again
# Names the file in which `supervise` looks for the command's own exit status.
STATUS_FILE_VARIABLE = "NOTES_HPC_STATUS_FILE"

_requested = False


def request() -> None:
    """Ask this process's work to stop at its next safe point."""
    global _requested
    _requested = True


def requested() -> bool:
    """Tell whether this process has been asked to stop."""
    return _requested


def pause() -> None:
    """Raise Interrupted if a stop was requested. It is for work that has nothing to save."""
    if _requested:
        raise Interrupted


def _handle(number: int, _: object) -> None:
    if number == signal.SIGINT and _requested:  # a second Ctrl-C does not wait
        raise KeyboardInterrupt
    request()


def _signals() -> tuple[int, ...]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    return (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1) if in_main_thread else ()


@contextmanager
def on_signals() -> Iterator[None]:
    """Treat SIGINT, SIGTERM and SIGUSR1 as requests to stop, for a block."""
    global _requested
    before = {number: signal.signal(number, _handle) for number in _signals()}
    try:
        yield
    finally:
        _requested = False
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def reclaim_signals() -> None:
    """Put our handlers back. As they start, Ray replaces that of SIGTERM, and MPICH that of SIGUSR1."""
    for number in _signals():
        signal.signal(number, _handle)


def report_status(status: int | None) -> None:
    """Tell `supervise` what status this process ends with. None withdraws an earlier report.

    The status that it sees is the launcher's, which may be that of any rank, or of a library's own exit.
    """
    if path := os.environ.get(STATUS_FILE_VARIABLE):
        with suppress(OSError):
            Path(path).write_text("" if status is None else str(status))


class StopFile:
    """Carries a driver's request to workers that own whole runs, which signals may not reach."""

    _SECONDS_BETWEEN_LOOKS = 2.0  # spares a parallel file system's metadata server

    def __init__(self, path: Path) -> None:
        self._path, self._next_look = path, time.monotonic() + self._SECONDS_BETWEEN_LOOKS

    def requested(self) -> bool:
        """Tell whether this worker or its driver has been asked to stop."""
        if not requested() and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + self._SECONDS_BETWEEN_LOOKS
            return self._path.exists()
        return requested()
