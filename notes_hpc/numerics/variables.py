"""The environment variables that numerical libraries and MPI read as they start."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

_RANK_MARKS = ("PMI_FD", "PMI_PORT", "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_LAUNCHER_PREFIXES = ("PMI_", "PMIX_", "OMPI_")
_SITE_PREFIXES = ("OMPI_MCA_", "OMPI_ALLOW_", "PMIX_MCA_", "PMIX_INSTALL_")
# Open MPI 4's mpiexec passes a rank its identity in variables that look like a site's settings.
_OPEN_MPI_RANK_PREFIXES = ("OMPI_MCA_ess", "OMPI_MCA_orte_", "OMPI_MCA_pmix")


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def environment(**variables: str | None) -> Iterator[None]:
    """Set environment variables for a block. A value of None unsets one."""
    before = {name: os.environ.get(name) for name in variables}
    _set_variables(variables)
    try:
        yield
    finally:
        _set_variables(before)


def is_launched_rank() -> bool:
    """Tell whether `mpiexec` or `srun` has marked this process as an MPI rank."""
    return any(mark in os.environ for mark in _RANK_MARKS)


def launcher_variables() -> list[str]:
    """List the variables that would make a child process take itself for a rank of this process's MPI job.

    The site's own settings for MPI are not among them.
    """
    # In a Slurm step, Open MPI 4 expects srun to have set it up, and aborts otherwise.
    names = [name for name in os.environ if name.startswith("SLURM_STEP")]
    if is_launched_rank():
        names += [
            n for n in os.environ if n.startswith(_LAUNCHER_PREFIXES) and not n.startswith(_SITE_PREFIXES)
        ]
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        names += [name for name in os.environ if name.startswith(_OPEN_MPI_RANK_PREFIXES)]
    return names


def outside_mpi() -> AbstractContextManager[None]:
    """Hide the launcher for a block, so that processes started in it can start an MPI of their own."""
    return environment(**dict.fromkeys(launcher_variables()))
