"""The direct solver: Cholesky that skips the void where that is shown to be harmless."""

import math
from collections.abc import Callable, Iterator
from copy import copy
from functools import cache, partial
from threading import Lock

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.numerics.compiling import Compiler
from notes_hpc.problems.elasticity.compliance import compliance
from notes_hpc.problems.elasticity.direct import void
from notes_hpc.problems.elasticity.direct.band import BandCholesky
from notes_hpc.problems.elasticity.direct.cost import MAX_BANDED_ELEMENTS
from notes_hpc.problems.elasticity.direct.multifrontal import FrontalCholesky
from notes_hpc.problems.elasticity.strain import nodal_forces, unit_energies, weighted_energies
from notes_hpc.problems.elasticity.structure import (
    VOID_MODULUS,
    AdjointLoads,
    Structure,
    element_stiffness,
    young_modulus,
)

# The most that leaving out the void may add to the compliance, relatively. It is a bound, not an estimate.
VOID_TOLERANCE = 1e-7
_SKIPPED_MODULUS = 4 * VOID_MODULUS
_WORTHWHILE_VOID_FRACTION = 0.15
_MAX_SKIPPING_SLENDERNESS = 45  # beyond it, the attempt fails its checks and only wastes a factorisation

# f'u and u'Ku differ by the rounding error of the solve. Beyond this, the solution is refined.
_ROUNDING_TOLERANCE = 1e-7
# Where rounding breaks Cholesky, the factor of a matrix with this much more diagonal serves to refine.
_DIAGONAL_SHIFTS = (0.0, 1e-15, 1e-13)
_REFINEMENT_STEPS = 200
_REFINED_RESIDUAL = 1e-16  # r'M^-1 r against f'u

type _Work = Callable[[int, Floats], float]  # f'u, from a case's number and its displacements


class DirectSolver:
    """Solves by Cholesky. With `skip_void`, nodes that touch only void may get interpolated displacements."""

    def __init__(self, structure: Structure, *, skip_void: bool = True) -> None:
        self._structure, self._poisson_ratio = structure, structure.poisson_ratio
        self._loads = np.ascontiguousarray(np.where(structure.fixed, 0.0, structure.loads))
        self._fixed = np.flatnonzero(structure.fixed)
        rows, columns = np.nonzero(structure.ports)
        self._loaded_elements = np.column_stack(
            [np.minimum(rows, structure.height - 1), np.minimum(columns, structure.width - 1)]
        )
        across, along = sorted((structure.width, structure.height))
        narrow, slender = across <= MAX_BANDED_ELEMENTS, along > _MAX_SKIPPING_SLENDERNESS * across
        self._skips_void = skip_void and not (narrow or slender) and len(rows) > 0
        self._forced_void = np.count_nonzero(structure.passive_void)

        self._factor = BandCholesky(structure) if narrow else FrontalCholesky(structure)
        self._factor_lock = Lock()

    def compliance(self, young: Floats, loaded: Structure | None = None) -> float:
        """Give the weighted sum of f'u over the load cases, or NaN."""
        return compliance(loaded or self._structure, self.displacements(young, loaded))

    def displacements(self, young: Floats, loaded: Structure | None = None) -> Floats:
        """Give the (cases, height + 1, width + 1, 2) displacements, or NaN."""
        return self.with_adjoints(young, None, loaded)[0]

    def with_adjoints(
        self, young: Floats, adjoint_loads: AdjointLoads | None, loaded: Structure | None = None
    ) -> tuple[Floats, Floats]:
        """Give the displacements or NaN, and those under the adjoint loads, from one factor."""
        if loaded and loaded is not self._structure:
            twin = copy(self)  # it shares the factor and its lock. Void that has weight cannot be skipped
            twin._structure, twin._skips_void = loaded, False
            twin._loads = np.ascontiguousarray(np.where(loaded.fixed, 0.0, loaded.loads))
            return twin.with_adjoints(young, adjoint_loads)
        # The kernels check no index.
        young = np.ascontiguousarray(young, dtype=np.float64).reshape(self._structure.passive_void.shape)
        solution = np.empty_like(self._loads)
        with self._factor_lock, np.errstate(all="ignore"):
            for solve in self._attempts(young):
                if not solve(self._loads, solution, self._structure.work):
                    continue
                if adjoint_loads is None:
                    return solution, solution[:0]
                forces = np.array(adjoint_loads(solution), order="C")
                forces.reshape(len(forces), -1)[:, self._fixed] = 0
                adjoints = np.empty_like(forces)
                if solve(forces, adjoints, partial(_work_of, forces)):
                    return solution, adjoints
        solution[:] = np.nan
        return solution, solution[:0]

    def _attempts(self, young: Floats) -> Iterator[Callable[[Floats, Floats, _Work], bool]]:
        """Factorise in ever safer ways, and yield for each a function that solves and checks its answer."""
        # The whole solve leaves out forced void too.
        skippable = np.count_nonzero(young <= _SKIPPED_MODULUS) - self._forced_void
        if self._skips_void and skippable >= _WORTHWHILE_VOID_FRACTION * (young.size - self._forced_void):
            kept = void.kept_moduli(young, _SKIPPED_MODULUS, self._loaded_elements)
            if self._factorise(kept, shift=0.0):
                yield partial(self._solve_without_void, young, kept)
        for shift in _DIAGONAL_SHIFTS:
            if self._factorise(young, shift):
                yield partial(self._solve_whole, young)

    def _solve_without_void(
        self, young: Floats, kept: Floats, forces: Floats, solution: Floats, work_of: _Work
    ) -> bool:
        """Solve without the void, and say whether the error was shown to be within tolerance.

        Removing elements can only raise the compliance, and 2f'v - v'Kv is below it for every v. So the error
        is at most the energy of the void under any displacements that continue the body's.
        """
        self._substitute(forces, solution)
        for case, displacements in enumerate(solution):
            void.fill_void(displacements, kept)
            displacements.ravel()[self._fixed] = 0
            work, energies = work_of(case, displacements), self._energies(displacements)
            harmless = _dot(young - kept, energies) <= VOID_TOLERANCE * work
            energy = _dot(kept, energies) + self._structure.spring_energy(displacements)
            if not (harmless and _balanced(work, energy)):
                return False
        return True

    def _solve_whole(self, young: Floats, forces: Floats, solution: Floats, work_of: _Work) -> bool:
        self._substitute(forces, solution)
        return all(
            self._make_accurate(young, forces[case], displacements, partial(work_of, case))
            for case, displacements in enumerate(solution)
        )

    def _make_accurate(
        self, young: Floats, forces: Floats, displacements: Floats, work: Callable[[Floats], float]
    ) -> bool:
        def accurate() -> bool:
            return _balanced(work(displacements), self._energy(young, displacements))

        return accurate() or (self._refine(young, forces, displacements, work) and accurate())

    def _refine(
        self, young: Floats, forces: Floats, displacements: Floats, work: Callable[[Floats], float]
    ) -> bool:
        """Conjugate gradients from zero, on forces that come from strains, preconditioned by the factor."""
        residual, direction = forces.copy(), displacements.copy()
        correction, size = np.empty_like(residual), _dot(residual, direction)
        displacements[:] = 0
        for _ in range(_REFINEMENT_STEPS):
            step = size / self._energy(young, direction)
            displacements += step * direction
            residual -= step * nodal_forces(young, direction, self._poisson_ratio)
            if self._structure.springs is not None:
                residual -= step * self._structure.springs * direction
            self._substitute(residual, correction)
            size, previous = _dot(residual, correction), size
            if not size > _REFINED_RESIDUAL * work(displacements):
                return bool(np.isfinite(size))
            direction = correction + size / previous * direction
        return False

    def _energy(self, young: Floats, displacements: Floats) -> np.float64:
        return _dot(young, self._energies(displacements)) + self._structure.spring_energy(displacements)

    def _energies(self, displacements: Floats) -> Floats:
        return unit_energies(displacements, self._poisson_ratio)

    def _factorise(self, young: Floats, shift: float) -> bool:
        return self._factor.factorise(young, _shifted_stiffness(shift, self._poisson_ratio))

    def _substitute(self, forces: Floats, solution: Floats) -> None:
        """For one load case, or for a stack of them."""
        size = self._structure.fixed.size
        self._factor.substitute(forces.reshape(-1, size), solution.reshape(-1, size))


@cache
def load_kernels(cases: int, across: int) -> None:
    """Compile or load every kernel, by solving a small cantilever with void enough to need them all."""
    fixed, none = np.zeros((across + 1, across + 1, 2), bool), np.zeros((across, across), bool)
    loads, densities = np.zeros((cases, *fixed.shape)), np.zeros(none.shape)
    fixed[:, 0], loads[:, 0, -1, 1], densities[0] = True, -1, 1
    structure = Structure(across, across, fixed, loads, np.ones(cases), none, none)
    displacements = DirectSolver(structure).displacements(young_modulus(densities))
    weighted_energies(displacements, structure.case_weights, structure.poisson_ratio)
    nodal_forces(densities, displacements[0], structure.poisson_ratio)


@cache
def _shifted_stiffness(shift: float, poisson_ratio: float) -> Floats:
    stiffness = element_stiffness(poisson_ratio).flatten()
    stiffness[::9] *= 1 + shift
    return stiffness


def _work_of(forces: Floats, case: int, displacements: Floats) -> float:
    return float(_dot(forces[case], displacements))


def _dot(a: Floats, b: Floats) -> np.float64:
    """Take a dot product without BLAS, whose rounding follows its thread count."""
    return np.float64(_flat_dot(a.ravel(), b.ravel()))


@Compiler(cached=True, fastmath={"reassoc"})
def _flat_dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for index in range(len(a)):
        total += a[index] * b[index]
    return total


def _balanced(work: float, energy: float) -> bool:
    return bool(math.isfinite(work) and abs(work - energy) <= _ROUNDING_TOLERANCE * work)
