"""The solver for large grids: multigrid-preconditioned CG on any number of ranks, in PETSc."""

import math
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import ThreadpoolController

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.elasticity import petsc_cost
from notes_hpc.problems.elasticity.direct import DirectSolver
from notes_hpc.problems.elasticity.petsc_options import Options
from notes_hpc.problems.elasticity.petsc_start import PETSc
from notes_hpc.problems.elasticity.petsc_system import System
from notes_hpc.problems.elasticity.structure import Structure

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# The most that f'u and u'Ku may differ, relatively. The compliance is then off by about its square.
_MAX_IMBALANCE = 0.1
# PETSc's codes for a zero pivot in LU or Cholesky, a NaN, no convergence, and a lack of memory.
_NUMERICAL_ERRORS = (71, 81, 72, 91)
_MEMORY_ERROR = 55
_TRIAL_ELEMENTS = 16


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


class PetscSolver:
    """Every rank of `communicator` builds one and makes the same calls, and all get the same answers.

    Ranks may drop it at different times: PETSc then frees its objects when the next one is built.
    """

    def __init__(
        self, structure: Structure, communicator: "Intracomm | None" = None, options: str = ""
    ) -> None:
        self._structure = structure
        self._communicator = PETSc.COMM_SELF.tompi4py() if communicator is None else communicator
        self._options = Options(options)
        levels = 1
        if self._options.multigrid:
            levels = self._options.levels or petsc_cost.level_count(structure.width, structure.height)
        if self._options.given:
            _try_options(self._options, self._communicator, levels)
        PETSc.garbage_cleanup(self._communicator)
        self._system = System(structure, self._communicator, levels)
        self._krylov: Any = None
        self.iterations = 0  # of the last call, over its load cases
        self.converged = False  # whether the last call did without the direct solver

    def compliance(self, young: Floats) -> float:
        compliance = self._iterate(young)
        return compliance if self.converged else float(self._fall_back("compliance", young, math.nan))

    def displacements(self, young: Floats) -> Floats:
        displacements = np.full(self._structure.loads.shape, np.nan)
        self._iterate(young, displacements)
        if not self.converged:
            displacements[:] = self._fall_back("displacements", young, math.nan)
        return displacements

    def _iterate(self, young: Floats, displacements: Floats | None = None) -> float:
        """The compliance, or NaN if any load case fails."""
        shape = self._structure.height, self._structure.width
        if young.shape != shape:
            raise InputError(f"the moduli must have shape {shape}, not {young.shape}")
        self.iterations, compliance = 0, 0.0
        with _thread_pools().limit(limits=1), np.errstate(all="ignore"):
            self._system.assemble(young)
            if self._krylov is None:
                self._krylov = _krylov_solver(self._system, self._options)
            for case, weight in enumerate(self._structure.case_weights):
                compliance += float(weight) * self._solve_case(case, young)
                if not math.isfinite(compliance):
                    break
                if displacements is not None:
                    displacements[case] = self._system.gather_solution()
        self.converged = math.isfinite(compliance)
        if not self.converged or self._options.remembers:
            self._krylov.destroy()  # nothing of this design may reach the next
            self._krylov = None
        return compliance

    def _solve_case(self, case: int, young: Floats) -> float:
        system, krylov = self._system, self._krylov
        converged = _solve(krylov, system, case)
        self.iterations += krylov.its
        if not converged:
            return math.nan
        # The assembled matrix rounds off the stiffness of void beside solid, and CG cannot see that.
        # The energy can, and 2 f'u - u'Ku cancels the error in u to first order.
        work, energy = system.load.dot(system.solution), system.energy(young)
        return float(2 * work - energy) if abs(work - energy) <= _MAX_IMBALANCE * work else math.nan

    def _fall_back(self, method: str, young: Floats, failure: float) -> Any:
        """The direct solver's answer, from the first rank. Its memory is given back afterwards."""
        if young.size > petsc_cost.MAX_FALLBACK_ELEMENTS:
            return failure
        answer = None
        if self._communicator.rank == 0:
            try:
                answer = getattr(DirectSolver(self._structure), method)(young)
            except MemoryError as error:  # raised on this rank alone, it would hang the others
                answer = MemoryError(str(error))
        answer = self._communicator.bcast(answer)
        if isinstance(answer, MemoryError):
            raise answer
        return answer


def _krylov_solver(system: System, options: Options) -> Any:
    krylov = PETSc.KSP().create(system.communicator)
    krylov.setOptionsPrefix(options.prefix)
    krylov.setOperators(system.levels[0].matrix)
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


def _solve(krylov: Any, system: System, case: int) -> bool:
    """Whether the solve converged."""
    system.set_load(case)
    system.solution.zeroEntries()
    try:
        krylov.solve(system.load, system.solution)
    except PETSc.Error as error:
        if error.ierr == _MEMORY_ERROR:
            raise MemoryError("PETSc ran out of memory") from error
        if error.ierr not in _NUMERICAL_ERRORS:
            raise
        return False
    if krylov.reason == PETSc.KSP.ConvergedReason.CONVERGED_ITS:  # it stopped without testing anything
        return krylov.getPC().getType() in ("cholesky", "lu")
    return bool(krylov.reason > 0)


def _try_options(options: Options, communicator: "Intracomm", levels: int) -> None:
    """Solve a small cantilever with the options, which is the only way to learn that PETSc takes them."""
    size = _TRIAL_ELEMENTS
    fixed = np.zeros((size + 1, size + 1, 2), dtype=bool)
    fixed[:, 0] = True
    nowhere = np.zeros((size, size), dtype=bool)
    structure = Structure(size, size, fixed, np.ones((1, *fixed.shape)), np.ones(1), nowhere, nowhere)
    # With two levels at least, a sweep's small grids accept the smoother's options too.
    system = System(structure, communicator, max(levels, 2))
    system.assemble(np.ones((size, size)))
    try:
        _solve(_krylov_solver(system, options), system, 0)
    except PETSc.Error as error:
        raise options.refusal(error) from None
    used = set().union(*communicator.allgather(options.used()))
    if unused := [f"-{name}" for name in options.given if name not in used]:
        raise InputError(
            f"PETSc has no use for {' '.join(unused)}: misspelt, or meant for a method that is not selected"
        )
