"""What the driver asks of an executor, and how a worker carries out a task."""

import os
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from notes_hpc.errors import InputError, Interrupted, RunError, StorageError
from notes_hpc.user_code.packing import unpack

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# Called with the ranks that share it, or None. Its outcome is its value, or an error as data.
type Task = Callable[["Intracomm | None"], Any]


class WorkerLost(RunError):
    """The worker died, which need not be the task's fault."""


class Executor(ABC):
    """A set of workers, each of which carries out one task at a time."""

    workers: int

    @property
    @abstractmethod
    def idle(self) -> int:
        """The number of workers that can take a task now."""

    @abstractmethod
    def submit(self, ticket: int, task: Task, limit_seconds: float | None = None) -> None:
        """Give an idle worker a task. A group of ranks that overruns the limit is given up."""

    @abstractmethod
    def collect(self, timeout_seconds: float) -> list[tuple[int, Any]]:
        """Return the tickets and outcomes of finished tasks, after waiting a limited time for the first."""

    def regroup(self, ranks: int) -> None:  # noqa: B027 - only MPI has groups
        """Make each worker a group of so many ranks. No task may be in flight."""


class SerialExecutor(Executor):
    """An executor whose one worker is the driver itself."""

    def __init__(self) -> None:
        self.workers = 1
        self._tasks: list[tuple[int, Task]] = []

    @property
    def idle(self) -> int:
        return 1 - len(self._tasks)

    def submit(self, ticket: int, task: Task, limit_seconds: float | None = None) -> None:
        self._tasks.append((ticket, task))

    def collect(self, timeout_seconds: float) -> list[tuple[int, Any]]:
        tasks, self._tasks = self._tasks, []
        return [(ticket, execute(task)) for ticket, task in tasks]


def execute(task: Task, communicator: "Intracomm | None" = None) -> Any:
    """Carry out a task, and return its value or its error."""
    try:
        return task(communicator)
    except (StorageError, Interrupted) as error:
        return error
    except (Exception, SystemExit) as error:
        return as_run_error(error)


def as_run_error(error: BaseException) -> RunError:
    """Convert an error to one that any process can unpickle, with the traceback as its note."""
    if isinstance(error, RunError):
        return error
    name = "out of memory" if isinstance(error, MemoryError) else type(error).__name__
    portable = RunError(
        str(error) if isinstance(error, InputError) else f"{name}: {error}".removesuffix(": ")
    )
    portable.add_note("".join(traceback.format_exception(error)))
    return portable


def execute_packed(packed: bytes, communicator: "Intracomm | None" = None) -> Any:
    """Unpack a task from another process, and return its value or its error."""
    return execute(lambda ranks: unpack(packed)(ranks), communicator)


def defer_to_driver() -> None:
    """Keep this worker from taking the driver's core when a task wakes it, since others await theirs."""
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
