"""Numbers that a search designs beside the cells, such as a thickness.

Every vector of a search ends with one angle for each. The number goes from the low end of its range to the
high end as the angle's sine goes from -1 to 1, so any vector is allowed and both ends can be reached.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats, Singles

type Ranges = Mapping[str, tuple[float, float]]


class Split(NamedTuple):
    """A search's vector, parted into the description of its cells and its scalars."""

    cells: Floats
    values: dict[str, float]
    slopes: Floats  # of each value, by its angle


def split(ranges: Ranges, vector: Floats | Singles) -> Split:
    """Read the scalars from the end of one vector."""
    cells, angles = np.split(np.asarray(vector, np.float64), [len(vector) - len(ranges)])
    low, high = np.reshape(list(ranges.values()), (-1, 2)).T
    values = (low + (high - low) * (1 + np.sin(angles)) / 2).clip(low, high)
    return Split(cells, dict(zip(ranges, values.tolist(), strict=True)), (high - low) * np.cos(angles) / 2)


def random_angles(ranges: Ranges, random: np.random.Generator) -> Floats:
    """Draw angles whose scalars are uniform in their ranges. Without scalars it draws nothing."""
    return np.arcsin(random.uniform(-1, 1, len(ranges)))
