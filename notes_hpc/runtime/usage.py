"""Recording how busy a driver keeps its workers."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from notes_hpc.errors import StorageError
from notes_hpc.results.store import Store
from notes_hpc.results.timings import Usage, save_usage
from notes_hpc.runtime.executors.scheduler import Scheduler

_MAX_SAMPLES = 128
_FIRST_INTERVAL_SECONDS = 0.25
# A live or killed driver leaves a record too. The interval doubles, since each save creates a file.
_FIRST_SAVE_SECONDS = 60.0


class UsageMeter:
    """Samples the workers' busy time, and saves it in the store for the report."""

    def __init__(self, store: Store, job_name: str, scheduler: Scheduler) -> None:
        self._store, self._job_name, self._scheduler = store, job_name, scheduler

    @contextmanager
    def measuring(self, ranks: int) -> Iterator[None]:
        """Measure a block in which each worker is a group of `ranks` ranks."""
        executor = self._scheduler.executor
        name = type(executor).__name__.removesuffix("Executor").lower()
        self._usage = Usage(self._job_name, name, executor.workers, ranks, time.time(), [(0.0, 0.0)])
        self._key, self._interval_seconds = uuid.uuid4().hex, _FIRST_INTERVAL_SECONDS
        self._started = self._saved = time.monotonic()
        self._busy_before = self._scheduler.busy_seconds
        try:
            yield
        finally:
            self._sample()
            self._save()

    def tick(self) -> None:
        """Take a sample, and save them all, if either is due."""
        if time.monotonic() - self._started - self._usage.seconds >= self._interval_seconds:
            self._sample()
            if time.monotonic() - self._saved >= max(_FIRST_SAVE_SECONDS, self._saved - self._started):
                self._save()

    def _sample(self) -> None:
        samples = self._usage.samples
        if len(samples) == _MAX_SAMPLES:
            del samples[1::2]
            self._interval_seconds *= 2
        busy_seconds = self._scheduler.busy_seconds - self._busy_before
        samples.append((time.monotonic() - self._started, busy_seconds))

    def _save(self) -> None:
        self._saved = time.monotonic()
        if self._usage.workers:
            with suppress(StorageError):  # a full disk is for the runs to report
                save_usage(self._store, self._key, self._usage)
