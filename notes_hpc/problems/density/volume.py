"""From logits to fractions: a sigmoid that is shifted until it gives the stated volume."""

import math

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.numerics.compiling import compiled

# Logits up to this size need no shift, and their exponentials leave room for any offset.
_PLAIN_LOGIT = 100.0
_CLIPPED_LOGIT = 400.0
_LARGEST_OFFSET = 300.0
_SUMS = 128  # partial sums kept side by side, which vectorises without reordering any of them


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
