"""Workers as Ray actors, replaced when they die."""

import os
import time
from collections.abc import Callable
from typing import Any, Self

import ray
from threadpoolctl import threadpool_limits

from notes_hpc.errors import InputError, Interrupted
from notes_hpc.numerics.threads import ONE_THREAD
from notes_hpc.runtime import stop
from notes_hpc.runtime.executors.base import (
    Executor,
    Task,
    WorkerLost,
    defer_to_driver,
    execute_packed,
)
from notes_hpc.runtime.progress import say
from notes_hpc.user_code.packing import pack

_START_SECONDS = 600.0
_STARTS_PER_WORKER = 3  # that may fail while no worker is alive
_SECONDS_AFTER_LOSS = 5.0  # for workers that have outlived their cluster to save their runs


class Worker:
    """The actor in each of Ray's worker processes."""

    def start(self) -> None:
        """Limit this process to one thread, and take its signals back from Ray."""
        os.environ.update(ONE_THREAD)  # an existing cluster has an environment of its own
        threadpool_limits(1)
        defer_to_driver()
        stop.reclaim_signals()  # Slurm sends SIGTERM to workers too, and they should checkpoint

    def execute(self, packed: bytes) -> Any:
        """Carry out a packed task, and return its value or its error."""
        return execute_packed(packed)


class RayExecutor(Executor):
    """An executor whose workers are Ray actors. `lost_part` names any part of the cluster that has died."""

    def __init__(self, workers: int, lost_part: Callable[[], str | None] = lambda: None) -> None:
        self.workers, self._lost_part = workers, lost_part
        self._lost_at: float | None = None
        self._actor_class: Any = ray.remote(num_cpus=1)(Worker)
        self._idle: list[Any] = []
        # A starting actor has no ticket. It takes no task until it answers, as its node may never come.
        self._flights: dict[Any, tuple[Any, int | None]] = {}
        self._last_alive, self._losses = time.monotonic(), 0
        self._last_loss = "the cluster has no free CPU"
        for _ in range(workers):
            self._start_actor()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The others end with their handles. `ray.kill` waits on Ray's head, which pre-emption may have ended.
        for actor, ticket in self._flights.values():
            if ticket is not None and not self._lost_part():
                ray.kill(actor)
        self._idle.clear()
        self._flights.clear()

    def _start_actor(self) -> None:
        actor = self._actor_class.remote()
        self._flights[actor.start.remote()] = actor, None

    @property
    def idle(self) -> int:
        return len(self._idle)

    def submit(self, ticket: int, task: Task, limit_seconds: float | None = None) -> None:
        actor = self._idle.pop()
        self._flights[actor.execute.remote(pack(task))] = actor, ticket

    def _has_given_up(self) -> bool:
        """Stop the job if the cluster has died, since only a new start brings another."""
        if self._lost_at is None and (part := self._lost_part()):
            say(f"{part} has ended, so the job stops")
            stop.request()
            self._lost_at = time.monotonic()
        return self._lost_at is not None and time.monotonic() - self._lost_at > _SECONDS_AFTER_LOSS

    def collect(self, timeout_seconds: float) -> list[tuple[int, Any]]:
        if self._has_given_up():
            flights, self._flights = self._flights.values(), {}
            return [(ticket, Interrupted()) for _, ticket in flights if ticket is not None]
        references = list(self._flights)
        ready, _ = ray.wait(references, timeout=timeout_seconds)
        if ready and len(references) > 2:  # each wait costs in proportion to the list, so take all there are
            ready, _ = ray.wait(references, num_returns=len(references), timeout=0)
        finished = []
        for reference in ready:
            actor, ticket = self._flights.pop(reference)
            try:
                outcome = ray.get(reference)
                self._idle.append(actor)
            except ray.exceptions.RayError as error:
                outcome = WorkerLost(
                    f"its Ray worker died ({type(error).__name__}), perhaps for lack of memory"
                )
                self._last_loss = str(error).strip().splitlines()[-1]
                self._losses += 1
                if not (stop.requested() or self._lost_part()):
                    ray.kill(actor)
                    self._start_actor()
            if ticket is not None:
                finished.append((ticket, outcome))

        if self._idle or finished or any(ticket is not None for _, ticket in self._flights.values()):
            self._last_alive, self._losses = time.monotonic(), 0
        elif self._losses >= _STARTS_PER_WORKER * self.workers:
            raise InputError(f"Ray's workers fail as they start: {self._last_loss}")
        elif time.monotonic() - self._last_alive > _START_SECONDS:
            raise InputError(f"no Ray worker has started in {_START_SECONDS:.0f} s: {self._last_loss}")
        return finished
