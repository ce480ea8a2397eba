"""A grating's edges on a mask writer's grid."""

import numpy as np

from notes_hpc.arrays import Floats, Integers
from notes_hpc.errors import InputError
from notes_hpc.problems.metagrating.geometry import widths_of

_ROUNDING = 1e-9


def snap(
    ridges_nm: Floats, period_nm: float, grid_nm: float, limits_nm: tuple[float, float]
) -> tuple[Integers, int]:
    """Give each ridge's [start, end], from a start of 0, and the period, all in steps of the grid.

    The pattern is stretched to the nearest whole period. A feature finer than the grid can vanish, but one
    that rounding takes under its limit is widened again.
    """
    period = round(period_nm / grid_nm)
    widths = widths_of(ridges_nm / period_nm)
    steps = np.diff(np.rint(widths.cumsum() * period), prepend=0).astype(np.int64)
    least = np.resize(np.ceil(np.array(limits_nm) / grid_nm - _ROUNDING).astype(np.int64), len(steps))
    if least.sum() <= period and widths.all():
        _widen(steps, least)
    if period > 0:  # features on either side of one that has vanished are now one
        edges = np.append(0, steps.cumsum()[:-1]).reshape(-1, 2)
        steps = np.rint(widths_of(edges / period) * period).astype(np.int64)
    if not steps.all():
        raise InputError(f"on a grid of {grid_nm:g} nm the layer is uniform, so there is no mask to draw")
    return np.append(0, steps.cumsum()[:-1]).reshape(-1, 2), period


def _widen(steps: Integers, least: Integers) -> None:
    """Each missing step comes from the nearest feature that can spare one, so the fewest edges move."""
    places = np.arange(len(steps))
    for narrow in np.repeat(places, np.maximum(least - steps, 0)):
        spare = steps - least
        distances = np.minimum((places - narrow) % len(steps), (narrow - places) % len(steps))
        donor = min(places[spare > 0], key=lambda place: (distances[place], -spare[place]))
        steps[donor] -= 1
        steps[narrow] += 1
