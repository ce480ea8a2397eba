"""A grating's cells or widths as the solver's series, with every edge moved out of its ridge by a bias.

A bias is a fraction of the period, and may be far finer than a cell. What it closes is gone.
"""

import math
from collections.abc import Callable

import numpy as np

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.numerics.compiling import compiled
from notes_hpc.problems.metagrating.modal import cell_gradient, cell_series

type Pullback = Callable[[Complexes], Floats]  # carries a gradient by the series back to the vector
type Pattern = Callable[[Floats, int, float], tuple[Complexes, Pullback]]  # of a vector, orders and a bias


def of_widths(widths: Floats, orders: int, bias: float) -> tuple[Complexes, Pullback]:
    """Give the series of ridges and gaps with these widths, from a ridge that starts at x = 0."""
    rates = -2j * np.pi * np.arange(2 * orders + 1)
    ends, fill = widths.cumsum(), widths[::2].sum()
    if bias:
        growth = np.resize([2 * bias, -2 * bias], len(widths))
        ends += growth / 2
        overshoot = np.minimum(widths + growth, 0)
        fill += len(widths) * bias - overshoot[::2].sum() + overshoot[1::2].sum()
    # The fill's derivative by each edge: a ridge ends at every even one, and the last wraps to 0.
    waves = np.exp(np.outer(ends, rates))
    waves[1::2] *= -1
    if bias:
        waves[(overshoot < 0) | (np.roll(overshoot, -1) < 0)] = 0
    series = waves.sum(axis=0)
    series[1:] /= rates[1:]
    series[0] = fill

    def by_widths(by_series: Complexes) -> Floats:
        by_end: Floats = (waves * by_series.conj()).real.sum(axis=1)
        by_end[-1] = 0  # the period is fixed
        return by_end[::-1].cumsum()[::-1]

    return series, by_widths


def shifted(pattern: Pattern, start: float) -> Pattern:
    """Give the pattern moved along x by `start` periods, which changes only its orders' phases."""

    def moved(vector: Floats, orders: int, bias: float) -> tuple[Complexes, Pullback]:
        series, pullback = pattern(vector, orders, bias)
        phases = np.exp(-2j * np.pi * start * np.arange(len(series)))
        return series * phases, lambda by_series: pullback(by_series * phases.conj())

    return moved


def of_cells(fills: Floats, orders: int, bias: float) -> tuple[Complexes, Pullback]:
    """Give the series of equal cells. Under a bias, a point takes the most or the least fill in reach."""
    cells = len(fills)
    if not bias:
        return cell_series(fills, orders), lambda by_series: cell_gradient(by_series, cells)
    growing, reach = fills.copy() if bias > 0 else 1 - fills, abs(bias) * cells
    # As a window of twice the reach slides through one cell, it first touches one cell more than later.
    part, whole = math.modf(2 * reach)
    strips = {int(whole) + 2: (-reach, part), int(whole) + 1: (part - reach, 1 - part)}
    wide, narrow = (cell_series(_maxima(growing, count), orders, strip) for count, strip in strips.items())
    series = wide + narrow

    def by_fills(by_series: Complexes) -> Floats:
        gradient = np.zeros(cells)
        for count, strip in strips.items():
            _add_shares(
                gradient, growing, count, np.ascontiguousarray(cell_gradient(by_series, cells, strip))
            )
        return gradient

    return series if bias > 0 else (np.arange(len(series)) == 0) - series, by_fills


@compiled
def _maxima(fills: Floats, count: int) -> Floats:
    """Over the `count` cells that end at each one."""
    maxima = fills.copy()
    for cell in range(len(fills)):
        for back in range(1, count):
            maxima[cell] = max(maxima[cell], fills[cell - back])
    return maxima


@compiled
def _add_shares(gradient: Floats, fills: Floats, count: int, by_maxima: Floats) -> None:
    """Carry a gradient back through `_maxima`. A cell at 0 or 1 gets its slope in the way it can move."""
    for cell, maximum in enumerate(_maxima(fills, count)):
        ties = 0
        for back in range(count):
            ties += fills[cell - back] == maximum
        share = 1.0 if maximum == 0 else 0.0 if maximum == 1 and ties > 1 else 1 / ties
        for back in range(count):
            if fills[cell - back] == maximum:
                gradient[cell - back] += share * by_maxima[cell]
