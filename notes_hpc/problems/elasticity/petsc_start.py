"""Start MPI and PETSc so that they leave the rest of the process alone. Import `PETSc` from here."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from notes_hpc.errors import require_extra

_LAUNCHER_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_")
_LAUNCHER_MARKS = ("PMI_FD", "PMI_PORT", "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
# Without these, MPICH and Open MPI listen on every interface even in a world of one.
_NO_NETWORK = {"UCX_TLS": "self,sm", "OMPI_MCA_btl": "self"}
_REPORTING_OPTIONS = ("log_", "info", "memory_view", "malloc_", "options_")
_ARGUMENTS = ["notes-hpc", "-no_signal_handler", "-skip_petscrc", "-options_left", "0"]


def mpi_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """What MPI should see as it starts: a launcher's rank as it is, and anything else cut off."""
    # A Ray worker inherits the variables of the `srun` step that started Ray, but is none of its ranks.
    if "RAY_RAYLET_PID" not in environment and any(mark in environment for mark in _LAUNCHER_MARKS):
        return dict(environment)
    kept = {name: value for name, value in environment.items() if not name.startswith(_LAUNCHER_PREFIXES)}
    return kept | _NO_NETWORK


@contextmanager
def _environment_for_mpi() -> Iterator[None]:
    """Undone afterwards, or a job submitted from this process would inherit it and lose its network."""
    before = dict(os.environ)
    during = mpi_environment(before)
    for name in before.keys() - during.keys():
        del os.environ[name]
    os.environ.update(during)
    try:
        yield
    finally:
        for name in during.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _reclaim_signals() -> None:
    """As they start, MPICH puts its own handler on SIGUSR1, and UCX on SIGHUP."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGUSR1, signal.SIGHUP):
            if (handler := signal.getsignal(number)) is not None:
                signal.signal(number, handler)


def _discard_ambient_options(petsc: Any) -> None:
    """PETSC_OPTIONS is no part of a run's settings, so it may report on a solve but not change it."""
    database = petsc.Options()
    ambient = [name for name in database.getAll() if not name.startswith(_REPORTING_OPTIONS)]
    for name in ambient:
        del database[name]
    if ignored := [f"-{name}" for name in ambient if f"-{name}" not in _ARGUMENTS]:
        warnings.warn(
            f"ignoring {' '.join(ignored)} in PETSC_OPTIONS: give solver options in petsc_options",
            stacklevel=1,
        )


def _start() -> Any:
    require_extra("petsc", "petsc4py", "mpi4py")
    petsc4py = import_module("petsc4py")
    with _environment_for_mpi():
        mpi = import_module("mpi4py.MPI")
    _reclaim_signals()
    if "petsc4py.PETSc" in sys.modules:  # the application started PETSc, and its choices stand
        return sys.modules["petsc4py.PETSc"]
    # Starting on COMM_WORLD would wait for ranks that never solve, such as a driver's.
    petsc4py.init(_ARGUMENTS, comm=mpi.COMM_SELF)
    petsc = import_module("petsc4py.PETSc")
    _discard_ambient_options(petsc)
    return petsc


PETSc = _start()
