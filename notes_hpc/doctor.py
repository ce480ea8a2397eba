"""Whether this node can run jobs: its versions, threads, MPI and solvers."""

import math
import platform
import re
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module, metadata
from typing import TYPE_CHECKING, NamedTuple

from threadpoolctl import threadpool_info

from notes_hpc.errors import InputError, require_extra
from notes_hpc.numerics.memory import gigabytes, local_memory_bytes
from notes_hpc.numerics.threads import one_thread
from notes_hpc.problems.self_checks import SelfCheck, self_checks
from notes_hpc.runtime import resources
from notes_hpc.runtime.launch import Launch

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_TOLERANCE = 1e-6


class Finding(NamedTuple):
    """One line of what `notes-hpc doctor` prints."""

    subject: str
    text: str
    failed: bool = False


def examine() -> list[Finding]:
    """Run every check, and return the findings.

    Under MPI every rank checks. Rank 0 gets its own findings and the others' failures, and the rest get none.
    """
    world = Launch().mpi_world()
    with one_thread():
        solves = [_find(name, partial(_solve, check), check.needs) for name, check in self_checks().items()]
        findings = [
            Finding("notes-hpc", metadata.version("notes-hpc")),
            Finding("python", f"{platform.python_version()} at {sys.executable}"),
            _find("libraries", _libraries),
            _find("training", lambda: f"torch {import_module('torch').__version__}", ("train", "torch")),
            _find("node", _node),
            _find("threads", _threads),
            _find("MPI", partial(_mpi, world), ("mpi", "mpi4py")),
            *solves,
        ]
    if world is None:
        return findings
    failures = [
        finding._replace(text=f"rank {world.rank} on {platform.node()}: {finding.text}")
        for finding in findings
        if finding.failed
    ]
    gathered = world.gather(failures)
    return findings + [finding for others in gathered[1:] for finding in others] if gathered else []


def _find(subject: str, check: Callable[[], str], needs: tuple[str, ...] = ()) -> Finding:
    try:
        if needs:
            require_extra(*needs)
    except InputError as error:
        return Finding(subject, f"not installed; {error}")
    try:
        return Finding(subject, check())
    except Exception as error:  # a broken library can raise anything, and the other checks still count
        return Finding(subject, " ".join(f"{type(error).__name__}: {error}".split()), failed=True)


def _solve(check: SelfCheck) -> str:
    found = check.solve()
    if not math.isclose(found, check.expected, rel_tol=_TOLERANCE):
        raise ArithmeticError(f"it gives {found:.9g}, and should give {check.expected:.9g}")
    return f"ok: {check.problem.objective_name} {found:.6g}"


def _libraries() -> str:
    required = [line for line in metadata.requires("notes-hpc") or [] if "extra ==" not in line]
    names = [re.split(r"[^\w-]", line)[0] for line in required]
    return ", ".join(f"{name} {metadata.version(name)}" for name in names)


def _node() -> str:
    memory = gigabytes(local_memory_bytes())
    return f"{platform.node()}, {platform.machine()}: {resources.local_cpus()} usable cores and {memory}"


def _threads() -> str:
    pools = {
        f"{pool['internal_api']} {pool['version'] or ''}".strip(): pool["num_threads"]
        for pool in threadpool_info()
    }
    text = ", ".join(f"{name}: {threads}" for name, threads in pools.items())
    if max(pools.values(), default=1) > 1:
        raise RuntimeError(f"a worker must have one thread, but these have more: {text}")
    return f"one a worker ({text})"


def _mpi(world: "Intracomm | None") -> str:
    import mpi4py

    mpi4py.rc.initialize = False  # if nothing has started MPI, its version is no reason to open its ports
    from mpi4py import MPI

    library = " ".join(MPI.Get_library_version().rstrip("\0").splitlines()[0].split())
    size = f"world size {world.size}" if world else "world size 1 (launch with mpiexec or srun to check more)"
    petsc = f", petsc4py {sys.modules['petsc4py'].__version__}" if "petsc4py" in sys.modules else ""
    return f"{size}; {library}, mpi4py {mpi4py.__version__}{petsc}"
