"""Workers on the ranks that the launcher gave us. Rank 0 drives; nothing is spawned."""

import atexit
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Self

from mpi4py import MPI

from notes_hpc.errors import Interrupted, RunError
from notes_hpc.runtime import stop
from notes_hpc.runtime.executors.base import Executor, Task, defer_to_driver, execute_packed
from notes_hpc.user_code.packing import pack

type Group = tuple[int, ...]

# When one rank of a group fails, the rest either fail with it or hang in a collective.
_STRAGGLER_SECONDS = 10.0
# Open MPI forms a group by messages on the parent communicator, which a probe for any tag would take.
_TASK_TAG, _GROUP_TAG = 1, 2


def _poll(world: MPI.Intracomm, timeout_seconds: float, longest_nap_seconds: float) -> tuple[int, Any] | None:
    """Wait for the next message, and return its sender and it. A blocking receive would spin at full CPU."""
    start, status = time.monotonic(), MPI.Status()
    probe = partial(world.improbe, tag=_TASK_TAG, status=status)
    # Twice, since a probe may only start the progress that delivers the message.
    while not (message := probe() or probe()):
        waited = time.monotonic() - start
        if waited >= timeout_seconds:
            return None
        time.sleep(min(waited / 20, longest_nap_seconds))
    return status.source, message.recv()


def _abort_status(error: BaseException | None) -> int:
    """A job that was stopped, or that lost a rank or its network, is worth starting again."""
    return stop.EXIT_STATUS if stop.requested() or isinstance(error, MPI.Exception) else 1


def serve(world: MPI.Intracomm) -> None:
    """Carry out the driver's tasks until it releases this rank."""
    join: Callable[[Group], MPI.Intracomm] = cache(
        lambda group: world.Create_group(world.group.Incl(group), _GROUP_TAG)
    )
    defer_to_driver()
    try:
        while (received := _poll(world, float("inf"), 2e-3)) and (order := received[1]):
            group, packed = order
            world.send(execute_packed(packed, join(group) if len(group) > 1 else None), dest=0, tag=_TASK_TAG)
    except BaseException as error:  # every other rank would wait for this one for ever
        traceback.print_exc()
        world.Abort(_abort_status(error))


@dataclass
class _Flight:
    ticket: int
    deadline: float
    outcomes: dict[int, Any] = field(default_factory=dict)

    def error(self) -> BaseException | None:
        return next(
            (outcome for outcome in self.outcomes.values() if isinstance(outcome, BaseException)), None
        )


class MpiExecutor(Executor):
    """An executor whose workers are the other ranks of the world, alone or in groups that share a solve."""

    def __init__(self, world: MPI.Intracomm, workers: int | None = None) -> None:
        self._world = world
        self._ranks = list(range(1, world.size))[:workers]
        self._flights: dict[Group, _Flight] = {}
        self._group_of: dict[int, Group] = {}
        self._hung: set[int] = set()
        self.regroup(1)

    def __enter__(self) -> Self:
        # If a node's daemon dies, Open MPI kills every rank, and may then exit with 0.
        stop.report_status(stop.EXIT_STATUS)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not isinstance(error, Interrupted | MPI.Exception):
            stop.report_status(None)
        if self._hung or self._flights:
            # Only an abort ends a busy rank. It waits until the driver has said all it has to.
            atexit.register(self._world.Abort, _abort_status(error))
        else:
            for rank in range(1, self._world.size):
                self._world.send(None, dest=rank, tag=_TASK_TAG)

    def regroup(self, ranks: int) -> None:
        usable = [rank for rank in self._ranks if rank not in self._hung]
        self._idle = [
            tuple(usable[start : start + ranks]) for start in range(0, len(usable) - ranks + 1, ranks)
        ]
        self._idle.reverse()
        self.workers = len(self._idle)

    @property
    def idle(self) -> int:
        return len(self._idle)

    def submit(self, ticket: int, task: Task, limit_seconds: float | None = None) -> None:
        group, packed = self._idle.pop(), pack(task)
        self._flights[group] = _Flight(ticket, time.monotonic() + (limit_seconds or float("inf")))
        for rank in group:
            self._group_of[rank] = group
            self._world.send((group, packed), dest=rank, tag=_TASK_TAG)

    def collect(self, timeout_seconds: float) -> list[tuple[int, Any]]:
        finished = []
        # With every worker busy, frequent looks could take a core from one of them.
        while received := _poll(self._world, timeout_seconds, 5e-5 if self._idle else 1e-3):
            timeout_seconds = 0.0
            rank, outcome = received
            if rank in self._hung:
                continue
            group = self._group_of[rank]
            flight = self._flights[group]
            flight.outcomes[rank] = outcome
            if len(flight.outcomes) == len(group):
                finished.append((flight.ticket, flight.error() or flight.outcomes[group[0]]))
                del self._flights[group]
                self._idle.append(group)
            elif isinstance(outcome, BaseException):
                flight.deadline = min(flight.deadline, time.monotonic() + _STRAGGLER_SECONDS)
        return finished + self._give_up_overdue()

    def _give_up_overdue(self) -> list[tuple[int, Any]]:
        now, given_up = time.monotonic(), []
        for group in [group for group, flight in self._flights.items() if flight.deadline < now]:
            flight = self._flights.pop(group)
            self._hung.update(group)
            self.workers -= 1
            given_up.append((flight.ticket, flight.error() or RunError("a solve shared by ranks timed out")))
        return given_up
