"""Raising a Fourier truncation until the efficiencies that it gives have stopped changing."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats

TOLERANCE = 3e-3  # how far a figure that is called converged may be from its limit
GROWTH = 1.5  # from one truncation to the next
LEAST_TRUNCATIONS, _MOST_TRUNCATIONS = 3, 7
# Errors fall about as the truncation's square, so what remains is near the last change. The rest is margin.
_LAST_CHANGE = TOLERANCE / 3


class Converged(NamedTuple):
    """Efficiencies at the finest truncation that was solved. They are NaN if they were still changing."""

    efficiencies: Floats
    truncation: int


def converge(solve: Callable[[int], Floats], first: int, limit: int, *, is_erratic: bool) -> Converged:
    """Solve at ever finer truncations, from `first` up to `limit`, until three in a row agree.

    With `is_erratic`, as for a metal under TM light, errors swing instead of shrinking steadily, so both
    changes must be as small as the last one has to be.
    """
    solved = [solve(truncation := min(first, limit))]
    while len(solved) < _MOST_TRUNCATIONS and (finer := math.ceil(GROWTH * truncation)) <= limit:
        solved.append(solve(truncation := finer))
        if len(solved) >= LEAST_TRUNCATIONS:
            earlier, last = (np.abs(change).max() for change in np.diff(solved[-3:], axis=0))
            if last <= _LAST_CHANGE and earlier <= (_LAST_CHANGE if is_erratic else TOLERANCE):
                return Converged(solved[-1], truncation)
    return Converged(np.full_like(solved[-1], math.nan), truncation)
