"""Polygons from a plane design. Lengths are in elements, from the bottom left corner, with y upwards."""

from typing import Any

import contourpy
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from notes_hpc.arrays import Floats

_TOLERANCE_ELEMENTS = 1e-3


class Contours:
    """The contours of one (height, width) design."""

    def __init__(self, densities: Floats) -> None:
        # The densities stand at the elements' centres, and are carried out to the domain's edges.
        y, x = (np.clip(np.arange(count + 2) - 0.5, 0, count) for count in densities.shape)
        values = np.pad(densities[::-1], 1, mode="edge")
        self._contours = contourpy.contour_generator(x, y, values, fill_type="OuterOffset")

    def denser_than(self, threshold: float) -> BaseGeometry:
        """Give the region that is at least as dense as `threshold`."""
        filled: Any = self._contours.filled(threshold - 1e-6, 2)
        rings = (np.split(some, starts[1:-1]) for some, starts in zip(*filled, strict=True))
        return shapely.union_all([shapely.Polygon(outer, holes).buffer(0) for outer, *holes in rings])


def tidied(shape: BaseGeometry) -> BaseGeometry:
    """Remove slivers, needless corners and contacts at a single point, none of which a mesh can hold."""
    shape = shapely.set_precision(shape.buffer(0), _TOLERANCE_ELEMENTS / 10).simplify(0)
    if shape.is_empty or shape.boundary.is_simple:
        return shape
    return shape.buffer(_TOLERANCE_ELEMENTS, join_style="mitre") & shape.envelope
