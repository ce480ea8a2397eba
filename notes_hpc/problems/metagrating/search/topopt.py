"""Gradient methods on a grating: on its ridge widths, or on grey cells that are driven to 0 or 1."""

from functools import partial

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.geometry import blurred, design_of
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.metagrating.resolution import stretch_of
from notes_hpc.problems.metagrating.search import ridges
from notes_hpc.problems.metagrating.search.starts import random_widths
from notes_hpc.problems.optimisers import GRADIENT_SOLVES, Loss, Options, Solves, lbfgs, loss_in

_WIDTH_STEPS, _POLISH_STEPS = 50, 10
_FIRST_STEP_PERIODS = 0.02

_BLUR_PERIODS = 0.01
_START_BLUR_PERIODS = 0.02
_START_SPREAD = 0.3
_STEEPNESSES = (2, 8, 32)
_STEPS_PER_STEEPNESS = 30


def _efficiency(loss: Loss) -> ridges.Solve:
    def efficiency(vector: Floats) -> tuple[float, Floats]:
        value, gradient = loss(vector)
        return -value, -gradient

    return efficiency


def polish_and_score(problem: GratingPhysics, solves: Solves, design: Floats) -> float:
    """Flip edge cells while that gains, and score the design.

    Gives the efficiency that the search's truncation overstated: 0 unless the design was confirmed.
    """
    by_fills = _efficiency(loss_in("fills", solves))
    design, claimed = ridges.polish_edges(by_fills, design, min_cells=problem.min_cells, solves=_POLISH_STEPS)
    losses = solves.losses(design[None], "fills")[1]
    if problem.orders != "auto" or not len(losses) or np.isnan(claimed):
        return 0.0
    return max(0.0, claimed + float(np.nan_to_num(losses[0])))


def descend_widths(
    problem: GratingPhysics, solves: Solves, options: Options, random: np.random.Generator
) -> None:
    """L-BFGS on the widths of a random number of ridges, then on whole cells beside their edges."""
    cells, min_cells = problem.cells, problem.min_cells
    start = random_widths(problem.stack, ridges.most_ridges(cells, min_cells), random)
    bounded, by_widths = ridges.Shares(len(start), np.divide(min_cells, cells)), loss_in("widths", solves)

    def loss(shares: Floats) -> tuple[float, Floats]:
        value, gradient = by_widths(bounded.widths(shares))
        return value, bounded.gradient(shares, gradient)

    shares, bounds = bounded.of(start, _FIRST_STEP_PERIODS), (ridges.LEAST_SHARE, np.inf)
    shares = lbfgs(loss, shares, steps=_WIDTH_STEPS, tolerance=1e-5, bounds=bounds).vector
    polish_and_score(problem, solves, design_of(bounded.widths(shares), cells))


def descend_cells(
    problem: GratingPhysics, solves: Solves, options: Options, random: np.random.Generator
) -> None:
    """Adjoint topology optimisation: densities under a blur, and a projection that steepens in stages."""
    cells, by_fills = problem.cells, loss_in("fills", solves)
    blur, start_blur = (
        periods / stretch_of(problem.stack) for periods in (_BLUR_PERIODS, _START_BLUR_PERIODS)
    )

    def loss(steepness: float, densities: Floats) -> tuple[float, Floats]:
        signs = np.tanh(steepness * (blurred(densities, blur) - 0.5))
        scale = 0.5 / np.tanh(steepness / 2)
        value, gradient = by_fills(np.clip(0.5 + scale * signs, 0, 1))
        return value, blurred(gradient * scale * steepness * (1 - signs**2), blur)

    noise = blurred(random.standard_normal(cells), start_blur)
    densities = np.clip(0.5 + _START_SPREAD * (noise - noise.mean()) / noise.std(), 0, 1)
    # A short budget shortens every stage, so that the design still ends nearly binary.
    steps = min(_STEPS_PER_STEEPNESS, solves.remaining // (GRADIENT_SOLVES * (len(_STEEPNESSES) + 1)))
    for steepness in _STEEPNESSES:
        stage = partial(loss, steepness)
        densities = lbfgs(stage, densities, steps=steps, tolerance=1e-5, bounds=(0, 1)).vector
    design = problem.project([blurred(densities, blur) - 0.5])[0]
    polish_and_score(problem, solves, design)
