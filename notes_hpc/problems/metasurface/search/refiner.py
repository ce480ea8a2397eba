"""Starts, offspring and descents of metasurfaces, for `notes-plus`."""

from collections.abc import Sequence

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metasurface.physics import SurfacePhysics
from notes_hpc.problems.metasurface.search.descent import Start, descend, random_field, random_start
from notes_hpc.problems.optics.problem import fills_of
from notes_hpc.problems.optimisers import Found, Solves
from notes_hpc.problems.refining import Refiner

_SAME_SHARE = 0.02  # of the cells
_PATCH_SHARE, _PATCH_LEVELS = 0.5, (0.3, 1.2)
_SHAKES, _ANGLE_SHAKE = (0.1, 0.4), 0.15


class SurfaceRefiner(Refiner):
    """Describes a metasurface by a `Start`, as a vector."""

    def __init__(self, problem: SurfacePhysics) -> None:
        self._problem = problem

    def fresh_start(self, solves: Solves, random: np.random.Generator, number: int) -> Floats:
        """Draw faint smooth densities."""
        return random_start(self._problem, random).as_vector()

    def start(self, logits: Floats) -> Floats:
        return Start(1, fills_of(logits), np.empty(0)).as_vector()

    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        """Fade the parent under noise, or turn some patches of it grey so that they form again."""
        _, densities, angles = Start.of(parent, self._problem.shape)
        noise = random_field(self._problem, random)
        if random.random() < _PATCH_SHARE:
            densities = np.where(noise > random.uniform(*_PATCH_LEVELS), random.random(), densities)
        else:
            shake = random.uniform(*_SHAKES)
            densities = (0.5 + (1 - shake) * (densities - 0.5) + shake * noise).clip(0, 1)
        angles = angles + random.normal(0, _ANGLE_SHAKE, len(angles))
        return Start(int(random.integers(1, 3)), densities, angles).as_vector()

    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        return descend(self._problem, solves, Start.of(start, self._problem.shape), rival)

    def same(self, one: Floats, other: Floats) -> bool:
        return bool(abs(one - other).mean() < _SAME_SHARE)
