"""Raising a Fourier truncation until the efficiencies that it gives have stopped changing."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Complexes, Floats

TOLERANCE = 3e-3  # how far a figure that is called converged may be from its limit
GROWTH = 1.5  # from one truncation to the next
LEAST_TRUNCATIONS, _MOST_TRUNCATIONS = 3, 7
# Errors fall about as the truncation's square, so what remains is near the last change. The rest is margin.
_LAST_CHANGE = TOLERANCE / 3


class Converged(NamedTuple):
    """Amplitudes at the finest truncation that was solved. They are NaN if they were still changing."""

    amplitudes: Complexes
    truncation: int


def converge(
    solve: Callable[[int], Complexes],
    scores_of: Callable[[Complexes], Floats],
    first: int,
    limit: int,
    *,
    is_erratic: bool,
    is_slow: bool = False,
) -> Converged:
    """Solve at ever finer truncations, from `first` up to `limit`, until the scores of three in a row agree.

    With `is_erratic`, as for a metal under TM light, errors swing instead of shrinking steadily, so both
    changes must be as small as the last one has to be. With `is_slow`, as for a staircase that stands for a
    sloping wall, several times the last change is still to come, so that must be smaller.
    """
    last_allowed = _LAST_CHANGE / 2 if is_slow else _LAST_CHANGE
    earlier_allowed, last = _LAST_CHANGE if is_erratic else TOLERANCE, math.inf
    scores = [scores_of(amplitudes := solve(truncation := min(first, limit)))]
    while len(scores) < _MOST_TRUNCATIONS and (finer := math.ceil(GROWTH * truncation)) <= limit:
        scores.append(scores_of(amplitudes := solve(truncation := finer)))
        earlier, last = last, np.abs(scores[-1] - scores[-2]).max()
        if last <= last_allowed and earlier <= earlier_allowed:
            return Converged(amplitudes, truncation)
        if last > earlier_allowed and math.ceil(GROWTH * math.ceil(GROWTH * truncation)) > limit:
            break  # the one truncation that is left is the dearest, and could no longer show convergence
    return Converged(np.full_like(amplitudes, math.nan), truncation)
