"""Local search on a decoded structure, by optimality criteria."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.optimisers import converge
from notes_hpc.problems.elasticity.starts import perturbed_logits, softened_logits
from notes_hpc.problems.optimisers import Found, Solves
from notes_hpc.problems.refining import LossWindow, Refiner

if TYPE_CHECKING:
    from notes_hpc.problems.elasticity.problem import Elasticity

_START_BLUR_SIDES = 0.012
_WINDOW_STEPS, _TOLERANCE = 4, 6e-5
_SAME_SHARE = 0.01  # of the material
# The logarithms of ratios over which a layout of members stops being a good one.
_FAR_VOLUME, _FAR_FILTER_LENGTH = 0.5, 2.0


class StructureRefiner(Refiner):
    """A descent starts from logits and ends at fractions, both (height, width)."""

    def __init__(self, problem: "Elasticity") -> None:
        self._problem = problem

    def distances(self, conditions: Mapping[str, Floats], grid: tuple[int, ...]) -> Floats | None:
        if "volume" not in conditions:
            return None
        problem = self._problem
        radius_there = problem.filter_radius_elements * grid[0] / problem.height
        # A generated design has the first, in its own elements, and a stored run the second.
        radii = np.fmax(
            conditions.get("filter_radius", np.nan), grid[0] * conditions.get("filter_radius_heights", np.nan)
        )
        by_filter = np.nan_to_num(np.log(radii / radius_there))
        by_volume = np.nan_to_num(np.log(conditions["volume"] / problem.volume))
        distances: Floats = np.hypot(by_volume / _FAR_VOLUME, by_filter / _FAR_FILTER_LENGTH)
        return distances

    def start(self, logits: Floats) -> Floats:
        return softened_logits(self._problem.fractions(logits), _START_BLUR_SIDES)

    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        return perturbed_logits(random, parent, partners)

    def same(self, one: Floats, other: Floats) -> bool:
        return bool(abs(one - other).sum() / 2 < _SAME_SHARE * one.sum())

    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        return converge(self._problem, solves, start, LossWindow.of(_WINDOW_STEPS), _TOLERANCE, rival)
