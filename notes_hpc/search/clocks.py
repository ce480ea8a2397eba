"""Measuring work on two clocks: the time that passed, and the CPU time that was used."""

import resource
import time


def cpu_seconds() -> float:
    """The CPU time of this process so far, with that of the programs that it has run to their end."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Stopwatch:
    """Measures from its creation. Ranks that share a solve are all charged what this one spends."""

    def __init__(self, ranks: int = 1) -> None:
        self._ranks, self._started, self._cpu_started = ranks, time.perf_counter(), cpu_seconds()

    @property
    def seconds(self) -> float:
        """The wall time that has passed, summed over the ranks."""
        return (time.perf_counter() - self._started) * self._ranks

    @property
    def cpu_seconds(self) -> float:
        """The CPU time that has been used, summed over the ranks."""
        return (cpu_seconds() - self._cpu_started) * self._ranks
