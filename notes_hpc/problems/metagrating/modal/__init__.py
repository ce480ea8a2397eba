"""The Fourier modal solver: a grating's efficiency, and its gradient, from the series of its fill.

The fill f(x), x in [0, 1), is 1 in the material and 0 in a gap. Its `series` holds the integral of
f(x) exp(-2 pi i k x) for k = 0..2 orders. Both eps and 1/eps are linear in f, so a grey cell stands
for ridges much finer than a cell, and not for a uniform medium of some index in between.
"""

import math
from functools import lru_cache

import numpy as np

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.numerics.threads import one_blas_thread
from notes_hpc.problems.metagrating.modal import doubling, eigenmodes
from notes_hpc.problems.metagrating.modal.basis import basis_of
from notes_hpc.problems.metagrating.modal.slicing import slicing_of
from notes_hpc.problems.metagrating.stack import Stack

type Strip = tuple[float, float]  # the start and the width, in cells, of the part that a cell's value fills


@lru_cache(maxsize=256)
def _first_cell(cells: int, terms: int, strip: Strip) -> Complexes:
    frequency, (start, width) = np.arange(terms) / cells, strip
    phase = np.exp(-1j * np.pi * frequency * (2 * start + width))
    return np.asarray(width * np.sinc(frequency * width) * phase / cells)


def cell_series(design: Floats, orders: int, strip: Strip = (0, 1)) -> Complexes:
    """The exact series of a fill that is constant in each of any number of equal cells."""
    terms = 2 * orders + 1
    return np.fft.fft(design).take(np.arange(terms), mode="wrap") * _first_cell(len(design), terms, strip)


def cell_gradient(by_series: Complexes, cells: int, strip: Strip = (0, 1)) -> Floats:
    """Carry a gradient back through `cell_series`."""
    terms, folded = len(by_series), np.zeros(cells, complex)
    np.add.at(folded, np.arange(terms) % cells, by_series.conj() * _first_cell(cells, terms, strip))
    return np.fft.fft(folded).real


def efficiency(stack: Stack, series: Complexes) -> float:
    """The share of the incident power in the target order; NaN if the solve fails."""
    return _solve(stack, series, with_gradient=False)[0]


def efficiency_and_gradient(stack: Stack, series: Complexes) -> tuple[float, Complexes]:
    """The efficiency and `by_series`, such that d efficiency = Re(vdot(by_series, d series))."""
    return _solve(stack, series, with_gradient=True)


def _solve(stack: Stack, series: Complexes, *, with_gradient: bool) -> tuple[float, Complexes]:
    basis, slicing = basis_of(stack), slicing_of(stack)
    series = np.array(series, dtype=complex)  # one layout, so that numba compiles once
    if series.shape != basis.kx.shape:
        raise ValueError(
            f"orders = {stack.orders} needs a series of shape {basis.kx.shape}, not {series.shape}"
        )
    if slicing is not None:
        value, by_series = doubling.solve(basis, slicing, series, with_gradient)
        if not math.isnan(value):
            return value, by_series
    try:
        # BLAS rounds by its thread count.
        with one_blas_thread(), np.errstate(invalid="ignore"):
            return eigenmodes.solve(basis, series, with_gradient)
    except np.linalg.LinAlgError:
        return math.nan, np.full_like(series, math.nan)
