"""The runs that one driver has taken on, from their locks until their results are in the store."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from notes_hpc.errors import StorageError
from notes_hpc.results.bundles import Bundle
from notes_hpc.results.locks import Locks
from notes_hpc.results.record import Members
from notes_hpc.results.store import Store

ATTEMPTS_PREFIX = "attempts-"


class Claims:
    """Holds the locks of runs, and collects the records of short ones until it writes them as a bundle."""

    def __init__(self, store: Store, locks: Locks) -> None:
        self._store, self._locks = store, locks
        self._bundle = Bundle()
        self._deadline = float("inf")
        # A timer writes the bundle on time even while this process is inside a long solve.
        self._timer = threading.Timer(0, self._flush_on_time)  # never started; `finish` replaces it
        self._mutex = threading.RLock()

    def acquire(self, run_id: str) -> bool:
        """Take a run, and return False if another driver has it."""
        if self._deadline <= time.monotonic():  # the timer could not write, so meet its error here
            self.flush()
        with self._store.writing():
            return self._locks.acquire(run_id)

    def release(self, run_id: str) -> None:
        """Give up a run that needs nothing more to be written."""
        with self._store.writing():
            self._locks.release(run_id)

    def finish(self, run_id: str, members: Members, deadline: float) -> None:
        """Have a run's record written, and the run released, by `deadline` on the monotonic clock."""
        with self._mutex:
            self._bundle.add(run_id, members)
            if self._bundle.is_full or min(deadline, self._deadline) <= time.monotonic():
                self.flush()
            elif deadline < self._deadline:
                self._timer.cancel()
                self._deadline = deadline
                seconds = min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
                self._timer = threading.Timer(seconds, self._flush_on_time)
                self._timer.daemon = True
                self._timer.start()

    def flush(self) -> None:
        """Write the records that are waiting, and release their runs."""
        with self._mutex:
            self._timer.cancel()
            self._store.save_bundle(self._bundle)
            written, self._bundle, self._deadline = self._bundle, Bundle(), float("inf")
            for run_id in written.records:
                self.release(run_id)

    def _flush_on_time(self) -> None:
        with suppress(StorageError):  # the records stay, and the driver tries again
            self.flush()


class Attempts:
    """Lists a driver's runs in flight in a file. Killed drivers' files show which runs keep killing them."""

    def __init__(self, store: Store, path: Path) -> None:
        self._store, self._path = store, path
        self._in_flight: set[str] = set()
        self._deaths = Counter[str]()
        for dead in store.announcements(ATTEMPTS_PREFIX, alive=False):
            with suppress(OSError, ValueError):
                self._deaths.update(dead.read_text().split())

    @contextmanager
    def of(self, run_id: str) -> Iterator[int]:
        """List a run for the block. Gives how many drivers have died on it from its present checkpoint."""
        entry = run_id
        with suppress(OSError):
            entry += f"@{self._store.path('checkpoints', run_id).stat().st_mtime_ns}"
        self._in_flight.add(entry)
        self._write()
        try:
            yield self._deaths[entry]
        finally:
            self._in_flight.remove(entry)
            self._write()

    def _write(self) -> None:
        with suppress(OSError), self._path.open("r+") as file:  # in place, so that no file is created
            file.write(" ".join(self._in_flight))
            file.truncate()
