"""Starts, offspring and descents of metasurfaces, for `notes-plus`."""

from collections.abc import Mapping, Sequence

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metasurface.data import coverage
from notes_hpc.problems.metasurface.physics import SurfacePhysics
from notes_hpc.problems.metasurface.search.descent import Start, descend, disturbed, random_start
from notes_hpc.problems.optics.problem import fills_of
from notes_hpc.problems.optimisers import Found, Solves
from notes_hpc.problems.refining import Refiner

_SAME_SHARE = 0.02  # of the cells


class SurfaceRefiner(Refiner):
    """Describes a metasurface by a `Start`, as a vector."""

    def __init__(self, problem: SurfacePhysics) -> None:
        self._problem = problem

    def distances(self, conditions: Mapping[str, Floats], grid: tuple[int, ...]) -> Floats | None:
        return coverage.distances(self._problem, conditions)

    def fresh_start(self, solves: Solves, random: np.random.Generator, number: int) -> Floats:
        """Draw faint smooth densities."""
        return random_start(self._problem, random).as_vector()

    def start(self, logits: Floats) -> Floats:
        return Start(1, fills_of(logits), np.empty(0)).as_vector()

    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        return disturbed(self._problem, random, Start.of(parent, self._problem.shape)).as_vector()

    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        return descend(self._problem, solves, Start.of(start, self._problem.shape), rival)

    def same(self, one: Floats, other: Floats) -> bool:
        return bool(abs(one - other).mean() < _SAME_SHARE)
