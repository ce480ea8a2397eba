"""Local search for any problem with gradients: L-BFGS, or MMA under constraints, with smooth moves first."""

import math
from collections.abc import Sequence

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.base import Problem
from notes_hpc.problems.mma_descent import FadingBlur
from notes_hpc.problems.optimisers import Found, Solves, lbfgs, loss_in
from notes_hpc.problems.refining import Refiner
from notes_hpc.search.descent import descend_by_lbfgs, descend_by_mma

_SOFT_LOGIT = 2.5  # beyond it, a sigmoid passes too little gradient for an edge to move
_FRESH_LOGITS = (0.1, 0.2, 0.4, 0.8, 1.0)
_BLUR_SIDES = (0.005, 0.04)  # of the longest side
_STAGE_BLURS_CELLS = (2.0, 1.0, 0.0)
_LEAST_STAGE_STEPS, _MOST_STAGE_STEPS = 10, 20
_TOLERANCE, _LEADING_TOLERANCE = 1e-5, 1e-7
_MMA_TOLERANCE, _MOST_FADING_STEPS = 1e-4, 30
_SAME_SHARE = 0.005  # of the cells


class PixelRefiner(Refiner):
    """Refines logits of a problem's own shape, knowing nothing of its physics."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._shape = problem, problem.shape

    def fresh_start(self, solves: Solves, random: np.random.Generator, number: int) -> Floats:
        """Start from nearly even material, and in later rounds from ever stronger noise."""
        return _FRESH_LOGITS[number % len(_FRESH_LOGITS)] * self._noise(random, self._blur_cells(random))

    def start(self, logits: Floats) -> Floats:
        return np.clip(logits, -_SOFT_LOGIT, _SOFT_LOGIT)

    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        blur_cells = self._blur_cells(random)
        return _blurred(self.start(parent), blur_cells) + random.random() * self._noise(random, blur_cells)

    def same(self, one: Floats, other: Floats) -> bool:
        return bool(abs(np.tanh(one / 2) - np.tanh(other / 2)).mean() / 2 < _SAME_SHARE)

    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        """Move the logits by ever less blurred steps, softening them between stages, and then converge.

        L-BFGS on sharp steps alone saturates the sigmoid before the large features have found their places.
        """
        affordable = solves.budget // solves.gradient_solves
        if self._problem.constraint_names:
            return self._descend_within_limits(solves, start, rival, min(affordable // 3, _MOST_FADING_STEPS))
        blurs_cells = _STAGE_BLURS_CELLS[-max(affordable // _LEAST_STAGE_STEPS, 1) :]
        steps = min(_MOST_STAGE_STEPS, affordable // len(blurs_cells))
        logits = solves.state.get("logits", start)
        for stage in range(int(solves.state.get("stage", 0)), len(blurs_cells)):
            logits = _descend_smoothly(solves, self.start(logits), blurs_cells[stage], steps)
            progress = {"logits": logits, "stage": np.array(stage + 1)}
            solves.mark(solves.state | progress | {"leads": np.array(solves.least_loss < rival)})
        tolerance = _LEADING_TOLERANCE if solves.state["leads"] else _TOLERANCE
        found = descend_by_lbfgs(solves, "pixels", logits.ravel(), tolerance)
        return Found(found.vector.reshape(start.shape), found.loss)

    def _descend_within_limits(self, solves: Solves, start: Floats, rival: float, blur_steps: int) -> Found:
        def blurred(values: Floats, strength: float) -> Floats:
            return _blurred(values.reshape(self._shape), strength * _STAGE_BLURS_CELLS[0]).ravel()

        options = {"tolerance": _MMA_TOLERANCE, "rival": rival, "blur": FadingBlur(blurred, blur_steps)}
        found = descend_by_mma(self._problem, solves, "pixels", start.ravel(), **options)
        return found._replace(vector=found.vector.reshape(self._shape))

    def _blur_cells(self, random: np.random.Generator) -> float:
        return random.uniform(*_BLUR_SIDES) * max(self._shape)

    def _noise(self, random: np.random.Generator, blur_cells: float) -> Floats:
        noise = _blurred(random.standard_normal(self._shape), blur_cells)
        return noise / float(np.sqrt(np.mean(noise**2)))


def _descend_smoothly(solves: Solves, logits: Floats, blur_cells: float, steps: int) -> Floats:
    """Run L-BFGS on a move that is blurred before it is added to `logits`."""
    by_pixels = loss_in("pixels", solves)

    scale = math.sqrt(logits.size)  # so that the first step, of length 1, is one logit in a typical cell

    def moved(move: Floats) -> Floats:
        return logits + scale * _blurred(move.reshape(logits.shape), blur_cells)

    def loss(move: Floats) -> tuple[float, Floats]:
        value, gradient = by_pixels(moved(move).ravel())
        return value, scale * _blurred(gradient.reshape(logits.shape), blur_cells).ravel()

    return moved(lbfgs(loss, np.zeros(logits.size), steps=steps, tolerance=_TOLERANCE).vector)


def _blurred(values: Floats, sigma_cells: float) -> Floats:
    from scipy.ndimage import gaussian_filter

    return np.asarray(gaussian_filter(values, sigma_cells))
