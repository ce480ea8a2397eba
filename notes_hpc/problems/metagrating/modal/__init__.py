"""The Fourier modal solver: the waves that leave a grating, and their gradients, from the series of its fill.

The fill f(x), x in [0, 1), is 1 in the material and 0 in a gap. Its `series` holds the integral of
f(x) exp(-2 pi i k x) for k = 0..2 orders. Both eps and 1/eps are linear in f, so a grey cell stands
for ridges much finer than a cell, and not for a uniform medium of some index in between.
"""

from functools import lru_cache

import numpy as np

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.problems.metagrating.modal.response import Response, Wanted, prepare, respond
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optics.light import TRANSMITTED

__all__ = [
    "Response",
    "Wanted",
    "cell_gradient",
    "cell_series",
    "efficiency",
    "efficiency_and_gradient",
    "prepare",
    "respond",
]

type Strip = tuple[float, float]  # the start and the width, in cells, of the part that a cell's value fills


@lru_cache(maxsize=256)
def _first_cell(cells: int, terms: int, strip: Strip) -> Complexes:
    frequency, (start, width) = np.arange(terms) / cells, strip
    phase = np.exp(-1j * np.pi * frequency * (2 * start + width))
    return np.asarray(width * np.sinc(frequency * width) * phase / cells)


def cell_series(design: Floats, orders: int, strip: Strip = (0, 1)) -> Complexes:
    """Return the exact series of a fill that is constant in each of any number of equal cells."""
    terms, spectrum = 2 * orders + 1, np.fft.fft(design)
    repeated = spectrum[:terms] if terms <= len(design) else np.resize(spectrum, terms)
    return repeated * _first_cell(len(design), terms, strip)


def cell_gradient(by_series: Complexes, cells: int, strip: Strip = (0, 1)) -> Floats:
    """Carry a gradient back through `cell_series`."""
    terms = len(by_series)
    weighted = by_series.conj() * _first_cell(cells, terms, strip)
    if terms > cells:
        weighted = np.pad(weighted, (0, -terms % cells)).reshape(-1, cells).sum(axis=0)
    return np.fft.fft(weighted, cells).real


def efficiency(stack: Stack, series: Complexes) -> float:
    """Return the share of the incident power in the stack's target order, or NaN if the solve fails."""
    return _in_target(stack, respond(stack, series, ((TRANSMITTED, stack.target_order),)))


def efficiency_and_gradient(stack: Stack, series: Complexes) -> tuple[float, Complexes]:
    """Return the efficiency and `by_series`, such that d efficiency = Re(vdot(by_series, d series))."""
    response = respond(stack, series, ((TRANSMITTED, stack.target_order),), with_gradient=True)
    return _in_target(stack, response), response.gradient(2 * response.amplitudes)[0]


def _in_target(stack: Stack, response: Response) -> float:
    p, s = response.amplitudes[TRANSMITTED, :, stack.orders + stack.target_order].tolist()
    return float(abs(p) * abs(p) + abs(s) * abs(s))
