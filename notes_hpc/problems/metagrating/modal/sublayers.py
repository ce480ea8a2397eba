"""How finely doubling divides a slab into sublayers, and the rational function that stands for one."""

import cmath
import math
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.modal.basis import Basis
from notes_hpc.problems.optics.light import S

_MAX_DOUBLINGS = 8
_MAX_TERMS = 12
_PHASE_ERROR = 1e-13  # of the fastest propagating mode, across the whole slab
_DECAY = 18  # e-foldings across the slab, at least, of the steepest mode that any fill could have


class Sublayers(NamedTuple):
    """A slab as 2^doublings sublayers of depth t, with tanh(qt / 2) / q = sum(weights / (1 + shifts q^2))."""

    doublings: int
    weights: Floats
    shifts: Floats


@lru_cache(maxsize=256)
def sublayers_of(basis: Basis, depth: float, least_doublings: int) -> Sublayers | None:
    """Return the cheapest division that is exact to rounding, whatever the fill.

    There is none for a very thick slab, or for a metal with an electric field across its walls.
    """
    ridge, gap = cmath.sqrt(basis.ridge), cmath.sqrt(basis.gap)
    # Bounds on |q| depth for any fill in [0, 1]. Absorption turns q by at most the index's own phase.
    index = abs(ridge)
    fastest = max(index, 1) * depth
    steepest = math.hypot(max(-basis.kx[0], basis.kx[-1]), basis.ky) * depth
    if min(basis.ridge.real, basis.gap.real) > 0:
        steepest *= max(index, 1 / index) / math.cos(max(cmath.phase(ridge), cmath.phase(gap)))
    elif basis.polarisation == S and not basis.is_conical:
        steepest = 2 * math.hypot(steepest, fastest)
    else:
        return None

    for doublings, terms, error_constant in _choices_by_cost(len(basis.kx), least_doublings):
        # The function amounts to the diagonal Pade approximant of exp(-qt), which has each mode's exact
        # impedance. It errs only in the phase of a fast mode and in how little a steep one decays.
        count, degree = 2**doublings, 2 * terms
        if (
            fastest / count < 2.8  # clear of the sublayer's first pole, at pi
            and 2 * degree * (degree + 1) * count**2 > _DECAY * steepest
            and count * error_constant * (fastest / count) ** (2 * degree + 1) < _PHASE_ERROR
        ):
            (weights, roots), half_depth = _partial_fractions(terms), depth / (2 * count)
            return Sublayers(doublings, weights * half_depth, (roots * half_depth) ** 2)
    return None


@lru_cache(maxsize=64)
def _choices_by_cost(size: int, least_doublings: int) -> list[tuple[int, int, float]]:
    """A term costs one inverse. A doubling costs two, and doubles the fields to recover."""
    choices = product(range(least_doublings, _MAX_DOUBLINGS + 1), range(1, _MAX_TERMS + 1))
    by_cost = sorted(choices, key=lambda choice: 2 * choice[0] + choice[1] + 2 ** choice[0] * 20 / size)
    return [
        (n, terms, 1 / (math.comb(4 * terms, 2 * terms) * math.factorial(4 * terms + 1)))
        for n, terms in by_cost
    ]


@cache
def _partial_fractions(terms: int) -> tuple[Floats, Floats]:
    """Expand Lambert's tanh(x) / x = 1 / (1 + x^2 / (3 + x^2 / (5 + ...))) through its Jacobi matrix."""
    roots, vectors = np.linalg.eigh(np.diag((4 * np.arange(1, 2 * terms) ** 2 - 1) ** -0.5, -1))
    return 2 * vectors[0, terms:] ** 2, roots[terms:]
