"""The solver for large grids: multigrid-preconditioned CG on any number of ranks, in PETSc."""

import math
from collections.abc import Callable
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.numerics.threads import one_blas_thread
from notes_hpc.problems.elasticity.direct.solver import DirectSolver
from notes_hpc.problems.elasticity.multigrid import cost, krylov
from notes_hpc.problems.elasticity.multigrid.options import Options
from notes_hpc.problems.elasticity.multigrid.start import PETSc
from notes_hpc.problems.elasticity.multigrid.system import System
from notes_hpc.problems.elasticity.structure import AdjointLoads, Structure

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# The most that f'u and u'Ku may differ, relatively. The compliance is then off by about its square.
_MAX_IMBALANCE = 1e-4
# Past the first limit the direct solver is quicker. The second is for grids too large for it.
_ITERATIONS_BEFORE_FALLBACK = 40
_ITERATIONS_BEFORE_FAILURE = 400
# Stands in for forced void, whose nodes stay in the matrix. The energy check still takes the void as empty.
_LEAST_MODULUS = 1e-13
_ENTRIES_PER_NODE = 36
_ONE_AT_A_TIME = Lock()  # PETSc is not safe for threads


def _check_build(structure: Structure, ranks: int) -> None:
    """PETSc shares our arrays only if its types are theirs, and NumPy would wrap an index in silence."""
    if PETSc.ScalarType is not np.float64:
        raise InputError(
            f"this PETSc is built for {PETSc.ScalarType.__name__}: load a build for real double precision"
        )
    across, lines = sorted(structure.fixed.shape[:2])
    if _ENTRIES_PER_NODE * across * math.ceil(lines / ranks) > np.iinfo(PETSc.IntType).max:
        raise InputError(
            f"a grid of {structure.width} x {structure.height} overflows this PETSc's indices on {ranks} "
            "rank(s): raise ranks, or load a build with 64-bit indices"
        )


class PetscSolver:
    """A solver that every rank of `communicator` builds and calls alike, getting the same answers.

    Ranks may drop it at different times: PETSc frees its objects at the communicator's next solve.
    """

    def __init__(
        self, structure: Structure, communicator: "Intracomm | None" = None, options: str = ""
    ) -> None:
        self._structure = self._loaded = structure
        self._communicator = PETSc.COMM_SELF.tompi4py() if communicator is None else communicator
        _check_build(structure, self._communicator.size)
        self._options = Options(options)
        self._levels = 1
        if self._options.multigrid:
            self._levels = self._options.levels or cost.level_count(structure.width, structure.height)
        if self._options.given:
            krylov.try_options(self._options, self._communicator, self._levels)
        self._can_fall_back = structure.width * structure.height <= cost.MAX_FALLBACK_ELEMENTS
        self._system: System | None = None
        self._krylov: Any = None
        self.iterations = 0  # of the last call, over its load cases
        self.converged = False  # whether the last call did without the direct solver

    def compliance(self, young: Floats, loaded: Structure | None = None) -> float:
        """Give the weighted sum of f'u over the load cases, or NaN."""
        with _ONE_AT_A_TIME:
            self._loaded = loaded or self._structure
            compliance = self._iterate(young)
            return compliance if self.converged else float(self._fall_back("compliance", young))

    def displacements(self, young: Floats, loaded: Structure | None = None) -> Floats:
        """Give the (cases, height + 1, width + 1, 2) displacements on every rank, or NaN."""
        displacements = np.empty(self._structure.loads.shape)
        with _ONE_AT_A_TIME:
            self._loaded = loaded or self._structure
            self._iterate(young, displacements)
            if not self.converged:
                displacements[:] = self._fall_back("displacements", young)
        return displacements

    def with_adjoints(
        self, young: Floats, adjoint_loads: AdjointLoads, loaded: Structure | None = None
    ) -> tuple[Floats, Floats]:
        """Give the displacements or NaN, and those under the adjoint loads, from one hierarchy."""
        displacements = np.empty(self._structure.loads.shape)
        adjoints = displacements[:0]

        def solve_adjoints(system: System) -> bool:
            nonlocal adjoints
            system.loads = adjoint_loads(displacements)
            adjoints = np.empty(system.loads.shape)
            for number in range(len(adjoints)):
                if not math.isfinite(self._solve_case(system, number, young)):
                    return False
                adjoints[number] = system.gather_solution()
            return True

        with _ONE_AT_A_TIME:
            self._loaded = loaded or self._structure
            self._iterate(young, displacements, solve_adjoints)
            if not self.converged and self._can_fall_back:
                displacements, adjoints = self._fall_back("with_adjoints", young, adjoint_loads)
            elif not self.converged:
                displacements[:] = np.nan
        return displacements, adjoints

    def _iterate(
        self,
        young: Floats,
        displacements: Floats | None = None,
        solve_more: Callable[[System], bool] = lambda system: True,
    ) -> float:
        shape = self._structure.height, self._structure.width
        if young.shape != shape:
            raise InputError(f"the moduli must have shape {shape}, not {young.shape}")
        PETSc.garbage_cleanup(self._communicator)
        self.iterations, compliance = 0, math.nan
        try:
            with one_blas_thread(), np.errstate(all="ignore"):
                solved = self._solve_cases(young, displacements)
                if math.isfinite(solved) and self._system and solve_more(self._system):
                    compliance = solved
        finally:
            self.converged = math.isfinite(compliance)
            if not self.converged:  # PETSc's matrices remember a failure too
                self._system = None
            if not self.converged or self._options.remembers:
                self._krylov = None
        return compliance

    def _solve_cases(self, young: Floats, displacements: Floats | None) -> float:
        """The compliance, or NaN if any load case fails."""
        system = self._system = self._system or System(self._structure, self._communicator, self._levels)
        system.loads = self._loaded.loads
        system.assemble(young if self._structure.is_all_designed else np.maximum(young, _LEAST_MODULUS))
        if self._krylov is None:
            limit = _ITERATIONS_BEFORE_FALLBACK if self._can_fall_back else _ITERATIONS_BEFORE_FAILURE
            self._krylov = krylov.krylov_solver(system, self._options, limit)
        compliance = 0.0
        for case, weight in enumerate(self._structure.case_weights):
            compliance += float(weight) * self._solve_case(system, case, young)
            if not math.isfinite(compliance):
                return math.nan
            if displacements is not None:
                displacements[case] = system.gather_solution()
        return compliance

    def _solve_case(self, system: System, case: int, young: Floats) -> float:
        converged = krylov.solve(self._krylov, system, case)
        self.iterations += self._krylov.its
        if not converged:
            return math.nan
        # The assembled matrix rounds off the stiffness of void beside solid, and CG cannot see that.
        # The energy can, and scaling u to balance it cancels the error in f'u to first order.
        work, energy = system.load.dot(system.solution), system.energy(young)
        if not abs(work - energy) <= _MAX_IMBALANCE * work:
            return math.nan
        balance = work / energy if energy else 1.0  # a case may load nothing but supports
        system.solution.scale(balance)
        return float(balance * work)

    def _fall_back(self, method: str, *arguments: Any) -> Any:
        """The direct solver's answer, from the first rank. Its memory is given back afterwards."""
        if not self._can_fall_back:
            return math.nan
        PETSc.garbage_cleanup(self._communicator)  # the failed solve's matrices make room
        answer = None
        if self._communicator.rank == 0:
            try:
                answer = getattr(DirectSolver(self._loaded), method)(*arguments)
            except MemoryError as error:  # raised on this rank alone, it would hang the others
                answer = MemoryError(str(error))
        answer = self._communicator.bcast(answer)
        if isinstance(answer, MemoryError):
            raise answer
        return answer
