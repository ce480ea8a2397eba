"""One descent of a grating: L-BFGS on its widths, rounding to cells, and flips of the cells beside edges."""

import math

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.geometry import design_of
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.metagrating.resolution import stretch_of
from notes_hpc.problems.metagrating.search import ridges
from notes_hpc.problems.optimisers import GRADIENT_SOLVES, Found, Solves, lbfgs, loss_in
from notes_hpc.problems.refining import LossWindow

_FIRST_STEP_PERIODS = 0.007  # of a short period
_FIRST_STEP_WAVELENGTHS, _LONGEST_ANGLE_STEP = 0.02, 0.3  # of a designed thickness, and of its angle
_ANGLE_OFFSET = 1e4  # keeps a scaled angle clear of the bound that the widths need
_MAX_STEPS, _WINDOW_STEPS = 60, 6
_FLIPS, _FLIPS_WITH_KINKS = 10, 30  # at a kink, rounding to cells loses in proportion and not as a square
_TOLERANCES = {"widths, soft": 1e-3, "widths": 2e-5}
_SOLVES_TO_ROUND = 6 * GRADIENT_SOLVES
_SHIFTS_CELLS = np.linspace(0, 1, 16, endpoint=False)


def widths_and_angles(problem: GratingPhysics, vector: Floats) -> tuple[Floats, Floats]:
    """Part a vector into its widths and the angle of a designed thickness, which may be empty."""
    count = len(vector) - len(problem.scalars)
    return vector[:count], vector[count:]


def descend(problem: GratingPhysics, solves: Solves, start: Floats, rival: float) -> Found:
    """Descend from widths while the loss might beat `rival`, and score the result if it is the best yet."""
    found = Found(start, math.inf)
    for space in _TOLERANCES if problem.objective.scoring.has_kinks else ["widths"]:
        descended = _descend_in(space, problem, solves, found.vector, rival)
        found = descended if math.isfinite(descended.loss) else found
        if found.loss > rival:  # a softened worst case flatters a design, so it will not catch up
            break
    if found.loss >= solves.least_loss:  # rounding to cells, which only loses, would be in vain
        return found
    widths, angles = widths_and_angles(problem, found.vector)
    overstated = polish_and_score(problem, solves, _rounded(widths, problem.cells), angles)
    return Found(found.vector, found.loss + overstated)


def _descend_in(space: str, problem: GratingPhysics, solves: Solves, start: Floats, rival: float) -> Found:
    widths, angles = widths_and_angles(problem, start)
    bounded, count = ridges.Shares(len(widths), np.divide(problem.min_cells, problem.cells)), len(widths)
    low_nm, high_nm = problem.thickness_range_nm
    angle_step = 1 / max(
        (high_nm - low_nm) / (2 * _FIRST_STEP_WAVELENGTHS * problem.wavelength_nm), 1 / _LONGEST_ANGLE_STEP
    )
    by_widths, window = loss_in(space, solves), LossWindow.of(_WINDOW_STEPS)

    def unscaled(scaled: Floats) -> Floats:
        return np.concatenate([bounded.widths(scaled[:count]), angle_step * (scaled[count:] - _ANGLE_OFFSET)])

    def loss(scaled: Floats) -> tuple[float, Floats]:
        nonlocal window
        must_round = solves.remaining < _SOLVES_TO_ROUND and math.isfinite(window.least)
        if must_round or window.is_hopeless(rival):
            return math.nan, scaled
        value, gradient = by_widths(unscaled(scaled))
        window = window.after(value)
        return value, np.concatenate(
            [bounded.gradient(scaled[:count], gradient[:count]), gradient[count:] * angle_step]
        )

    lengthening = math.sqrt(stretch_of(problem.stack))
    step = _FIRST_STEP_PERIODS / lengthening
    scaled = np.concatenate([bounded.of(widths, step), _ANGLE_OFFSET + angles / angle_step])
    steps, bounds = int(_MAX_STEPS * lengthening), (ridges.LEAST_SHARE, math.inf)
    scaled = lbfgs(loss, scaled, steps=steps, tolerance=_TOLERANCES[space], bounds=bounds).vector
    return Found(unscaled(scaled), window.least)


def _rounded(widths: Floats, cells: int) -> Floats:
    """The design at the shift along the period that moves the edges least against one another."""
    shifted = cells * widths.cumsum() + _SHIFTS_CELLS[:, None]
    edges = shifted[np.argmin((shifted.round() - shifted).var(axis=1))].round()
    return design_of(np.diff(edges, prepend=edges[-1] - cells) / cells, cells)


def polish_and_score(problem: GratingPhysics, solves: Solves, design: Floats, angles: Floats) -> float:
    """Flip edge cells while that gains, and score the design.

    Gives how much the search's truncation overstated its objective, which is 0 unless it was confirmed.
    """
    by_fills = loss_in("fills", solves)

    def objective(fills: Floats) -> tuple[float, Floats]:
        loss, gradient = by_fills(np.concatenate([fills, angles]))
        return -loss, -gradient[: len(fills)]

    flips = _FLIPS_WITH_KINKS if problem.objective.scoring.has_kinks else _FLIPS
    design, claimed = ridges.polish_edges(objective, design, min_cells=problem.min_cells, solves=flips)
    losses = solves.losses(np.concatenate([design, angles])[None], "fills")[1]
    if problem.orders != "auto" or not len(losses) or np.isnan(claimed):
        return 0.0
    return math.inf if np.isnan(losses[0]) else max(0.0, claimed + float(losses[0]))
