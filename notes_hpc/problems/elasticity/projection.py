"""From logits to densities: a sigmoid that keeps the volume, then a cone filter."""

import math
from functools import reduce

import numpy as np

from notes_hpc.arrays import Floats, Integers
from notes_hpc.numerics.compiling import compiled

# Logits up to this size need no shift, and their exponentials leave room for any offset.
_PLAIN_LOGIT = 100.0
_CLIPPED_LOGIT = 400.0
_LARGEST_OFFSET = 300.0
_SUMS = 128  # partial sums kept side by side, which vectorises without reordering any of them
_STENCIL_TAPS = 150  # larger cones go through the FFT


def volume_sigmoid(logits: Floats, volume: float) -> Floats:
    """Compute sigmoid(logits + b), with the offset b that makes its mean `volume`."""
    exponents = np.negative(logits, dtype=np.float64, order="C").ravel()
    if max(exponents.max(), -exponents.min()) > _PLAIN_LOGIT:
        # Centred on the element that completes the volume, the offset is small whatever the logits are.
        last = math.ceil(volume * exponents.size) - 1
        with np.errstate(over="ignore"):
            exponents -= np.partition(exponents, last)[last]
        np.clip(exponents, -_CLIPPED_LOGIT, _CLIPPED_LOGIT, out=exponents)
    return _fractions(np.exp(exponents, out=exponents), volume).reshape(logits.shape)


@compiled
def _fractions(odds: Floats, volume: float) -> Floats:
    """1 / (1 + odds exp(-b)), by Newton's method on b within a shrinking bracket."""
    fractions, target = np.empty_like(odds), volume * len(odds)
    offset, step, low, high = 0.0, np.inf, -_LARGEST_OFFSET, _LARGEST_OFFSET
    while True:
        scale, totals, slopes = np.exp(-offset), np.zeros(_SUMS), np.zeros(_SUMS)
        for start in range(0, len(odds), _SUMS):
            for place in range(min(_SUMS, len(odds) - start)):
                index = np.uint64(start + place)
                fractions[index] = fraction = 1 / (1 + odds[index] * scale)
                totals[place] += fraction
                slopes[place] += fraction * (1 - fraction)
        excess = totals.sum() - target
        if abs(excess) <= 1e-14 * target or abs(step) < 1e-13:
            return fractions
        low, high = (low, offset) if excess > 0 else (offset, high)
        step = -excess / slopes.sum()
        if not low < offset + step < high:
            step = (low + high) / 2 - offset
        offset += step


def volume_sigmoid_transpose(fractions: Floats, by_fractions: Floats) -> Floats:
    """Turn a gradient by `volume_sigmoid`'s result into one by its logits, allowing for the offset."""
    slopes = fractions * (1 - fractions)
    total = slopes.sum()
    return slopes * (by_fractions - (slopes * by_fractions).sum() / total) if total else slopes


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
    """An average with weights max(0, radius - distance), renormalised where they overhang the grid."""

    def __init__(self, shape: tuple[int, ...], radius_elements: float) -> None:
        self._reach = [min(math.ceil(radius_elements), side) - 1 for side in shape]
        offsets = np.ix_(*(np.arange(-reach, reach + 1) for reach in self._reach))
        cone = np.maximum(0, radius_elements - reduce(np.hypot, offsets)) / radius_elements
        self._spectrum = None
        if np.count_nonzero(cone) <= _STENCIL_TAPS:
            taps = np.pad(
                np.argwhere(cone) - self._reach, [(0, 0), (3 - len(shape), 0)]
            )  # a plane is one layer
            self._offsets, self._weights = np.ascontiguousarray(taps), cone[cone > 0]
        else:
            from scipy.fft import next_fast_len

            self._padded = [next_fast_len(n + r, real=True) for n, r in zip(shape, self._reach, strict=True)]
            wrapped = np.zeros(self._padded)
            wrapped[offsets] = cone
            self._spectrum = np.fft.rfftn(wrapped).real
        self._totals = self._sum(np.ones(shape))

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
