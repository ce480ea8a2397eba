"""The variants of `topopt` for a grating: on its ridge widths, or on grey cells that are driven to 0 or 1."""

import math
from functools import partial

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.geometry import blurred
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.metagrating.resolution import stretch_of
from notes_hpc.problems.metagrating.search.descent import descend, polish_and_score
from notes_hpc.problems.metagrating.search.starts import random_start
from notes_hpc.problems.optimisers import GRADIENT_SOLVES, SOLVES_TO_DESCEND, Options, Solves, lbfgs, loss_in
from notes_hpc.problems.scalars import random_angles

_BLUR_PERIODS, _START_BLUR_PERIODS = 0.01, 0.02  # of a short period
_START_SPREAD = 0.3
_STEEPNESSES = (2, 8, 32)
_STEPS_PER_STEEPNESS = 30


def descend_widths(
    problem: GratingPhysics, solves: Solves, options: Options, random: np.random.Generator
) -> None:
    """Run L-BFGS on the widths of a random number of ridges, and then flip whole cells beside their edges."""
    start = random_start(problem, random)
    if solves.remaining < SOLVES_TO_DESCEND:
        solves.losses(start[None], "widths")
    else:
        descend(problem, solves, start, math.inf)


def descend_cells(
    problem: GratingPhysics, solves: Solves, options: Options, random: np.random.Generator
) -> None:
    """Run adjoint topology optimisation: densities under a blur, and a projection that steepens in stages."""
    cells, by_fills = problem.cells, loss_in("fills", solves)
    blur, start_blur = (
        periods / stretch_of(problem.stack) for periods in (_BLUR_PERIODS, _START_BLUR_PERIODS)
    )

    def angles_of(vector: Floats) -> Floats:
        return math.pi * (vector[cells:] - 0.5)  # so that the densities' bounds serve a thickness too

    def loss(steepness: float, vector: Floats) -> tuple[float, Floats]:
        signs = np.tanh(steepness * (blurred(vector[:cells], blur) - 0.5))
        scale = 0.5 / np.tanh(steepness / 2)
        value, gradient = by_fills(np.append(np.clip(0.5 + scale * signs, 0, 1), angles_of(vector)))
        by_densities = blurred(gradient[:cells] * scale * steepness * (1 - signs**2), blur)
        return value, np.append(by_densities, math.pi * gradient[cells:])

    noise = blurred(random.standard_normal(cells), start_blur)
    densities = np.clip(0.5 + _START_SPREAD * (noise - noise.mean()) / noise.std(), 0, 1)
    vector = np.append(densities, 0.5 + random_angles(problem.scalars, random) / math.pi)
    # A short budget shortens every stage, so that the design still ends nearly binary.
    steps = min(_STEPS_PER_STEEPNESS, solves.remaining // (GRADIENT_SOLVES * (len(_STEEPNESSES) + 1)))
    for steepness in _STEEPNESSES:
        vector = lbfgs(partial(loss, steepness), vector, steps=steps, tolerance=1e-5, bounds=(0, 1)).vector
    design = problem.project([blurred(vector[:cells], blur) - 0.5])[0]
    polish_and_score(problem, solves, design, angles_of(vector))
