"""Local optimisers that move a grating's edges: L-BFGS on the widths, then whole cells at a time."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.problems.metagrating.geometry import runs

# Each gives an efficiency and its gradient. The caller binds the condition, and can count the solves.
type SeriesSolve = Callable[[Complexes], tuple[float, Complexes]]
type Solve = Callable[[Floats], tuple[float, Floats]]  # of widths, or of cells

_FIRST_STEP = 0.02  # of the period: L-BFGS takes a step of unit length before it knows any curvature


def efficiency_by_widths(solve: SeriesSolve, widths: Floats, orders: int) -> tuple[float, Floats]:
    """The efficiency, from the exact series of the edges, and its derivative by each width."""
    rates = -2j * np.pi * np.arange(2 * orders + 1)
    ends = widths.cumsum()
    # The fill's derivative by each edge: a ridge ends at every even one, and the last wraps to 0.
    waves = np.exp(np.outer(ends, rates))
    waves[1::2] *= -1
    series = waves.sum(axis=0)
    series[1:] /= rates[1:]
    series[0] = widths[::2].sum()
    efficiency, by_series = solve(series)
    by_end = (waves * by_series.conj()).real.sum(axis=1)
    by_end[-1] = 0  # the period is fixed
    return efficiency, by_end[::-1].cumsum()[::-1]


def optimise_widths(solve: Solve, widths: Floats, *, min_width: float, solves: int) -> tuple[Floats, float]:
    """The local optimum from `widths`, with none under `min_width`, and its efficiency.

    The line search in progress may finish after `solves` are spent.
    """
    spare = 1 - len(widths) * min_width

    def widths_of(shares: Floats) -> Floats:
        return min_width + spare * shares / shares.sum()

    def loss(shares: Floats) -> tuple[float, Floats]:
        efficiency, by_width = solve(widths_of(shares))
        if not np.isfinite(efficiency):
            return 0.0, np.zeros_like(shares)
        return -efficiency, (np.average(by_width, weights=shares) - by_width) * spare / shares.sum()

    shares = np.maximum(widths - min_width, 1e-9) / _FIRST_STEP
    options = {"maxfun": solves, "ftol": 1e-5, "maxcor": 20}
    found = minimize(
        loss, shares, jac=True, method="L-BFGS-B", bounds=[(1e-9, None)] * len(shares), options=options
    )
    return widths_of(found.x), -float(found.fun)


def polish_edges(solve: Solve, design: Floats, *, min_cells: int, solves: int) -> tuple[Floats, float]:
    """Flip cells beside edges, most promising first, keeping each flip that raises the efficiency."""

    def promising(design: Floats, by_cell: Floats) -> list[int]:
        starts, lengths = runs(design)
        ends = np.unique(np.stack([starts, starts + lengths - 1])[:, lengths > min_cells] % len(design))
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
