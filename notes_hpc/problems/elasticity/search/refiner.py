"""Local search on a decoded structure, by optimality criteria."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.numerics.resampling import resampled
from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.elasticity.search.drafts import draft_count, draft_of, halvings_now
from notes_hpc.problems.elasticity.search.starts import (
    perturbed_logits,
    refined_logits,
    side_elements,
    smooth_noise,
    softened_logits,
)
from notes_hpc.problems.elasticity.search.topopt import Start, converge
from notes_hpc.problems.optimisers import GRADIENT_SOLVES, SOLVES_TO_DESCEND, Found, Solves
from notes_hpc.problems.refining import LossWindow, Refiner

_START_BLUR_SIDES = 0.012
_FRESH_NOISE_LOGITS, _FRESH_NOISE_SIDES = (0.05, 0.3), 0.05
_FRESH_BLUR = (0.2, 0.36)  # of the geometric mean of the filter's radius and the shorter side
_MOST_BLUR_STEPS, _LEAST_SHARP_STEPS = 30, 12
_WINDOW_STEPS, _TOLERANCE = 4, 6e-5
_SAME_SHARE = 0.01  # of the material
# The logarithms of ratios over which a layout of members stops being a good one.
_FAR_VOLUME, _FAR_FILTER_LENGTH = 0.5, 2.0


class StructureRefiner(Refiner):
    """Refines a structure. A descent begins at a packed `Start`, and ends at a grid of fractions.

    A large solid is drafted on coarse grids first. A start's size tells which grid it is on.
    """

    def __init__(self, problem: Elasticity) -> None:
        self._problem = problem
        self._grids = [draft_of(problem, halvings) for halvings in range(draft_count(problem) + 1)]

    def distances(self, conditions: Mapping[str, Floats], grid: tuple[int, ...]) -> Floats | None:
        if "volume" not in conditions:
            return None
        problem = self._problem
        # Older model files, and users' design files, give the radius in elements of the training grid.
        radii_heights = np.fmax(
            conditions.get("filter_radius_heights", np.nan),
            conditions.get("filter_radius", np.nan) / grid[-2],
        )
        by_filter = np.nan_to_num(np.log(radii_heights * problem.height / problem.filter_radius_elements))
        by_volume = np.nan_to_num(np.log(conditions["volume"] / problem.volume))
        distances: Floats = np.hypot(by_volume / _FAR_VOLUME, by_filter / _FAR_FILTER_LENGTH)
        return distances

    def fresh_start(self, solves: Solves, random: np.random.Generator, number: int) -> Floats:
        """Start from nearly even material, under a blur that fades, or first from the user's design."""
        if not number and (own := self._problem.start_densities()) is not None:
            return Start(refined_logits(own, own.shape)).as_vector()
        problem = self._grids[self._halvings(solves)]
        noise = smooth_noise(random, problem.shape, _FRESH_NOISE_SIDES)
        spare_steps = solves.remaining // GRADIENT_SOLVES - _LEAST_SHARP_STEPS
        steps = min(max(spare_steps // 2, 0), _MOST_BLUR_STEPS)
        length_elements = math.sqrt(max(problem.filter_radius_elements, 1) * side_elements(problem.shape))
        blur_elements = random.uniform(*_FRESH_BLUR) * length_elements * math.sqrt(steps / _MOST_BLUR_STEPS)
        # Strong noise gives a poorer design, but gives it in fewer steps.
        noise_logits = random.uniform(*_FRESH_NOISE_LOGITS) if steps else 1.0
        return Start(noise_logits * noise, blur_elements, steps).as_vector()

    def start(self, logits: Floats) -> Floats:
        return Start(softened_logits(self._problem.fractions(logits), _START_BLUR_SIDES)).as_vector()

    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        return Start(perturbed_logits(random, parent, partners)).as_vector()

    def finer_start(self, solves: Solves, best: Floats) -> Floats | None:
        shape = self._grids[self._halvings(solves)].shape
        return None if best.shape == shape else Start(refined_logits(best, shape)).as_vector()

    def same(self, one: Floats, other: Floats) -> bool:
        return bool(abs(one - other).sum() / 2 < _SAME_SHARE * one.sum())

    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        halvings, window = self._halvings(solves), LossWindow.of(_WINDOW_STEPS)
        problem = self._grids[halvings]
        given = next(grid.shape for grid in self._grids if math.prod(grid.shape) == len(start) - 2)
        begin = Start.from_vector(start, given)
        begin = begin._replace(logits=resampled(begin.logits[None], problem.shape)[0])
        end = converge(
            problem,
            solves,
            begin,
            window,
            _TOLERANCE,
            rival,
            halvings,
            lambda: self._halvings(solves) < halvings or self._must_stop(solves),
        )
        if 0 < solves.remaining < SOLVES_TO_DESCEND:  # its last step has not been scored
            solves.losses(end.vector[problem.structure.designed][None], "fractions")
        return end

    def _must_stop(self, solves: Solves) -> bool:
        """Whether the rest of the budget is kept for something else."""
        return False

    def _halvings(self, solves: Solves) -> int:
        return halvings_now(len(self._grids) - 1, solves)
