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

_MOST_SUBLAYERS = 256
_MAX_TERMS = 12
_PHASE_ERROR = 1e-13  # of the fastest propagating mode, across the whole slab
_DYING_PHASE_ERROR = 1e-3  # of a mode that only just crosses it
_DECAY = 18  # e-foldings across the slab, at least, of the steepest mode that any fill could have


class Sublayers(NamedTuple):
    """A slab as 2^doublings sublayers of depth t, with tanh(qt / 2) / q = sum(weights / (1 + shifts q^2))."""

    doublings: int
    weights: Floats
    shifts: Floats


class _Spectrum(NamedTuple):
    """Bounds on q, whatever the fill in [0, 1]."""

    fastest: float  # |q| of a mode that may propagate
    steepest: float  # |q|^2 / Re q of any other
    most_sublayers: int  # beyond which the eigenmodes are cheaper
    waves_per_decay: float = 0.0  # |q| / Re q, if that is far over 1


def _spectrum(basis: Basis) -> _Spectrum | None:
    # Absorption turns q by at most the phase of an index.
    index, cosine = (
        abs(cmath.sqrt(basis.ridge)),
        math.cos(max(map(cmath.phase, (basis.ridge, basis.gap))) / 2),
    )
    fastest, transverse = max(index, 1), math.hypot(max(-basis.kx[0], basis.kx[-1]), basis.ky)
    if min(basis.ridge.real, basis.gap.real) > 0:
        return _Spectrum(fastest, transverse * max(index, 1 / index) / cosine, _MOST_SUBLAYERS)
    if basis.polarisation == S and not basis.is_conical:
        return _Spectrum(fastest, 2 * math.hypot(transverse, fastest), _MOST_SUBLAYERS)
    # Mixtures of a metal and a dielectric lie on a line, which only absorption keeps away from eps = 0.
    if not (area := abs((basis.ridge * basis.gap.conjugate()).imag)):
        return None
    clearance = area / abs(basis.ridge - basis.gap)
    fastest = max(fastest, index / math.sqrt(clearance))
    steepest = math.hypot(transverse * index / clearance, fastest) / cosine
    return _Spectrum(fastest, steepest, 2 * len(basis.kx), 1 / cosine)


@lru_cache(maxsize=256)
def sublayers_of(basis: Basis, depth: float, least_doublings: int) -> Sublayers | None:
    """Return the cheapest division that is exact to rounding, whatever the fill.

    There is none for a very thick slab, or for a metal of very low loss with E across its walls.
    """
    if (spectrum := _spectrum(basis)) is None:
        return None
    fastest, steepest = spectrum.fastest * depth, spectrum.steepest * depth
    last_alive = min(steepest, _DECAY * spectrum.waves_per_decay)
    for doublings, terms, constant in _choices_by_cost(
        len(basis.kx), spectrum.most_sublayers, least_doublings
    ):
        # The function amounts to the diagonal Pade approximant of exp(-qt), which has each mode's exact
        # impedance. It errs only in the phase of a mode that crosses the slab, and in how little a steep one
        # decays.
        count, degree = 2**doublings, 2 * terms
        if (
            fastest / count < 2.8  # clear of the sublayer's first pole, at pi
            and 2 * degree * (degree + 1) * count**2 > _DECAY * steepest
            and count * constant * (fastest / count) ** (2 * degree + 1) < _PHASE_ERROR
            and last_alive / count < (_DYING_PHASE_ERROR / (count * constant)) ** (1 / (2 * degree + 1))
        ):
            (weights, roots), half_depth = _partial_fractions(terms), depth / (2 * count)
            return Sublayers(doublings, weights * half_depth, (roots * half_depth) ** 2)
    return None


@lru_cache(maxsize=64)
def _choices_by_cost(size: int, most_sublayers: int, least_doublings: int) -> list[tuple[int, int, float]]:
    """Return each choice of doublings and terms, cheapest first, with the constant of its error."""
    choices = product(range(least_doublings, most_sublayers.bit_length()), range(1, _MAX_TERMS + 1))
    # A term costs one inverse. A doubling costs two, and doubles the fields to recover.
    by_cost = sorted(choices, key=lambda choice: 2 * choice[0] + choice[1] + 2 ** choice[0] * 20 / size)
    return [
        (doublings, terms, 1 / (math.comb(4 * terms, 2 * terms) * math.factorial(4 * terms + 1)))
        for doublings, terms in by_cost
    ]


@cache
def _partial_fractions(terms: int) -> tuple[Floats, Floats]:
    """Expand Lambert's tanh(x) / x = 1 / (1 + x^2 / (3 + x^2 / (5 + ...))) through its Jacobi matrix."""
    roots, vectors = np.linalg.eigh(np.diag((4 * np.arange(1, 2 * terms) ** 2 - 1) ** -0.5, -1))
    return 2 * vectors[0, terms:] ** 2, roots[terms:]
