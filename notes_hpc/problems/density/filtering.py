"""Grey patterns for gradient descent: densities under a cone filter and a smooth threshold.

Narrow features are penalised by the geometric constraints of Zhou et al., Comput. Methods Appl. Mech. Eng.
293, 266 (2015). That brings a pattern near its length scales, which `painting` then makes exact.
"""

from collections.abc import Callable

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.density.brush import convolved
from notes_hpc.problems.density.mirrors import symmetrised

_FLATNESS = 16  # how sharply the penalty is confined to the crests and troughs of the filtered field


class Filter:
    """A periodic cone filter with a mirror. `limits` are the least diameters of the void and the solid."""

    def __init__(
        self,
        shape: tuple[int, ...],
        cell: tuple[float, float],
        least_radius: float,
        limits: tuple[float, float],
        mirror: str,
    ) -> None:
        radius = max(least_radius, *limits)
        x, y = (np.fft.fftfreq(cells) * cells * side for cells, side in zip(shape, cell, strict=True))
        cone = np.maximum(radius - np.hypot(x[:, None], y), 0)
        self._spectrum, self._mirror = np.fft.rfft2(cone / cone.sum()).real, mirror
        self._per_radius = radius / np.array(cell) / 2
        # How far from 1/2 the filtered field gets, in the middle of a stripe that just keeps its limit.
        self._margins = [(limit / radius) ** 2 / 4 for limit in limits]

    def smoothed(self, densities: Floats) -> Floats:
        """Filter (x, y) densities. The filter is its own transpose."""
        return symmetrised(convolved(densities, self._spectrum), self._mirror)

    def penalised(
        self,
        loss: Callable[[Floats], tuple[float, Floats]],
        densities: Floats,
        steepness: float,
        weight: float,
    ) -> tuple[float, Floats]:
        """Give a loss of the thresholded fills plus the weighted penalty, and its gradient."""
        field = self.smoothed(densities) - 0.5
        signs, scale = np.tanh(steepness * field), 0.5 / np.tanh(steepness / 2)
        fills = (0.5 + scale * signs).clip(0, 1)
        value, by_fills = loss(fills)

        slopes = [self._slope(field, axis) for axis in range(2)]
        flatness = weight / field.size * np.exp(-_FLATNESS * (slopes[0] ** 2 + slopes[1] ** 2))
        void, solid = np.maximum(self._margins[0] + field, 0), np.maximum(self._margins[1] - field, 0)
        penalties = flatness * ((1 - fills) * void**2 + fills * solid**2)
        by_field = (by_fills + flatness * (solid**2 - void**2)) * scale * steepness * (1 - signs**2)
        by_field += 2 * flatness * ((1 - fills) * void - fills * solid)
        for axis, slope in enumerate(slopes):
            by_field += self._slope(2 * _FLATNESS * penalties * slope, axis)
        return value + penalties.sum(), self.smoothed(by_field)

    def _slope(self, field: Floats, axis: int) -> Floats:
        return np.asarray(self._per_radius[axis] * (np.roll(field, -1, axis) - np.roll(field, 1, axis)))
