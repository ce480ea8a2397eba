"""Local optimisers that move a grating's edges: L-BFGS on the widths, then whole cells at a time."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.geometry import runs

# It gives an efficiency and its gradient. The caller binds the condition, and can count the solves.
type Solve = Callable[[Floats], tuple[float, Floats]]  # of widths, or of cells

_FIRST_STEP = 0.02  # of the period: L-BFGS takes a step of unit length before it knows any curvature


def most_ridges(cells: int, min_cells: tuple[int, int]) -> int:
    """That leave their edges room to move."""
    return max(1, cells // (sum(min_cells) + 2))


def optimise_widths(
    solve: Solve, widths: Floats, *, min_width: ArrayLike, solves: int
) -> tuple[Floats, float]:
    """The local optimum from `widths`, with none under `min_width`, and its efficiency.

    `min_width` is one for all, or a ridge's and a gap's.
    The line search in progress may finish after `solves` are spent.
    """
    least: Floats = np.resize(np.asarray(min_width, float), len(widths))
    spare = 1 - len(widths) * least[:2].mean()

    def widths_of(shares: Floats) -> Floats:
        return np.asarray(least + spare * shares / shares.sum())

    def loss(shares: Floats) -> tuple[float, Floats]:
        efficiency, by_width = solve(widths_of(shares))
        if not np.isfinite(efficiency):
            return 0.0, np.zeros_like(shares)
        return -efficiency, (np.average(by_width, weights=shares) - by_width) * spare / shares.sum()

    shares = np.maximum(widths - least, 1e-9) / _FIRST_STEP
    options = {"maxfun": solves, "ftol": 1e-5, "maxcor": 20}
    found = minimize(
        loss, shares, jac=True, method="L-BFGS-B", bounds=[(1e-9, None)] * len(shares), options=options
    )
    return widths_of(found.x), -float(found.fun)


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
