"""Start MPI and PETSc so that they leave the rest of the process alone. Import `PETSc` from here."""

import os
import signal
import sys
import threading
import warnings
from importlib import import_module
from typing import Any

from notes_hpc.errors import require_extra
from notes_hpc.numerics.variables import environment, is_launched_rank, launcher_variables

# Without these, MPICH and Open MPI listen on every interface even in a world of one.
_NO_NETWORK = {
    "UCX_TLS": "self,sm",
    "OMPI_MCA_btl": "self",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_ess_singleton_isolated": "1",
}
_REPORTING_OPTIONS = ("log_", "info", "memory_view", "malloc_", "options_")
_ARGUMENTS = ["notes-hpc", "-no_signal_handler", "-skip_petscrc", "-options_left", "0"]


def variables_for_mpi() -> dict[str, str | None]:
    """Return the changes to the environment that MPI should start under. None unsets a variable.

    A launcher's own rank needs none. Any other process starts alone, cut off from Slurm and the network.
    """
    # A Ray worker inherits the variables of the `srun` step that started Ray, but is none of its ranks.
    if is_launched_rank() and "RAY_RAYLET_PID" not in os.environ:
        return {}
    hidden = [*launcher_variables(), *(name for name in os.environ if name.startswith("SLURM_"))]
    return {**dict.fromkeys(hidden), **_NO_NETWORK}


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
    # Undone afterwards, or a job submitted from this process would inherit it and lose its network.
    with environment(**variables_for_mpi()):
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
