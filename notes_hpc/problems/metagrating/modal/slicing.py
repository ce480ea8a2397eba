"""How finely to slice the layer, and the rational function that stands for one slice."""

import cmath
import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.modal.basis import basis_of
from notes_hpc.problems.metagrating.stack import Stack

_MAX_DOUBLINGS = 8
_MAX_TERMS = 12
_PHASE_ERROR = 1e-13  # of the fastest propagating mode, across the whole layer
_DECAY = 18  # e-foldings across the layer, at least, of the steepest mode that any fill could have


class Slicing(NamedTuple):
    """The layer is 2^doublings slices of depth t, and tanh(qt / 2) / q = sum(weights / (1 + shifts q^2))."""

    doublings: int
    weights: Floats
    shifts: Floats


@lru_cache(maxsize=256)
def slicing_of(stack: Stack) -> Slicing | None:
    """The cheapest slicing that is exact to rounding. None for a metal or a very thick layer."""
    basis = basis_of(stack)
    if basis.permittivity.real <= 0:
        return None
    # Bounds on |q| depth for any fill in [0, 1]. Absorption turns q by at most the index's own phase.
    index = abs(stack.index) / stack.cover_index
    fastest = max(index, 1) * basis.depth
    steepest = max(index, 1 / index) * basis.kx[-1] * basis.depth / math.cos(cmath.phase(stack.index))

    def is_exact(doublings: int, terms: int) -> bool:
        # The function amounts to the diagonal Pade approximant of exp(-qt), which has each mode's exact
        # impedance. It errs only in the phase of a fast mode and in how little a steep one decays.
        slices, degree = 2**doublings, 2 * terms
        constant = 1 / (math.comb(2 * degree, degree) * math.factorial(2 * degree + 1))
        return bool(
            fastest / slices < 2.8  # clear of the slice's first pole, at pi
            and slices * constant * (fastest / slices) ** (2 * degree + 1) < _PHASE_ERROR
            and 2 * degree * (degree + 1) * slices**2 > _DECAY * steepest
        )

    # A term costs one inverse. A doubling costs two, and doubles the fields to recover.
    choices = product(range(1, _MAX_DOUBLINGS + 1), range(1, _MAX_TERMS + 1))
    by_cost = sorted(
        choices, key=lambda choice: 2 * choice[0] + choice[1] + 2 ** choice[0] * 20 / len(basis.kx)
    )
    for doublings, terms in by_cost:
        if is_exact(doublings, terms):
            return Slicing(doublings, *_partial_fractions(terms, basis.depth / 2 ** (doublings + 1)))
    return None


def _partial_fractions(terms: int, half_depth: float) -> tuple[Floats, Floats]:
    """Expand Lambert's tanh(x) / x = 1 / (1 + x^2 / (3 + x^2 / (5 + ...))) through its Jacobi matrix."""
    roots, vectors = np.linalg.eigh(np.diag((4 * np.arange(1, 2 * terms) ** 2 - 1) ** -0.5, -1))
    return 2 * vectors[0, terms:] ** 2 * half_depth, (roots[terms:] * half_depth) ** 2
