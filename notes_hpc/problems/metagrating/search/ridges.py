"""Local optimisers that move a grating's edges: L-BFGS on the widths, then whole cells at a time."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.geometry import runs

# It gives an efficiency and its gradient. The caller binds the condition, and can count the solves.
type Solve = Callable[[Floats], tuple[float, Floats]]  # of widths, or of cells

LEAST_SHARE = 1e-9
_FIRST_STEP = 0.02  # of the period


class Shares:
    """Widths as shares of what their minima leave of the period, so that any positive vector is allowed."""

    def __init__(self, count: int, min_width: ArrayLike) -> None:
        """`min_width` is one for all, or a ridge's and a gap's."""
        self._least: Floats = np.resize(np.asarray(min_width, float), count)
        self._spare = 1 - count * float(self._least[:2].mean())

    def of(self, widths: Floats, first_step: float) -> Floats:
        """Give the shares of these widths, scaled so that a unit step moves them by about `first_step`."""
        return np.maximum(widths - self._least, LEAST_SHARE) / first_step

    def widths(self, shares: Floats) -> Floats:
        """Give the widths that these shares stand for, as fractions of the period."""
        return self._least + self._spare * shares / float(shares.sum())

    def gradient(self, shares: Floats, by_width: Floats) -> Floats:
        """Carry a gradient by the widths back to the shares."""
        mean = float((by_width * shares).sum() / shares.sum())
        return (by_width - mean) * self._spare / float(shares.sum())


def most_ridges(cells: int, min_cells: tuple[int, int]) -> int:
    """Give the most ridges that fit in the period and leave their edges room to move."""
    return max(1, cells // (sum(min_cells) + 2))


def optimise_widths(
    solve: Solve, widths: Floats, *, min_width: ArrayLike, solves: int
) -> tuple[Floats, float]:
    """Give the local optimum from `widths`, with none under `min_width`, and its efficiency.

    The line search in progress may finish after `solves` are spent.
    """
    bounded = Shares(len(widths), min_width)

    def loss(shares: Floats) -> tuple[float, Floats]:
        efficiency, by_width = solve(bounded.widths(shares))
        if not np.isfinite(efficiency):
            return 0.0, np.zeros_like(shares)
        return -efficiency, -bounded.gradient(shares, by_width)

    options = {"maxfun": solves, "ftol": 1e-5, "maxcor": 20}
    bounds = [(LEAST_SHARE, None)] * len(widths)
    found = minimize(
        loss, bounded.of(widths, _FIRST_STEP), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return bounded.widths(found.x), -float(found.fun)


def mutant(
    random: np.random.Generator, widths: Floats, *, counts: tuple[int, int], shake: float, closing: float
) -> Floats:
    """Shake the widths, then close a narrow feature or slit a wide one, within `counts` of ridges."""
    features = list(widths * random.lognormal(0, shake, len(widths)))
    ridges = len(features) // 2
    if ridges > counts[0] and (ridges >= counts[1] or random.random() < closing):
        place = 1 + random.choice(len(features) - 2, p=(odds := 1 / widths[1:-1]) / odds.sum())
        features[place - 1 : place + 2] = [sum(features[place - 1 : place + 2])]
    elif ridges < counts[1]:
        place = random.choice(len(features), p=widths)
        features[place : place + 1] = features[place] * random.dirichlet([2, 1, 2])
    return np.array(features) / float(np.sum(features))


def polish_edges(
    solve: Solve, design: Floats, *, min_cells: int | tuple[int, int], solves: int
) -> tuple[Floats, float]:
    """Flip cells beside edges, most promising first, keeping each flip that raises the efficiency."""

    def promising(design: Floats, by_cell: Floats) -> list[int]:
        starts, lengths = runs(design)
        can_shrink = lengths > np.resize(min_cells, len(lengths))
        ends = np.unique(np.stack([starts, starts + lengths - 1])[:, can_shrink] % len(design))
        gains = by_cell[ends] * (1 - 2 * design[ends])
        return [int(ends[place]) for place in np.argsort(gains, kind="stable") if gains[place] > 0]

    efficiency, by_cell = solve(design)
    untried = promising(design, by_cell)
    for _ in range(solves - 1):
        if not untried:
            break
        trial, cell = design.copy(), untried.pop()
        trial[cell] = 1 - trial[cell]
        trial_efficiency, by_cell = solve(trial)
        if trial_efficiency > efficiency:
            design, efficiency, untried = trial, trial_efficiency, promising(trial, by_cell)
    return design, efficiency
