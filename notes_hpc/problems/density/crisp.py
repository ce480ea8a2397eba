"""The smooth threshold under which a descent makes its design crisp."""

import numpy as np

from notes_hpc.arrays import Floats


def steepened(field: Floats, steepness: float, level: float = 0.5) -> tuple[Floats, Floats]:
    """Push a field in [0, 1] towards 0 below `level` and 1 above it, and give the slopes of that too.

    This is the projection of Wang, Lazarov and Sigmund (2011). A level above 1/2 erodes the solid.
    """
    low, signs = np.tanh(steepness * level), np.tanh(steepness * (field - level))
    span = low + np.tanh(steepness * (1 - level))
    return ((low + signs) / span).clip(0, 1), (steepness / span) * (1 - signs * signs)
