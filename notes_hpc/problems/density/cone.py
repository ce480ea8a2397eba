"""The density filter: an average under a cone, on a grid with any number of axes."""

import math
from functools import reduce

import numpy as np

from notes_hpc.arrays import Floats, Integers
from notes_hpc.numerics.compiling import compiled

_STENCIL_TAPS = 150  # larger cones go through the FFT


@compiled
def _stencil_sum(values: Floats, offsets: Integers, weights: Floats) -> Floats:
    depth, height, width = values.shape
    sums = np.zeros_like(values)
    for layer, row in np.ndindex(depth, height):
        for tap in range(len(weights)):
            plane, line, shift = layer + offsets[tap, 0], row + offsets[tap, 1], offsets[tap, 2]
            if 0 <= plane < depth and 0 <= line < height:
                weight = weights[tap]
                for column in range(max(0, -shift), min(width, width - shift)):
                    sums[layer, row, np.uint64(column)] += (
                        weight * values[plane, line, np.uint64(column + shift)]
                    )
    return sums


class ConeFilter:
    """An average with weights max(0, radius - distance), renormalised where they overhang the grid.

    It wraps around the axes that are `periodic`, which is one flag for all of them or a flag for each.
    """

    def __init__(
        self, shape: tuple[int, ...], radius_elements: float, periodic: bool | tuple[bool, ...] = False
    ) -> None:
        wraps = np.broadcast_to(periodic, len(shape))
        self._reach = [min(math.ceil(radius_elements), side) - 1 for side in shape]
        offsets = np.ix_(*(np.arange(-reach, reach + 1) for reach in self._reach))
        cone = np.maximum(0, radius_elements - reduce(np.hypot, offsets, np.zeros(1))) / radius_elements
        self._spectrum = None
        if np.count_nonzero(cone) <= _STENCIL_TAPS and len(shape) in (2, 3) and not wraps.any():
            taps = np.pad(
                np.argwhere(cone) - self._reach, [(0, 0), (3 - len(shape), 0)]
            )  # a plane is one layer
            self._offsets, self._weights = np.ascontiguousarray(taps), cone[cone > 0]
        else:
            from scipy.fft import next_fast_len

            self._padded = [
                side if wrap else next_fast_len(side + reach, real=True)
                for side, reach, wrap in zip(shape, self._reach, wraps, strict=True)
            ]
            wrapped = np.zeros(self._padded)
            np.add.at(wrapped, offsets, cone)  # on a short period, the cone overlaps itself
            self._spectrum = np.fft.rfftn(wrapped).real
        self._totals = self._sum(np.ones(shape))

    @property
    def shares_within(self) -> Floats:
        """The weight of each cell's cone that lies within the grid, over the most that any cell has."""
        return np.asarray(self._totals / self._totals.max())

    def apply(self, fractions: Floats) -> Floats:
        """Filter one design's fractions into densities."""
        densities = self._sum(fractions) / self._totals
        # The FFT's rounding can stray outside [0, 1]. A stencil's cannot.
        return densities if self._spectrum is None else np.clip(densities, 0, 1, out=densities)

    def transpose(self, by_densities: Floats) -> Floats:
        """Turn a gradient by the densities into one by the fractions."""
        return self._sum(by_densities / self._totals)

    def _sum(self, values: Floats) -> Floats:
        if self._spectrum is None:
            layers = np.ascontiguousarray(values, dtype=np.float64).reshape(-1, *values.shape[-2:])
            return _stencil_sum(layers, self._offsets, self._weights).reshape(values.shape)
        grid = self._padded, range(values.ndim)
        return np.fft.irfftn(np.fft.rfftn(values, *grid) * self._spectrum, *grid)[*map(slice, values.shape)]
