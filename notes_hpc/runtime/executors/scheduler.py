"""Many activities in flight over one executor, each written as plain blocking code.

An activity runs in a greenlet and calls `gather`, which switches back to the loop until its tasks are
done. So a search is the same code whether a worker owns it or the driver scatters it.
"""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from greenlet import getcurrent, greenlet

from notes_hpc.errors import Interrupted
from notes_hpc.runtime import stop
from notes_hpc.runtime.executors.base import Executor, Task, WorkerLost

type Activity = Callable[[], None]

MAX_ATTEMPTS = 5  # a task that outlives none of these workers is taken to be what kills them
_TICK_SECONDS = 0.1


@dataclass
class _Call:
    activity: Any
    outcomes: list[Any]
    unfinished: int


@dataclass
class _Attempt:
    call: _Call
    index: int
    task: Task
    limit_seconds: float | None
    count: int = 0


class Scheduler:
    """Hands the tasks of many activities to an executor, and repeats those whose worker died."""

    def __init__(self, executor: Executor, on_tick: Callable[[], None]) -> None:
        self.executor, self._on_tick = executor, on_tick
        self._queue: deque[_Attempt] = deque()
        self._flights: dict[int, _Attempt] = {}
        self._answered: deque[_Call] = deque()
        self._tickets = itertools.count()
        self._error: Exception | None = None
        self._ends_less_starts = 0.0

    @property
    def busy_seconds(self) -> float:
        """The time for which workers have held tasks, from submission to collection, summed over them."""
        return self._ends_less_starts + len(self._flights) * time.monotonic()

    def gather(self, tasks: Sequence[Task], limit_seconds: float | None = None) -> list[Any]:
        """Pause this activity until its tasks end. Return their values in order, or raise the first error."""
        call = _Call(getcurrent(), [None] * len(tasks), len(tasks))
        self._queue.extend(_Attempt(call, index, task, limit_seconds) for index, task in enumerate(tasks))
        getcurrent().parent.switch()
        for outcome in call.outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        return call.outcomes

    def run(self, activities: Iterator[Activity | None], hurry: Callable[[], bool] = lambda: False) -> None:
        """Start activities while a worker would be idle or `hurry` says so, and see them all end.

        None means "ask later". An error in one, or a request to stop, lets the rest save their progress
        before it is raised.
        """
        exhausted = False
        while True:
            self._dispatch()
            while self._answered:
                self._resume(self._answered.popleft().activity)
            while not (exhausted or stop.requested()) and (
                self.executor.idle or not self.executor.workers or hurry()
            ):
                activity = next(activities, StopIteration)
                exhausted = activity is StopIteration
                if exhausted or activity is None:
                    break
                self._resume(greenlet(activity))
            self._on_tick()
            if not (self._flights or self._queue or self._answered):
                if exhausted or stop.requested():
                    break
                if self.executor.idle:
                    time.sleep(_TICK_SECONDS)
            self._collect()
        if self._error:
            raise self._error
        if stop.requested():
            raise Interrupted

    def _resume(self, activity: Any) -> None:
        try:
            activity.switch()
        except Interrupted:
            stop.request()
        except Exception as error:
            self._error = self._error or error
            stop.request()
        self._dispatch()

    def _dispatch(self) -> None:
        if self._queue and not self.executor.workers:  # all have hung, and only a new job has new ones
            stop.request()
        while self._queue and stop.requested():
            self._answer(self._queue.popleft(), Interrupted())
        while self._queue and self.executor.idle:
            attempt, ticket = self._queue.popleft(), next(self._tickets)
            attempt.count += 1
            self._flights[ticket] = attempt
            self._ends_less_starts -= time.monotonic()
            self.executor.submit(ticket, attempt.task, attempt.limit_seconds)

    def _collect(self) -> None:
        for ticket, outcome in self.executor.collect(0.0 if self._answered else _TICK_SECONDS):
            attempt = self._flights.pop(ticket)
            self._ends_less_starts += time.monotonic()
            if isinstance(outcome, WorkerLost) and attempt.count < MAX_ATTEMPTS:
                self._queue.appendleft(attempt)
            else:
                self._answer(attempt, outcome)

    def _answer(self, attempt: _Attempt, outcome: Any) -> None:
        attempt.call.outcomes[attempt.index] = outcome
        attempt.call.unfinished -= 1
        if not attempt.call.unfinished:
            self._answered.append(attempt.call)
