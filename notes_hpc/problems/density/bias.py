"""Moving every edge of a periodic pattern by a distance that may be less than a cell."""

import math
from collections.abc import Callable

import numpy as np

from notes_hpc.arrays import Floats

_NEIGHBOURS = ((1, 0), (-1, 0), (1, 1), (-1, 1))  # as a shift and an axis


def biased(
    fills: Floats, distance: float, cell: tuple[float, float]
) -> tuple[Floats, Callable[[Floats], Floats]]:
    """Grow the solid by `distance`, or shrink it if that is negative, and give the gradient's pullback too.

    Each cell gains the area that its edges sweep, by upwind steps of the level-set equation. So a moved edge
    is a grey cell or two, and a staircase moves as the slanted edge that it stands for.
    """
    if distance < 0:
        voids, pullback_of_voids = biased(1 - fills, -distance, cell)
        return 1 - voids, pullback_of_voids
    steps = math.ceil(distance * math.hypot(1 / cell[0], 1 / cell[1]))
    reaches = distance / max(steps, 1) / np.repeat(cell, 2)[:, None, None]
    weights = []
    for _ in range(steps):
        rises = reaches * np.maximum([np.roll(fills, *one) - fills for one in _NEIGHBOURS], 0)
        growth = np.sqrt((rises**2).sum(axis=0))
        weights.append(reaches * rises / np.where(growth > 0, growth, 1))
        fills = np.minimum(fills + growth, 1)  # which only a gap that closes from both sides reaches
        weights[-1] = np.concatenate([weights[-1] * (fills < 1), [(fills < 1) | (growth == 0)]])

    def pullback(gradient: Floats) -> Floats:
        for step in reversed(weights):
            *flows, kept = step * gradient
            moved = (
                np.roll(flow, -shift, axis) - flow
                for flow, (shift, axis) in zip(flows, _NEIGHBOURS, strict=True)
            )
            gradient = kept + sum(moved)
        return gradient

    return fills, pullback
