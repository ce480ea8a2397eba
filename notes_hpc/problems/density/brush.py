"""Round brushes on a periodic grid, which measure a pattern's length scale.

A phase has a length scale if each of its cells lies under some placing of the brush that covers nothing else.
"""

import math
from functools import lru_cache

import numpy as np

from notes_hpc.arrays import Booleans, Complexes, Floats, Integers

_ROUNDING = 1e-9
_FAILURES_TO_STOP = 10  # a staircase can fit one brush although it does not fit a smaller one

type Size = tuple[int, int]  # cells across, in x and y


def size_for(diameter: float, cell: tuple[float, float]) -> Size:
    """Give the smallest brush that is at least this wide along both axes."""
    x, y = (max(1, math.ceil(diameter / side - _ROUNDING)) for side in cell)
    return x, y


@lru_cache(maxsize=256)
def offsets(size: tuple[int, ...]) -> Integers:
    """List the (count, axes) cells of a brush from its corner. On square cells it is imageruler's brush."""
    from scipy.ndimage import binary_opening

    along = np.ix_(*((2 * np.arange(cells) + 1 - cells) / cells for cells in size))
    disc = np.asarray(sum(one**2 for one in along)) < 1
    if min(size) > 2:
        rounded = binary_opening(disc)
        spans = (len(np.unique(indices)) for indices in np.nonzero(rounded))
        if tuple(spans) == size:  # a flat ellipse would get shorter
            disc = rounded
    return np.argwhere(disc)


def convolved(values: Floats, spectrum: Floats | Complexes) -> Floats:
    """Convolve (..., x, y) values periodically with the kernel whose real FFT is given."""
    from scipy.fft import irfft2, rfft2

    return np.asarray(irfft2(rfft2(values) * spectrum, values.shape[-2:]))


def fits(phase: Booleans, size: Size) -> bool:
    """Say whether the brush can paint all of a phase without touching the other."""
    kernel = np.zeros(phase.shape)
    np.add.at(kernel, tuple((offsets(size) % phase.shape).T), 1)
    spectrum = np.fft.rfft2(kernel)
    is_clear = convolved(np.where(phase, 0.0, 1.0), spectrum.conj()) < 0.5
    return bool((convolved(is_clear.astype(np.float64), spectrum)[phase] > 0.5).all())


def narrowest(phase: Booleans, cell: tuple[float, float], expected: float = 0.0) -> float:
    """Give the diameter of the widest brush that fits a phase, up to the longer period.

    Whole numbers of the smaller side of a cell are tried, from the diameter `expected` if that fits.
    """
    step, period = min(cell), max(np.multiply(cell, phase.shape))
    if phase.all() or not phase.any():
        return float(period)
    widest = expected if expected > step and fits(phase, size_for(expected, cell)) else step
    for diameter in step * np.arange(math.floor(widest / step) + 1, round(period / step) + 1):
        if diameter > widest + _FAILURES_TO_STOP * step:
            break
        if fits(phase, size_for(diameter, cell)):
            widest = float(diameter)
    return widest
