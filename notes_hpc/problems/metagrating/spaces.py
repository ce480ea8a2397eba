"""Gratings as vectors with gradients: the fills of their cells, or the widths of their ridges and gaps."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.problems.metagrating.geometry import design_of
from notes_hpc.problems.optimisers import Space

if TYPE_CHECKING:
    from notes_hpc.problems.metagrating.problem import Metagrating

type SeriesSolve = Callable[[Complexes], tuple[float, Complexes]]


def spaces(problem: "Metagrating") -> dict[str, Space]:
    from notes_hpc.problems.metagrating import modal

    def by_fills(fills: Floats) -> tuple[float, Floats]:
        efficiencies, gradients = problem.evaluate_with_gradient(fills[None])
        return efficiencies[0], gradients[0]

    by_series = partial(modal.efficiency_and_gradient, problem.stack)
    return {
        "fills": Space(lambda fills: problem.project(fills - 0.5), by_fills),
        "widths": Space(
            lambda widths: np.array([design_of(one, problem.cells) for one in widths]),
            partial(efficiency_by_widths, by_series, orders=problem.orders),
        ),
    }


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
