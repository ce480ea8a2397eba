"""Choosing an executor for the place we run in, and refusing what it cannot do."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from notes_hpc.errors import InputError, require_extra
from notes_hpc.job.plan import cases_of
from notes_hpc.job.runs import Run
from notes_hpc.numerics.memory import gigabytes, local_memory_bytes
from notes_hpc.runtime import resources, stop
from notes_hpc.runtime.choices import ExecutorName, Grain
from notes_hpc.runtime.executors.base import Executor, SerialExecutor
from notes_hpc.runtime.executors.ray_cluster import ray_cluster
from notes_hpc.runtime.progress import say
from notes_hpc.settings import Settings

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_WORTH_STARTING_RAY_SECONDS = 30.0


def _launched_tasks() -> int:
    names = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"]
    # In the shell of `srun --ntasks=8 --pty bash`, the step's tasks are not copies of this command.
    if not ("SLURM_PTY_PORT" in os.environ and os.isatty(0)):
        names.append("SLURM_STEP_NUM_TASKS")
    return next((int(os.environ[name]) for name in names if name in os.environ), 1)


def _unlink_shared_memory(world: "Intracomm") -> None:
    """Remove the names of MPICH's shared memory, once every rank has mapped it.

    Killed ranks would leave it behind. Under srun a requeued job uses the same names, and fails to start.
    """
    world.Barrier()
    for name in set(re.findall(rb"/dev/shm/mpich_\w+$", Path("/proc/self/maps").read_bytes(), re.MULTILINE)):
        Path(os.fsdecode(name)).unlink(missing_ok=True)


class Launch(Settings):
    """How to run a job. None of it can change a result."""

    executor: ExecutorName = "auto"
    workers: PositiveInt | None = None
    grain: Grain = "auto"
    ray_address: str | None = None
    retry_failed: bool = False

    def mpi_world(self) -> "Intracomm | None":
        """Start MPI and return its world, if this process is one of several ranks that work together."""
        tasks = _launched_tasks()
        if not (self.executor == "mpi" or (self.executor == "auto" and tasks > 1 and not self.ray_address)):
            return None
        require_extra("mpi", "mpi4py")
        if len(resources.allocated_cpus()) > 1 and any(Path(sys.prefix).glob("conda-meta/mpich-5.0.*")):
            # Across nodes, this MPICH's UCX layer hangs in PETSc's receives from any source.
            os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")
        try:
            from mpi4py.MPI import COMM_WORLD
        except (ImportError, RuntimeError) as error:  # its wheels look for an MPI library only now
            cause = " ".join(str(error).split())
            raise InputError(f"mpi4py finds no MPI library, so load your site's module: {cause}") from None

        stop.reclaim_signals()
        if COMM_WORLD.size < tasks:
            raise InputError(
                f"{tasks} tasks were launched, but MPI sees a world of {COMM_WORLD.size}:"
                " launch with this MPI library's own mpiexec, or give srun its --mpi plugin"
            )
        if COMM_WORLD.size == 1:
            say("MPI has one rank, so the driver works alone: start it with mpiexec for more")
            return None
        _unlink_shared_memory(COMM_WORLD)
        return COMM_WORLD

    def check(self, runs: list[Run]) -> None:
        """Raise an InputError if the options conflict, or if a run lacks its solver or its memory here."""
        if self.ray_address and self.executor not in ("auto", "ray"):
            raise InputError("a Ray address needs the Ray executor")
        if self.executor == "serial" and (self.workers or 1) > 1:
            raise InputError(f"the serial executor has one worker, not {self.workers}")
        if runs and not self.ray_address:
            for case in (cases := cases_of(runs)):
                case.problem.check_installed()
            largest = max(cases, key=resources.memory_bytes_per_rank)
            resources.require_memory_for(largest)

    def check_ranks(self, runs: list[Run], world: "Intracomm | None") -> None:
        """Raise an InputError if the world has too few ranks for the workers or for a shared solve."""
        worker_ranks = world.size - 1 if world else 1
        if (world or self.executor == "mpi") and (self.workers or 1) > worker_ranks:
            raise InputError(
                f"{self.workers} MPI workers and their driver need mpiexec -n {(self.workers or 1) + 1}"
            )
        for case in cases_of(runs):
            if (ranks := case.cost.ranks) > min(worker_ranks, self.workers or ranks):
                raise InputError(
                    f"a solve shared by {ranks} ranks needs {ranks} MPI workers and their driver:"
                    f" launch with mpiexec -n {ranks + 1} or more"
                )

    @contextmanager
    def workers_without_mpi(self, runs: list[Run], core_seconds: float) -> Iterator[Executor]:
        """Provide Ray's workers for a block, or the driver alone if the work is too short to need them."""
        nodes = resources.allocated_cpus()
        is_local = not self.ray_address and len(nodes) <= 1
        workers, each_bytes = self.workers, _memory_bytes(runs)
        if is_local:
            that_fit = max(1, local_memory_bytes() // each_bytes)
            if workers and workers > that_fit and each_bytes > 2 * resources.PROCESS_BYTES:
                say(f"only {that_fit} of {workers} workers fit in memory, at {gigabytes(each_bytes)} each")
                workers = that_fit
            workers = workers or min(resources.local_cpus(), that_fit)
        worthwhile = self.workers or not is_local or core_seconds > _WORTH_STARTING_RAY_SECONDS
        uses_ray = self.executor == "ray" or (self.executor == "auto" and worthwhile and workers != 1)
        if not (core_seconds and (uses_ray or self.ray_address)):
            yield SerialExecutor()
            return
        with ray_cluster(workers or 0, self.ray_address, each_bytes) as (cpus, lost_part):
            from notes_hpc.runtime.executors.ray_actors import RayExecutor

            stop.reclaim_signals()
            with RayExecutor(min(workers or cpus, cpus), lost_part) as executor:
                say(f"Ray workers: {executor.workers}")
                yield executor


def _memory_bytes(runs: list[Run]) -> int:
    return max(map(resources.memory_bytes_per_rank, cases_of(runs)), default=resources.PROCESS_BYTES)
