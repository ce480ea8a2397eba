"""`topopt` and the refiner of `notes-plus` for a structure that is crisp, or is not just the stiffest."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from notes_hpc.arrays import Floats
from notes_hpc.numerics.resampling import resampled
from notes_hpc.problems.elasticity.goals import StructureWithGoals
from notes_hpc.problems.elasticity.search.continuation import (
    FULL_STEPS,
    descend_in_grey,
    steepen,
)
from notes_hpc.problems.elasticity.search.finishing import crisp_designs, finish
from notes_hpc.problems.elasticity.search.refiner import StructureRefiner
from notes_hpc.problems.elasticity.search.starts import perturbed_logits, random_logits, smooth_noise
from notes_hpc.problems.elasticity.search.topopt import Start
from notes_hpc.problems.optimisers import Found, Options, Solves

_STEPS_SHARE = 0.6  # the most that the steepening takes of the gradients that are left
_NOISE, _NOISE_SIDES = (0.02, 0.15), 0.06
# The progress at which a descent takes up a rough layout, a grey optimum and a crisp design.
_FORMED, _CONVERGED, _FINISHED = 0.4, 0.6, 1.0
# Erosion rounds a corner that is sharp in the part, so there is less of it where stress counts.
_EROSION, _STRESS_EROSION = 0.12, 0.06
_ROUNDS_TO_A_BLURRED_START = 3
_GREY_SOFTNESS = 1.12  # about the most by which grey edges raise a compliance
_CRISP_SHARE, _LEAST_CRISP_SOLVES = 0.35, 80  # of the budget, after the search among grey layouts


class GoalRefiner(StructureRefiner):
    """Refines by MMA. A start is its progress and erosion, then its fractions. An end is a flat design."""

    def __init__(self, problem: StructureWithGoals) -> None:
        self._problem: StructureWithGoals = problem

    def fresh_start(self, solves: Solves, random: np.random.Generator, number: int) -> Floats:
        """Start from nearly even material, or first from the user's design."""
        problem = self._problem
        if not number and (own := problem.start_densities()) is not None:
            return self.packed(gaussian_filter(own, 1.0), _FORMED)
        noise = random.uniform(*_NOISE) * smooth_noise(random, problem.shape, _NOISE_SIDES)
        return self.packed((problem.volume * (1 + noise)).clip(0, 1))

    def start(self, logits: Floats) -> Floats:
        return self.packed(0.9 * self._problem.fractions(logits) + 0.1 * self._problem.volume)

    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        if self._problem.is_crisp and random.random() < 0.5:
            return self.packed(parent, _FINISHED)
        parent, *others = (one.reshape(self._problem.shape) for one in (parent, *partners))
        return self.packed(expit(perturbed_logits(random, parent, others)), _FORMED)

    def finer_start(self, solves: Solves, best: Floats) -> Floats | None:
        return None

    def packed(self, fractions: Floats, progress: float = 0.0) -> Floats:
        """Make a start, as an array of one row."""
        erosion = _STRESS_EROSION if self._problem.has_stress else _EROSION
        return np.append((progress, erosion if progress < _CONVERGED else 0), fractions)[None]

    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        problem, (progress, erosion) = self._problem, start[0, :2].tolist()
        designs = start[:, 2:].reshape(1, *problem.shape)
        if not problem.is_crisp:
            found = descend_in_grey(problem, solves, designs[0], rival)
            return found._replace(vector=found.vector.ravel())
        if "steps" not in solves.state:
            affordable = _STEPS_SHARE * (solves.remaining // solves.gradient_solves)
            solves.mark(solves.state | {"steps": np.array(int(min(affordable, FULL_STEPS * (1 - progress))))})
        if "design" not in solves.state and progress < _FINISHED:
            field = steepen(problem, solves, designs[0], int(solves.state["steps"]), progress, erosion)
            fields = [field, problem.filtered(designs[0])] if progress == _CONVERGED else [field]
            designs = np.concatenate([crisp_designs(problem, solves, one) for one in fields])
        found = finish(problem, solves, designs, rival, FULL_STEPS * solves.gradient_solves)
        return found._replace(vector=found.vector.ravel())


class CrispStiffnessRefiner(StructureRefiner):
    """Seeks the stiffest layout among grey designs, where a round is several times cheaper, and then a part.

    The starts of that second stage are the ones with two axes, and its ends the ones with one.
    """

    def __init__(self, problem: StructureWithGoals) -> None:
        super().__init__(problem.grey_twin)
        self._goals, self._crisp = problem, GoalRefiner(problem)

    def fresh_start(self, solves: Solves, random: np.random.Generator, number: int) -> Floats:
        if self._must_stop(solves):
            return self._crisp.fresh_start(solves, random, number)
        if number % _ROUNDS_TO_A_BLURRED_START == 0:
            return super().fresh_start(solves, random, number)
        # The blur of a usual start leaves few members, which suits a grey design more than a crisp one.
        return Start(random_logits(random, self._grids[self._halvings(solves)].shape)).as_vector()

    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        breed = self._crisp.offspring if parent.ndim == 1 else super().offspring
        return breed(random, parent, partners)

    def finer_start(self, solves: Solves, best: Floats) -> Floats | None:
        if best.ndim == 1:
            return None
        if not self._must_stop(solves):
            return super().finer_start(solves, best)
        progress = _CONVERGED if best.shape == self._problem.shape else _FORMED
        fractions = resampled(best[None], self._problem.shape)[0]
        return self._crisp.packed(fractions, progress)

    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        if "is_grey" not in solves.state:
            solves.mark(solves.state | {"is_grey": np.array(not self._must_stop(solves))})
        if solves.state["is_grey"]:
            return self._descend_in_grey(solves, start, rival)
        if start.ndim == 1:  # from a decoder
            start = self._crisp.start(Start.from_vector(start, self._problem.shape).logits)
        return self._crisp.descend(solves, start, rival)

    def _descend_in_grey(self, solves: Solves, start: Floats, rival: float) -> Found:
        """Find a grey optimum. On the finest grid, its loss is that of the crisp design that it gives."""
        if self._halvings(solves):
            return super().descend(solves, start, rival)
        fractions = super().descend(solves, start, rival * _GREY_SOFTNESS).vector
        designs = crisp_designs(self._goals, solves, self._problem.filtered(fractions))
        return Found(fractions, float(np.fmin.reduce(solves.losses(designs.reshape(2, -1), "cells")[1])))

    def _must_stop(self, solves: Solves) -> bool:
        return solves.remaining <= max(_CRISP_SHARE * solves.budget, _LEAST_CRISP_SOLVES)


def refiner_of(problem: StructureWithGoals) -> StructureRefiner:
    """Choose the refiner that suits a problem's objective and limits."""
    if problem.minimise != "compliance" or problem.limits:
        return GoalRefiner(problem)
    return CrispStiffnessRefiner(problem) if problem.is_crisp else StructureRefiner(problem)


def descend(
    problem: StructureWithGoals, solves: Solves, options: Options, random: np.random.Generator
) -> None:
    """Make one start of `topopt`, and score the design where it ends."""
    refiner, number = GoalRefiner(problem), int(solves.state.get("start", 0))
    start = refiner.fresh_start(solves, random, number)
    if options.uniform_start and problem.start_densities() is None:
        start = refiner.packed(np.full(problem.shape, problem.volume))
    refiner.descend(solves, start, math.inf)
