"""A solid's equations on every grid, and the multigrid cycle that preconditions them.

Arrays here have the longest axis first, and components along their own axes. The cycle is in single
precision, but for the coarsest grid, where a slender or nearly severed part needs every digit.

The finest grid skips forced void. A design's own void is solved, because it takes about 1e-7 of the load's
work, and has to be smoothed like the rest: left to the coarse grids, it takes CG from ten steps to hundreds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from notes_hpc.arrays import Booleans, Floats, Integers, Singles
from notes_hpc.problems.elasticity.solid import kernels
from notes_hpc.problems.elasticity.solid.coarsest import CoarsestGrid
from notes_hpc.problems.elasticity.solid.cost import coarsened
from notes_hpc.problems.elasticity.solid.element import element_stiffness, lame_constants
from notes_hpc.problems.elasticity.solid.galerkin import coarse_matrices, reference_matrices
from notes_hpc.problems.elasticity.solid.slab import Slab, Team, aligned_zeros

_SMOOTHING_STEPS = (2, 3, 6)  # on the finest grid, the next, and all others


def _with_neighbours(values: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine each 2 x 2 x 2 group of a 3-D array."""
    values = combine(values[1:], values[:-1])
    values = combine(values[:, 1:], values[:, :-1])
    return combine(values[:, :, 1:], values[:, :, :-1])


class _Springs:
    """Springs to the ground, on the free components that this rank owns."""

    def __init__(self, slab: Slab, stiffnesses: Floats | None) -> None:
        """`stiffnesses` are (3, *nodes), for this rank's planes."""
        self.places: Integers = np.empty(0, np.int64)  # flat indices
        self.on_nodes, self._values, self.scale = np.empty((0, 0, 0, 0)), np.empty(0), 1.0
        if stiffnesses is not None:
            slab.on_nodes(field := slab.field(np.float64))[:] = stiffnesses
            slab.disown(field)
            self.places, self._values = np.flatnonzero(field), field[field != 0]
            self.on_nodes = slab.on_nodes(field).copy()

    def add_to_diagonal(self, diagonal: Singles) -> None:
        diagonal.reshape(-1)[self.places] += self.scale * self._values

    def add_forces(self, forces: Any, displacements: Any, sign: int) -> None:
        forces.reshape(-1)[self.places] += sign * self.scale * self._values * displacements.take(self.places)


class _Level:
    """The vectors and the smoother of one grid. A subclass applies its stiffness."""

    def __init__(self, slab: Slab, steps: int) -> None:
        self.slab, self.starts, self._steps = slab, slab.starts, steps
        self.residual, self.solution, self.change, self.weights = (slab.field(np.float32) for _ in range(4))
        self.fixed: Integers = np.empty(0, np.int64)  # flat indices

    def _subtract_local_forces(self) -> None:
        raise NotImplementedError

    def update_residual(self) -> None:
        """Take the forces of the last change from the residual."""
        self.slab.disown(self.residual)
        self._subtract_local_forces()
        self.slab.add_shared(self.residual)

    def smooth(self) -> None:
        """Improve the solution. The residual does not yet include the last change."""
        for number in range(self._steps):
            if number:
                self.update_residual()
            kernels.chebyshev_step(
                self.solution, self.change, self.residual, self.weights, number, self.starts
            )

    def set_weights(self, bounds: Singles) -> None:
        """Make the smoother's weights from a diagonal that is nowhere softer than the matrix."""
        self.weights[:] = 0
        np.divide(1, bounds, out=self.weights, where=bounds > 0)
        self.weights.reshape(-1)[self.fixed] = 0


class _FineLevel(_Level):
    def __init__(self, slab: Slab, poisson_ratio: float, springs: _Springs) -> None:
        super().__init__(slab, _SMOOTHING_STEPS[0])
        self._springs = springs
        self.young, self._lame = aligned_zeros((slab.length,), np.float32), lame_constants(poisson_ratio)
        self._stiffest_mode = np.linalg.eigvalsh(element_stiffness(poisson_ratio))[-1]

    def _subtract_local_forces(self) -> None:
        kernels.subtract_element_forces(
            self.residual, self.change, self.young, self._lame, self.slab.steps, self.starts
        )
        self._springs.add_forces(self.residual, self.change, -1)

    def prepare_smoother(self) -> None:
        bounds, young = self.residual, self.slab.on_nodes(self.young)
        bounds[:] = 0
        self.slab.on_nodes(bounds)[:] = _with_neighbours(np.pad(young, (1, 0)), np.add)
        bounds *= np.float32(self._stiffest_mode)
        self._springs.add_to_diagonal(bounds)
        self.slab.add_shared(bounds)
        self.set_weights(bounds)
        self.starts = self.slab.starts_of(bounds.any(axis=0))


class _CoarseLevel(_Level):
    def __init__(self, slab: Slab, halvings: int, stencil: Singles) -> None:
        super().__init__(slab, _SMOOTHING_STEPS[min(halvings, 2)])
        self._stencil = stencil

    def _subtract_local_forces(self) -> None:
        kernels.subtract_stencil_forces(
            self.residual, self.change, self._stencil, self.slab.steps, self.starts, False
        )

    def prepare_smoother(self) -> None:
        """Bound the matrix by Gershgorin's theorem, once it is scaled to a unit diagonal."""
        slab, roots, bounds = self.slab, self.solution, self.residual
        for component in range(3):
            roots[component] = self._stencil[:, 0, component, component].ravel()
        slab.add_shared(roots)
        np.sqrt(roots, out=roots)
        bounds[:] = self.change[:] = 0
        np.divide(-1, roots, out=self.change, where=roots > 0)
        kernels.subtract_stencil_forces(bounds, self.change, self._stencil, slab.steps, slab.starts, True)
        slab.add_shared(bounds)
        self.set_weights(bounds * roots)


class Equations:
    """One rank's part of K u = f. Vectors are (3, length) fields of `slab`, and forces are disowned."""

    def __init__(
        self, team: Team, fixed: Booleans, springs: Floats | None, poisson_ratio: float, halvings: int
    ) -> None:
        """`fixed` and `springs` are (3, *nodes) arrays of the whole grid."""
        self._poisson_ratio, self._halvings = poisson_ratio, halvings
        elements = tuple(count - 1 for count in fixed.shape[1:])
        slabs = [Slab(team, elements, level) for level in range(halvings + 1)]
        self.slab, self._coarsest = slabs[0], CoarsestGrid(slabs[-1], coarsened(elements, halvings))
        is_held = self._is_fixed = self.slab.part_of(fixed).copy()
        if springs is not None:
            springs = np.where(self._is_fixed, 0, self.slab.part_of(springs))
            is_held = is_held | (springs > 0)
        self._springs = _Springs(self.slab, springs)
        self._is_held = _with_neighbours(is_held.any(axis=0), np.logical_or)
        self.slab.on_nodes(marks := self.slab.field(bool))[:] = self._is_fixed
        self._fixed = np.flatnonzero(marks)
        self._young, self._starts = aligned_zeros((self.slab.length,), np.float64), self.slab.starts

        middle = slabs[1:-1]
        ends = np.cumsum([0, *(slab.length for slab in middle)])
        shape = int(ends[-1]) // kernels.BLOCK, kernels.NEIGHBOURS, 3, 3, kernels.BLOCK
        self._stencils = aligned_zeros(shape, np.float32)
        layouts = [(start + slab.margin, *slab.steps) for start, slab in zip(ends, middle, strict=False)]
        self._layouts = np.array(layouts, np.int64).reshape(-1, 3)
        self._levels: list[_FineLevel | _CoarseLevel] = []
        if halvings:
            self._levels.append(_FineLevel(self.slab, poisson_ratio, self._springs))
            self._levels[0].fixed = self._fixed
        for number, slab in enumerate(middle):
            stencil = self._stencils[ends[number] // kernels.BLOCK : ends[number + 1] // kernels.BLOCK]
            self._levels.append(_CoarseLevel(slab, number + 1, stencil))

    def assemble(self, young: Floats, unit: float) -> bool:
        """Take this rank's moduli, and say whether the coarsest grid could be factorised.

        The stiffness is divided by `unit`, which must be at least every modulus.
        """
        young, self._springs.scale = np.divide(young, unit, order="C"), 1 / unit
        self.slab.on_nodes(self._young)[:-1, :-1, :-1] = young
        self._starts = self.slab.starts_of((is_stiff := self._young > 0) | np.roll(is_stiff, 1))
        self._stencils[:] = 0
        held = self._is_fixed, self._springs.on_nodes / unit, self._is_held
        references = reference_matrices(self._poisson_ratio)
        matrices = coarse_matrices(young, *held, references, self._halvings, self._stencils, self._layouts)
        for level in self._levels:
            if isinstance(level, _FineLevel):
                level.young[:] = self._young
            level.prepare_smoother()
        return self._coarsest.factorise(matrices)

    def dot(self, displacements: Floats, forces: Floats) -> float:
        """Compute the work of forces over all ranks."""
        return float(self.slab.team.total(np.vdot(displacements, forces)))

    def multiply(self, displacements: Floats, forces: Floats) -> None:
        """Write K u, in double precision."""
        slab, (first, shear) = self.slab, lame_constants(self._poisson_ratio)
        forces[:] = 0
        kernels.subtract_element_forces(
            forces, displacements, self._young, (-first, -shear), slab.steps, self._starts
        )
        self._springs.add_forces(forces, displacements, 1)
        slab.add_shared(forces)
        self.keep_free(forces)

    def keep_free(self, forces: Floats) -> None:
        """Clear the forces that supports or other ranks take."""
        self.slab.disown(forces)
        forces.reshape(-1)[self._fixed] = 0

    def precondition(self, forces: Floats, displacements: Floats) -> None:
        """Write an approximation to the displacements under `forces`, by one V-cycle."""
        if self._levels:
            self._levels[0].residual[:] = forces
            self._cycle(0)
            displacements[:] = self._levels[0].solution
        else:
            displacements[:] = 0
            self.slab.on_nodes(displacements)[:] = self._coarsest.solve(self.slab.on_nodes(forces))

    def _cycle(self, number: int) -> None:
        level = self._levels[number]
        slab = level.slab
        slab.add_shared(level.residual)
        level.solution[:] = level.change[:] = 0
        level.smooth()
        level.update_residual()
        level.residual.reshape(-1)[level.fixed] = 0

        coarser = self._levels[number + 1] if number + 1 < len(self._levels) else None
        coarse = np.empty((3, *(coarser or self._coarsest).slab.nodes), np.float32)
        shared = level.residual[:, slab.last_plane].copy()
        slab.disown(level.residual)
        kernels.restrict(level.residual, slab.margin, slab.nodes, coarse)
        level.residual[:, slab.last_plane] = shared
        if coarser:
            coarser.slab.on_nodes(coarser.residual)[:] = coarse
            self._cycle(number + 1)
            coarse[:] = coarser.slab.on_nodes(coarser.solution)
        else:
            coarse[:] = self._coarsest.solve(coarse)
        kernels.interpolate(level.change, slab.margin, slab.nodes, coarse)

        level.change.reshape(-1)[level.fixed] = 0
        level.solution += level.change
        level.update_residual()
        level.smooth()
