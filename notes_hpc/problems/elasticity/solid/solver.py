"""The solver for solids, on one rank or many. It checks each answer, and gives NaN for one that it doubts."""

import math
from functools import cache
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.numerics.threads import one_blas_thread
from notes_hpc.problems.elasticity.solid import cost
from notes_hpc.problems.elasticity.solid.cycle import Equations
from notes_hpc.problems.elasticity.solid.element import energies_and_stresses, lame_constants
from notes_hpc.problems.elasticity.solid.krylov import petsc_cg, plain_cg
from notes_hpc.problems.elasticity.solid.slab import Team
from notes_hpc.problems.elasticity.structure import Structure

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# The most that f'u and u'Ku may differ, relatively. The compliance is then off by about its square.
_MAX_IMBALANCE = 1e-4
_ITERATIONS_BEFORE_FALLBACK, _ITERATIONS_BEFORE_FAILURE = 300, 2000
_ONE_AT_A_TIME = Lock()  # threads would share the work arrays, and PETSc is not safe for them


class SolidSolver:
    """A solver that every rank of `communicator` builds and calls alike, getting the same answers.

    If multigrid does not converge, a small solid is factorised whole.
    """

    def __init__(
        self,
        structure: Structure,
        communicator: "Intracomm | None" = None,
        *,
        uses_petsc: bool = False,
        halvings: int | None = None,
    ) -> None:
        """`halvings` lead to the coarsest grid, and follow the size by default. 0 is a direct solve."""
        self._structure, self._communicator = structure, communicator
        self._cg = petsc_cg if uses_petsc else plain_cg
        self._halvings = cost.halving_count(structure.shape) if halvings is None else halvings
        self._axes = sorted(range(3), key=lambda axis: -structure.shape[axis])
        # Axes 0, 1 and 2 of a design run along z, -y and x.
        self._components = [(2 - axis, -1 if axis == 1 else 1) for axis in self._axes]
        self._equations = self._build(self._halvings)
        self._loads = structure.loads  # of the solve in hand
        self.iterations = 0  # of the last call, in the solves that converged

    def compliance(self, young: Floats, loaded: Structure | None = None) -> float:
        """Give the weighted sum of f'u over the load cases, or NaN."""
        return self._solve(young, loaded, None)

    def displacements(self, young: Floats, loaded: Structure | None = None) -> Floats:
        """Give the (cases, depth + 1, height + 1, width + 1, 3) displacements on every rank, or NaN."""
        displacements = np.zeros(self._structure.loads.shape)
        if math.isnan(self._solve(young, loaded, displacements)):
            displacements[:] = np.nan
        else:
            self._equations.slab.team.fill_in(displacements)
        return displacements

    def _reordered(self, nodal: Any) -> Any:
        """A (3, *nodes) view of a structure's (*nodes, 3) array, whose components are still x, y and z."""
        return nodal.transpose(3, *self._axes)

    def _build(self, halvings: int) -> Equations:
        structure = self._structure
        team = Team(self._communicator, max(structure.shape), halvings)
        fixed = self._reordered(structure.fixed)[[component for component, _ in self._components]]
        return Equations(team, fixed, structure.poisson_ratio, halvings)

    def _solve(self, young: Floats, loaded: Structure | None, displacements: Floats | None) -> float:
        if young.shape != (shape := self._structure.shape):
            raise InputError(f"the moduli must have shape {shape}, not {young.shape}")
        can_fall_back = self._halvings and cost.factorisation_flops(shape) <= cost.MAX_FALLBACK_FLOPS
        limit = _ITERATIONS_BEFORE_FALLBACK if can_fall_back else _ITERATIONS_BEFORE_FAILURE
        with _ONE_AT_A_TIME, one_blas_thread(), np.errstate(all="ignore"):
            self.iterations, self._loads = 0, (loaded or self._structure).loads
            compliance = self._solve_on(self._equations, young, displacements, limit)
            if math.isnan(compliance) and can_fall_back:
                compliance = self._solve_on(self._build(0), young, displacements, limit)
        return compliance

    def _solve_on(
        self, equations: Equations, young: Floats, displacements: Floats | None, limit: int
    ) -> float:
        planes, stiffest = equations.slab.team.planes, float(young.max())
        own = young.transpose(self._axes)[planes.start : planes.stop]
        if not equations.assemble(np.divide(own, stiffest, order="C")):
            return math.nan
        compliance = 0.0
        for case, weight in enumerate(self._structure.case_weights):
            out = None if displacements is None else displacements[case]
            compliance += float(weight) * self._solve_case(equations, case, stiffest, out, limit)
            if math.isnan(compliance):
                break
        return compliance

    def _solve_case(
        self, equations: Equations, case: int, stiffest: float, out: Floats | None, limit: int
    ) -> float:
        """Give one case's f'u or NaN, and write this rank's own displacements in `out`."""
        slab, forces = equations.slab, self._reordered(self._loads[case])
        load, solution = slab.field(np.float64), slab.field(np.float64)
        for axis, (component, sign) in enumerate(self._components):
            np.multiply(slab.part_of(forces)[component], sign, out=slab.on_nodes(load)[axis])
        equations.keep_free(load)
        if not (size := math.sqrt(equations.dot(load, load))):  # a case may load nothing but supports
            return 0.0
        load /= size  # to suit single precision
        iterations = self._cg(equations, load, solution, limit)
        if iterations is None:
            return math.nan
        self.iterations += iterations
        work = equations.dot(solution, load)
        equations.multiply(solution, load)
        energy = equations.dot(solution, load)
        if not abs(work - energy) < _MAX_IMBALANCE * work:
            return math.nan
        scale = work / energy * size / stiffest  # balancing the two cancels the error in f'u to first order
        if out is not None:
            out[:] = 0
            slab.disown(solution)
            for axis, (component, sign) in enumerate(self._components):
                own = slab.part_of(self._reordered(out))[component]
                np.multiply(slab.on_nodes(solution)[axis], sign * scale, out=own)
        return scale * size * work


@cache
def load_kernels() -> None:
    """Compile or load every kernel, by solving a tiny cantilever on three grids."""
    fixed, none = np.zeros((5, 5, 5, 3), bool), np.zeros((4, 4, 4), bool)
    fixed[0] = True
    structure = Structure(4, 4, fixed, np.ones((1, *fixed.shape)), np.ones(1), none, none, depth=4)
    (displacements,) = SolidSolver(structure, halvings=2).displacements(np.ones(none.shape))
    energies_and_stresses(displacements, lame_constants(structure.poisson_ratio))
