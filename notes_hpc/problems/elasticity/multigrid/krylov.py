"""PETSc's Krylov solver on a `System`: its set-up, when it stops, and whether to believe it."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from notes_hpc.errors import InputError
from notes_hpc.problems.elasticity.multigrid.options import Options
from notes_hpc.problems.elasticity.multigrid.start import PETSc
from notes_hpc.problems.elasticity.multigrid.system import System
from notes_hpc.problems.elasticity.structure import Structure

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_Reason = PETSc.KSP.ConvergedReason

_PROMPT_ITERATIONS = 10
_PROMPT_TOLERANCE = 1e-5
_WARY_TOLERANCE = 1e-7
# PETSc's codes for a zero pivot in LU or Cholesky, a NaN, two kinds of no convergence, and a lack of memory.
_NUMERICAL_ERRORS = (71, 81, 72, 82, 91)
_MEMORY_ERROR = 55
_TRIAL_SIDE_ELEMENTS = 16


class _Stop:
    """The convergence test, which tightens when progress is slow.

    Slow progress means a crack that the coarse grid bridges, and then the norm understates the error.
    """

    first_norm = math.nan

    def __call__(self, _: Any, iteration: int, norm: float) -> Any:
        if not math.isfinite(norm):
            return _Reason.DIVERGED_NANORINF
        if iteration == 0:
            self.first_norm = norm
        tolerance = _PROMPT_TOLERANCE if iteration <= _PROMPT_ITERATIONS else _WARY_TOLERANCE
        return _Reason.CONVERGED_RTOL if norm <= tolerance * self.first_norm else _Reason.ITERATING


def krylov_solver(system: System, options: Options, max_iterations: int) -> Any:
    """Set up PETSc's KSP on the system, with multigrid unless the options choose otherwise."""
    krylov = PETSc.KSP().create(system.communicator)
    krylov.setOptionsPrefix(options.prefix)
    krylov.setOperators(system.levels[0].matrix)
    krylov.setTolerances(rtol=_WARY_TOLERANCE, max_it=max_iterations)
    if not options.chooses_stop:
        krylov.setConvergenceTest(_Stop())
    if options.multigrid:
        cycle = krylov.getPC()
        cycle.setType("mg")
        cycle.setMGLevels(len(system.levels))
        for number, level in enumerate(reversed(system.levels)):
            cycle.getMGSmoother(number).setOperators(level.matrix)
        for number, interpolation in enumerate(reversed(system.interpolations), start=1):
            cycle.setMGInterpolation(number, interpolation)
        # PETSc would name a lone level as a smoother, and the defaults would then smooth it.
        cycle.getMGCoarseSolve().setOptionsPrefix(f"{options.prefix}mg_coarse_")
    krylov.setFromOptions()
    return krylov


def solve(krylov: Any, system: System, case: int) -> bool:
    """Solve one load case into `system.solution`, and say whether that converged."""
    system.set_load(case)
    system.solution.zeroEntries()
    try:
        krylov.solve(system.load, system.solution)
    except PETSc.Error as error:
        # An interrupted cycle still points at CG's vectors, so destroying it would free them twice.
        krylov.incRef()
        if error.ierr == _MEMORY_ERROR:
            raise MemoryError("PETSc ran out of memory") from error
        if error.ierr not in _NUMERICAL_ERRORS:
            raise
        return False
    if krylov.reason == _Reason.CONVERGED_ITS:  # it stopped without testing anything
        return krylov.getPC().getType() in ("cholesky", "lu")
    return bool(krylov.reason > 0)


def try_options(options: Options, communicator: "Intracomm", levels: int) -> None:
    """Solve a small cantilever with the options, which is the only way to learn that PETSc takes them."""
    size = _TRIAL_SIDE_ELEMENTS
    fixed = np.zeros((size + 1, size + 1, 2), dtype=bool)
    fixed[:, 0] = True
    nowhere = np.zeros((size, size), dtype=bool)
    structure = Structure(size, size, fixed, np.ones((1, *fixed.shape)), np.ones(1), nowhere, nowhere)
    # With two levels at least, a sweep's small grids accept the smoother's options too.
    system = System(structure, communicator, max(levels, 2))
    system.assemble(np.ones((size, size)))
    try:
        solve(krylov_solver(system, options, _PROMPT_ITERATIONS), system, 0)
    except PETSc.Error as error:
        raise options.refusal(error) from None
    used = set().union(*communicator.allgather(options.used()))
    if unused := [f"-{name}" for name in options.given if name not in used]:
        raise InputError(
            f"PETSc has no use for {' '.join(unused)}: misspelt, or meant for a method that is not selected"
        )
