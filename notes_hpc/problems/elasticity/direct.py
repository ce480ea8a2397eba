"""The direct solver: multifrontal Cholesky that skips the void where that is shown to be harmless."""

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity import frontal, void
from notes_hpc.problems.elasticity.dissection import dissect
from notes_hpc.problems.elasticity.strain import nodal_forces, unit_energies
from notes_hpc.problems.elasticity.structure import VOID_MODULUS, Structure, element_stiffness

# The most that leaving out the void may add to the compliance, relatively. It is a bound, not an estimate.
VOID_TOLERANCE = 2e-7
_SKIPPED_MODULUS = 4 * VOID_MODULUS
_WORTHWHILE_VOID_FRACTION = 0.05

# f'u and u'Ku differ by the rounding error of the solve. Beyond this, the solution is refined.
_ROUNDING_TOLERANCE = 1e-7
# Where rounding breaks Cholesky, the factor of a matrix with this much more diagonal serves to refine.
_DIAGONAL_SHIFTS = (0.0, 1e-15, 1e-13)
_REFINEMENT_STEPS = 200
_REFINED_RESIDUAL = 1e-18  # r'M^-1 r against f'u


class DirectSolver:
    """With `skip_void`, nodes that touch void alone may get interpolated displacements."""

    def __init__(self, structure: Structure, *, skip_void: bool = True) -> None:
        self._weights = structure.case_weights
        self._loads = np.ascontiguousarray(np.where(structure.fixed, 0.0, structure.loads))
        self._fixed = np.flatnonzero(structure.fixed)
        self._loaded = np.flatnonzero(self._loads.any(axis=0))
        loaded_nodes = np.argwhere(self._loads.any(axis=(0, 3)))
        self._loaded_elements = np.minimum(
            loaded_nodes, [structure.height - 1, structure.width - 1], order="C"
        )
        self._skips_void = skip_void and len(loaded_nodes) > 0

        self._plan = dissect(structure.width, structure.height)
        self._factor = frontal.Factor.allocate(self._plan)
        self._by_rank = np.empty(structure.fixed.size)
        self._fixed_by_rank = structure.fixed.reshape(-1, 2)[np.argsort(self._plan.ranks)].ravel()

    def compliance(self, young: Floats) -> float:
        return self._solve(young)[0]

    def displacements(self, young: Floats) -> Floats:
        return self._solve(young)[1]

    def _solve(self, young: Floats) -> tuple[float, Floats]:
        young = np.ascontiguousarray(young, dtype=np.float64)
        solution = self._solve_without_void(young)
        if solution is None:
            solution = self._solve_whole(young)
        if solution is None:
            return np.nan, np.full_like(self._loads, np.nan)
        work = sum(w * self._work(f, u) for w, f, u in zip(self._weights, self._loads, solution, strict=True))
        return float(work), solution

    def _solve_without_void(self, young: Floats) -> Floats | None:
        """Removing elements can only raise the compliance, and 2f'v - v'Kv is below it for every v.

        So the error is at most the energy of the void under any displacements that continue the body's.
        """
        skippable = np.count_nonzero(young <= _SKIPPED_MODULUS)
        if not self._skips_void or skippable < _WORTHWHILE_VOID_FRACTION * young.size:
            return None
        kept = void.kept_moduli(young, _SKIPPED_MODULUS, self._loaded_elements)
        if not self._factorise(kept, shift=0.0):
            return None
        solution, skipped = np.empty_like(self._loads), young - kept
        for loads, displacements in zip(self._loads, solution, strict=True):
            self._substitute(loads, displacements)
            void.fill_void(displacements, kept)
            displacements.ravel()[self._fixed] = 0
            work, energies = self._work(loads, displacements), unit_energies(displacements)
            if not (
                _dot(skipped, energies) <= VOID_TOLERANCE * work and _balanced(work, _dot(kept, energies))
            ):
                return None
        return solution

    def _solve_whole(self, young: Floats) -> Floats | None:
        solution = np.empty_like(self._loads)
        for shift in _DIAGONAL_SHIFTS:
            cases = zip(self._loads, solution, strict=True)
            if self._factorise(young, shift) and all(self._solve_case(young, *case) for case in cases):
                return solution
        return None

    def _solve_case(self, young: Floats, loads: Floats, displacements: Floats) -> bool:
        def accurate() -> bool:
            return _balanced(self._work(loads, displacements), _dot(young, unit_energies(displacements)))

        self._substitute(loads, displacements)
        return accurate() or (self._refine(young, loads, displacements) and accurate())

    def _refine(self, young: Floats, loads: Floats, displacements: Floats) -> bool:
        """Conjugate gradients from zero, on forces that come from strains, preconditioned by the factor."""
        residual, direction, correction = loads.copy(), displacements.copy(), np.empty_like(loads)
        displacements[:] = 0
        size = _dot(residual, direction)
        for _ in range(_REFINEMENT_STEPS):
            step = size / _dot(young, unit_energies(direction))
            displacements += step * direction
            residual -= step * nodal_forces(young, direction)
            self._substitute(residual, correction)
            size, previous = _dot(residual, correction), size
            if not size > _REFINED_RESIDUAL * self._work(loads, displacements):
                return bool(np.isfinite(size))
            direction = correction + size / previous * direction
        return False

    def _factorise(self, young: Floats, shift: float) -> bool:
        stiffness = element_stiffness().flatten()
        stiffness[::9] *= 1 + shift
        return frontal.factorise(self._plan, self._factor, young.ravel(), stiffness, self._fixed_by_rank)

    def _substitute(self, forces: Floats, solution: Floats) -> None:
        frontal.substitute(self._plan, self._factor, forces.ravel(), self._by_rank, solution.ravel())

    def _work(self, loads: Floats, displacements: Floats) -> float:
        return _dot(loads.ravel()[self._loaded], displacements.ravel()[self._loaded])


def _dot(a: Floats, b: Floats) -> float:
    """Without BLAS, whose rounding follows its thread count."""
    return float(np.multiply(a, b).sum())


def _balanced(work: float, energy: float) -> bool:
    return bool(np.isfinite(work)) and abs(work - energy) <= _ROUNDING_TOLERANCE * work
