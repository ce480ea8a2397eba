"""Progress on stderr: a bar on a terminal, plain timed lines in a batch log."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich import progress as bars
from rich.console import Console

from notes_hpc.results.text import duration

_SECONDS_BETWEEN_LINES = 30.0
_SECONDS_BETWEEN_FRAMES = 0.1


def say(message: str) -> None:
    """Print a line on stderr, after the date and time unless it goes to a terminal."""
    prefix = "" if sys.stderr.isatty() else time.strftime("%F %T ")
    print(prefix + message, file=sys.stderr, flush=True)


class Progress:
    """A count of finished items, with the time that is left at the present pace."""

    def __init__(self, what: str, total: int, bar: bars.Progress) -> None:
        self._what, self._total, self._bar = what, total, bar
        self._task = bar.add_task(what, total=total)
        self._started = self._shown = time.monotonic()
        self.done = self._skipped = 0
        # The share that is done of each unfinished item.
        self.under_way: defaultdict[str, float] = defaultdict(float)

    def skip(self, count: int) -> None:
        """Count work that was found done, which says nothing of the pace."""
        self.done += count
        self._skipped += count

    def advance(self) -> None:
        """Count one more item as done."""
        self.done += 1
        self.tick()

    def tick(self) -> None:
        """Show the count, unless it was shown a moment ago."""
        pause_seconds = _SECONDS_BETWEEN_LINES if self._bar.disable else _SECONDS_BETWEEN_FRAMES
        if time.monotonic() - self._shown >= pause_seconds:
            self.show()

    def show(self) -> None:
        """Show the count now."""
        self._shown = time.monotonic()
        times = f"{duration(self._shown - self._started)} elapsed"
        reached = self.done + sum(self.under_way.values())
        if self._skipped < reached < self._total:
            pace_seconds = (self._shown - self._started) / (reached - self._skipped)
            times += f", about {duration(pace_seconds * (self._total - reached))} left"
        if self._bar.disable:
            say(f"{self._what}: {self.done:,} of {self._total:,}, {times}")
        else:
            self._bar.update(self._task, completed=reached, description=times, refresh=True)


@contextmanager
def showing(what: str, total: int) -> Iterator[Progress]:
    """Show the progress of a block that has `total` items to do."""
    columns = (what, bars.BarColumn(), bars.MofNCompleteColumn(), "{task.description}")
    bar = bars.Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, disable=not sys.stderr.isatty()
    )
    with nullcontext() if bar.disable else bar:
        progress = Progress(what, total, bar)
        try:
            yield progress
        finally:
            progress.show()
