"""The coarse grids on which a solid is drafted, and the part of the budget that each of them gets."""

import math

from notes_hpc.errors import InputError
from notes_hpc.problems.base import Cost
from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.optimisers import Solves

_LEAST_ELEMENTS = 4096  # fewer cannot show a layout of members
_LEAST_FILTER_RADIUS_ELEMENTS = 1.2  # a narrower filter lets checkerboards form
_FINISHING_SHARE, _LEAST_FINISHING_SOLVES = 0.2, 40  # of the budget, for all but the coarsest grid


def draft_of(problem: Elasticity, halvings: int) -> Elasticity:
    """Give the problem on a grid that is halved so many times, with the same filter where that fits."""
    if not halvings:
        return problem
    shape = tuple(max(round(count / 2**halvings), 1) for count in problem.shape)
    radius = problem.filter_radius_elements * shape[-2] / problem.height
    radius = max(radius, min(problem.filter_radius_elements, _LEAST_FILTER_RADIUS_ELEMENTS))
    return problem.with_shape(shape).with_settings(filter_radius=radius, filter_unit="elements")


def draft_count(problem: Elasticity) -> int:
    """Count the halvings that still resolve a solid's supports, loads and regions. A plane has none."""
    if problem.start_densities() is not None:  # a coarse grid would lose its detail
        return 0
    halvings = 0
    while problem.is_solid and math.prod(problem.shape) >= _LEAST_ELEMENTS * 8 ** (halvings + 1):
        try:
            draft_of(problem, halvings + 1)
        except InputError:
            break
        halvings += 1
    return halvings


def halvings_now(drafts: int, solves: Solves) -> int:
    """Choose the grid for the solves that remain. All finer grids share the end of the budget equally."""
    return min(int(solves.remaining * drafts / _finishing(drafts, solves.budget)), drafts) if drafts else 0


def mean_cost(problem: Elasticity, budget: int) -> Cost:
    """Forecast the mean solve of a budget that is spent as `halvings_now` chooses."""
    if not (drafts := draft_count(problem)):
        return problem.cost()
    share = _finishing(drafts, budget) / drafts / budget
    shares = [min(max(1 - halvings * share, 0), share) for halvings in range(drafts)]
    seconds = sum(
        part * draft_of(problem, halvings).cost().seconds
        for halvings, part in enumerate([*shares, 1 - sum(shares)])
    )
    return problem.cost()._replace(seconds=seconds)


def _finishing(drafts: int, budget: int) -> float:
    return max(_FINISHING_SHARE * budget, _LEAST_FINISHING_SOLVES * drafts)
