"""The solver for solids, on one rank or many. It checks each answer, and gives NaN for one that it doubts."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.numerics.threads import one_blas_thread
from notes_hpc.problems.elasticity.solid import cost
from notes_hpc.problems.elasticity.solid.cycle import Equations
from notes_hpc.problems.elasticity.solid.element import energies_and_stresses, lame_constants
from notes_hpc.problems.elasticity.solid.krylov import petsc_cg, plain_cg
from notes_hpc.problems.elasticity.solid.slab import Team
from notes_hpc.problems.elasticity.structure import AdjointLoads, Structure

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# The most that f'u and u'Ku may differ, relatively. The compliance is then off by about its square.
_MAX_IMBALANCE = 1e-4
_ITERATIONS_BEFORE_FALLBACK, _ITERATIONS_BEFORE_FAILURE = 300, 2000
_ONE_AT_A_TIME = Lock()  # threads would share the work arrays, and PETSc is not safe for them


class _Unsolved(Exception):
    """A factorisation or a solve has failed, which it does on every rank alike."""


class _System:
    """The equations of one design, for any (cases, *nodes, 3) loads in a structure's own axes."""

    def __init__(
        self,
        equations: Equations,
        axes: list[int],
        young: Floats,
        cg: Callable[[Equations, Floats, Floats], int | None],
    ) -> None:
        self._equations, self._axes, self._cg, self._stiffest = equations, axes, cg, float(young.max())
        # Axes 0, 1 and 2 of a design run along z, -y and x.
        self._components = [(2 - axis, -1 if axis == 1 else 1) for axis in axes]
        self.iterations, planes = 0, equations.slab.team.planes
        if not equations.assemble(young.transpose(axes)[planes.start : planes.stop], self._stiffest):
            raise _Unsolved

    def works(self, loads: Floats) -> Floats:
        """Give each case's f'u."""
        return np.array([self._solve(forces, None) for forces in loads])

    def displacements(self, loads: Floats) -> Floats:
        """Give the whole grid's displacements, on every rank."""
        displacements = np.zeros(loads.shape)
        for forces, out in zip(loads, displacements, strict=True):
            self._solve(forces, out)
        self._equations.slab.team.fill_in(displacements)
        return displacements

    def _own(self, nodal: Floats) -> Floats:
        """This rank's (3, *nodes) view of a (*nodes, 3) array, whose components are still x, y and z."""
        own: Floats = self._equations.slab.part_of(nodal.transpose(3, *self._axes))
        return own

    def _solve(self, forces: Floats, out: Floats | None) -> float:
        """Give one case's f'u, and write this rank's own displacements in `out`."""
        equations, slab = self._equations, self._equations.slab
        load, solution = slab.field(np.float64), slab.field(np.float64)
        for axis, (component, sign) in enumerate(self._components):
            own = self._own(forces)[component]
            # Most nodes have no load, and zeros that are never written take no memory.
            np.multiply(own, sign, out=slab.on_nodes(load)[axis], where=own != 0)
        equations.keep_free(load)
        if not (size := math.sqrt(equations.dot(load, load))):  # a case may load nothing but supports
            return 0.0
        np.divide(load, size, out=load, where=load != 0)  # to suit single precision
        if (iterations := self._cg(equations, load, solution)) is None:
            raise _Unsolved
        self.iterations += iterations
        work = equations.dot(solution, load)
        equations.multiply(solution, load)
        energy = equations.dot(solution, load)
        if not abs(work - energy) < _MAX_IMBALANCE * work:
            raise _Unsolved
        scale = work / energy * size / self._stiffest  # this cancels the error in f'u to first order
        if out is not None:
            slab.disown(solution)
            for axis, (component, sign) in enumerate(self._components):
                np.multiply(slab.on_nodes(solution)[axis], sign * scale, out=self._own(out)[component])
        return scale * size * work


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
        self._equations = self._build(self._halvings)
        self.iterations = 0  # of the last call that succeeded

    def compliance(self, young: Floats, loaded: Structure | None = None) -> float:
        """Give the weighted sum of f'u over the load cases, or NaN."""
        structure = loaded or self._structure
        works = self._solved(young, lambda system: system.works(structure.loads))
        return math.nan if works is None else float((structure.case_weights * works).sum())

    def displacements(self, young: Floats, loaded: Structure | None = None) -> Floats:
        """Give the (cases, depth + 1, height + 1, width + 1, 3) displacements on every rank, or NaN."""
        loads = (loaded or self._structure).loads
        solved = self._solved(young, lambda system: system.displacements(loads))
        return np.full(loads.shape, np.nan) if solved is None else solved

    def with_adjoints(
        self, young: Floats, adjoint_loads: AdjointLoads, loaded: Structure | None = None
    ) -> tuple[Floats, Floats]:
        """Give the displacements, and those under `adjoint_loads` of them. Both are NaN if a solve fails."""
        loads = (loaded or self._structure).loads

        def both(system: _System) -> tuple[Floats, Floats]:
            displacements = system.displacements(loads)
            return displacements, system.displacements(adjoint_loads(displacements))

        if solved := self._solved(young, both):
            return solved
        failed = np.full(loads.shape, np.nan)
        return failed, np.full(adjoint_loads(failed).shape, np.nan)

    def _build(self, halvings: int) -> Equations:
        structure, axes = self._structure, self._axes
        team = Team(self._communicator, max(structure.shape), halvings)
        fixed, springs = structure.fixed, structure.springs
        components = [2 - axis for axis in axes]
        return Equations(
            team,
            fixed.transpose(3, *axes)[components],
            None if springs is None else springs.transpose(3, *axes)[components],
            structure.poisson_ratio,
            halvings,
        )

    def _solved[Answer](self, young: Floats, question: Callable[[_System], Answer]) -> Answer | None:
        if young.shape != (shape := self._structure.shape):
            raise InputError(f"the moduli must have shape {shape}, not {young.shape}")
        can_fall_back = self._halvings and cost.factorisation_flops(shape) <= cost.MAX_FALLBACK_FLOPS
        cg = partial(
            self._cg,
            max_iterations=_ITERATIONS_BEFORE_FALLBACK if can_fall_back else _ITERATIONS_BEFORE_FAILURE,
        )
        with _ONE_AT_A_TIME, one_blas_thread(), np.errstate(all="ignore"):
            for is_direct in (False, True) if can_fall_back else (False,):
                with suppress(_Unsolved):
                    system = _System(self._build(0) if is_direct else self._equations, self._axes, young, cg)
                    answer, self.iterations = question(system), system.iterations
                    return answer
        return None


@cache
def load_kernels() -> None:
    """Compile or load every kernel, by solving a tiny cantilever on three grids."""
    fixed, none = np.zeros((5, 5, 5, 3), bool), np.zeros((4, 4, 4), bool)
    fixed[0] = True
    structure = Structure(4, 4, fixed, np.ones((1, *fixed.shape)), np.ones(1), none, none, depth=4)
    (displacements,) = SolidSolver(structure, halvings=2).displacements(np.ones(none.shape))
    energies_and_stresses(displacements, lame_constants(structure.poisson_ratio))
