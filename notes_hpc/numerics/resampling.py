"""Carrying designs from one grid to another, and thinning out a list."""

from collections.abc import Sequence

import numpy as np

from notes_hpc.arrays import Floats, Singles


def resampled[Values: (Floats, Singles)](
    designs: Values, shape: tuple[int, ...], *, periodic: bool = False
) -> Values:
    """Interpolate (count, *grid) designs linearly to (count, *shape), between the centres of their cells.

    Beyond the outermost centres, a periodic design wraps around, and any other keeps its edge's values.
    """
    if designs.shape[1:] == shape:
        return designs
    from scipy.ndimage import zoom

    factors, mode = np.divide(shape, designs.shape[1:]), "grid-wrap" if periodic else "nearest"
    zoomed = [zoom(one, factors, order=1, mode=mode, grid_mode=True) for one in designs]
    return np.array(zoomed, designs.dtype).reshape(-1, *shape)


def evenly_chosen[Item](items: Sequence[Item], most: int) -> list[Item]:
    """Return at most `most` of the items, evenly spaced from the first to the last."""
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(most, len(items)))]
