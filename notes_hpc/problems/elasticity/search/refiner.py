"""Local search on a decoded structure, by optimality criteria."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.elasticity.search.starts import perturbed_logits, smooth_noise, softened_logits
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
    """Refines a structure. A descent begins at a packed `Start`, and ends at (height, width) fractions."""

    def __init__(self, problem: Elasticity) -> None:
        self._problem = problem

    def distances(self, conditions: Mapping[str, Floats], grid: tuple[int, ...]) -> Floats | None:
        if "volume" not in conditions:
            return None
        problem = self._problem
        # Older model files, and users' design files, give the radius in elements of the training grid.
        radii_heights = np.fmax(
            conditions.get("filter_radius_heights", np.nan), conditions.get("filter_radius", np.nan) / grid[0]
        )
        by_filter = np.nan_to_num(np.log(radii_heights * problem.height / problem.filter_radius_elements))
        by_volume = np.nan_to_num(np.log(conditions["volume"] / problem.volume))
        distances: Floats = np.hypot(by_volume / _FAR_VOLUME, by_filter / _FAR_FILTER_LENGTH)
        return distances

    def fresh_start(self, solves: Solves, random: np.random.Generator, number: int) -> Floats:
        """Start from nearly even material, under a blur that fades."""
        problem = self._problem
        noise = smooth_noise(random, problem.shape, _FRESH_NOISE_SIDES)
        spare_steps = solves.remaining // GRADIENT_SOLVES - _LEAST_SHARP_STEPS
        steps = min(max(spare_steps // 2, 0), _MOST_BLUR_STEPS)
        length_elements = math.sqrt(max(problem.filter_radius_elements, 1) * min(problem.shape))
        blur_elements = random.uniform(*_FRESH_BLUR) * length_elements * math.sqrt(steps / _MOST_BLUR_STEPS)
        # Strong noise gives a poorer design, but gives it in fewer steps.
        noise_logits = random.uniform(*_FRESH_NOISE_LOGITS) if steps else 1.0
        return Start(noise_logits * noise, blur_elements, steps).as_vector()

    def start(self, logits: Floats) -> Floats:
        return Start(softened_logits(self._problem.fractions(logits), _START_BLUR_SIDES)).as_vector()

    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        return Start(perturbed_logits(random, parent, partners)).as_vector()

    def same(self, one: Floats, other: Floats) -> bool:
        return bool(abs(one - other).sum() / 2 < _SAME_SHARE * one.sum())

    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        problem, window = self._problem, LossWindow.of(_WINDOW_STEPS)
        end = converge(problem, solves, Start.from_vector(start, problem.shape), window, _TOLERANCE, rival)
        if 0 < solves.remaining < SOLVES_TO_DESCEND:  # its last step has not been scored
            solves.losses(end.vector[problem.structure.designed][None], "fractions")
        return end
