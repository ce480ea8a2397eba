"""From logits to densities: a sigmoid that keeps the volume, then a cone filter."""

import numpy as np
from scipy.optimize import brentq
from scipy.signal import convolve
from scipy.special import expit, logit

from notes_hpc.arrays import Floats


def volume_sigmoid(logits: Floats, volume: float) -> Floats:
    """sigmoid(logits + b), with the offset b that makes its mean `volume`."""
    low, high = logit(volume) - logits.max() - 1, logit(volume) - logits.min() + 1
    return expit(logits + brentq(lambda b: expit(logits + b).mean() - volume, low, high, xtol=1e-13))


def volume_sigmoid_transpose(fractions: Floats, by_fractions: Floats) -> Floats:
    """A gradient by the logits, through the offset too, from one by the sigmoid's result `fractions`."""
    slopes = fractions * (1 - fractions)
    total = slopes.sum()
    return slopes * (by_fractions - (slopes * by_fractions).sum() / total) if total else slopes


class ConeFilter:
    """Weights max(0, radius - distance), renormalised where they overhang the grid."""

    def __init__(self, shape: tuple[int, int], radius_elements: float) -> None:
        offsets = np.arange(-int(radius_elements), int(radius_elements) + 1)
        self._cone = np.maximum(0, radius_elements - np.hypot(offsets[:, None], offsets))
        self._totals = self._sum(np.ones(shape))

    def _sum(self, values: Floats) -> Floats:
        return convolve(values, self._cone, mode="same", method="direct")

    def apply(self, fractions: Floats) -> Floats:
        return np.clip(self._sum(fractions) / self._totals, 0, 1)

    def transpose(self, by_densities: Floats) -> Floats:
        return self._sum(by_densities / self._totals)
