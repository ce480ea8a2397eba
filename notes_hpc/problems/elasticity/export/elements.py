"""The outline or surface of a design of 0s and 1s: exactly its solid elements, steps and all."""

import numpy as np
import shapely

from notes_hpc.arrays import Floats
from notes_hpc.problems.density.export.contours import tidied
from notes_hpc.problems.density.export.surface import Surface, surface_of
from notes_hpc.problems.elasticity.export.outline import Outline

_BEVEL_ELEMENTS = 0.005  # parts two elements that share only an edge, which no closed mesh can hold


def outline_of_elements(design: Floats) -> Outline:
    """Give the union of a plane design's solid elements."""
    y, x = np.nonzero(design[::-1])
    return Outline(tidied(shapely.union_all(shapely.box(x, y, x + 1, y + 1))), 0.5)


def surface_of_elements(design: Floats) -> Surface:
    """Give the faces of a solid design's elements, by marching cubes on samples just inside their corners."""
    surface = surface_of(design.repeat(2, 0).repeat(2, 1).repeat(2, 2) - 0.5)
    for along, count in zip(surface.points.T, design.shape[::-1], strict=True):
        even = (np.arange(2 * count) + 0.5) / (2 * count)
        true = np.add.outer(np.arange(count), (_BEVEL_ELEMENTS, 1 - _BEVEL_ELEMENTS)).ravel() / count
        along[:] = np.interp(along, [0, *even, 1], [0, *true, 1])
    return surface
