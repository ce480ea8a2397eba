"""The outline of a part: the polygons that grey densities and exact forced regions come to.

Lengths are in elements, from the domain's bottom left corner, with y upwards.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage, optimize
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from notes_hpc.arrays import Floats
from notes_hpc.problems.density.export.contours import Contours, tidied
from notes_hpc.problems.elasticity.layout.description import Region
from notes_hpc.problems.elasticity.layout.shapes import Grid
from notes_hpc.problems.elasticity.structure import Structure

_CIRCLE_SIDES = 256
_SAMPLES_ACROSS_ELEMENT = 4


class Outline(NamedTuple):
    """A part, bounded where the density is `threshold` and then thinned by `thinning_elements` a side."""

    shape: BaseGeometry
    threshold: float
    thinning_elements: float = 0.0


class Outliner:
    """Draws outlines of one (height, width) design. `size` is the domain's, in the unit of `regions`."""

    def __init__(
        self, densities: Floats, structure: Structure, regions: Sequence[Region], size: tuple[float, ...]
    ) -> None:
        rows, columns = densities.shape
        self.design_area = float(densities.sum())
        self._domain = shapely.box(0, 0, columns, rows)
        self._solid = self._void = shapely.Polygon()
        for region in regions:  # later ones lie on top
            shape = affinity.scale(
                _polygon(region, Grid(size, densities.shape)),
                columns / size[0],
                rows / size[1],
                origin=(0, 0),
            )
            if region.fill == "solid":
                self._solid, self._void = self._solid | shape, self._void - shape
            else:
                self._solid, self._void = self._solid - shape, self._void | shape
        if regions:  # forced elements take their nearest neighbour's density, so their steps leave no mark
            nearest = ndimage.distance_transform_edt(~structure.designed, return_indices=True)[1]
            densities = densities[tuple(nearest)]
        self._denser_than = Contours(densities).denser_than
        held = structure.fixed.any(axis=2)
        # Under gravity, whatever stands on a support is loaded.
        loaded = structure.loads.any(axis=(0, 3)) | (held & (structure.element_weights is not None))
        self._loads, self._supports = (
            shapely.multipoints(np.argwhere(nodes[::-1].T)) for nodes in (loaded, held)
        )

    def at_threshold(self, threshold: float) -> Outline:
        """Give everything at least as dense as `threshold`, whether or not it holds together."""
        return Outline(tidied(self._with_regions(self._denser_than(threshold))), threshold)

    def at_design_area(self) -> Outline:
        """Give the contour that encloses as much material as the design has."""
        threshold = self._fit(lambda level: self._useful(self._denser_than(level)), 1.0)
        return Outline(tidied(self._useful(self._denser_than(threshold))), threshold)

    def thinned_from(self, threshold: float) -> Outline:
        """Give the contour at a low `threshold`, thinned evenly to the design's area.

        A faint member is about as wide as a dense one at a low threshold, so it survives the thinning.
        """
        wide = self._denser_than(threshold)
        holes = self._domain - wide - self._void

        def thinned(distance: float) -> BaseGeometry:
            return self._useful(wide - holes.buffer(distance, quad_segs=4))

        distance = self._fit(thinned, 2 * wide.area / max(wide.length, 1))
        return Outline(tidied(thinned(distance)), threshold, distance)

    def unsupported_pieces(self, shape: BaseGeometry) -> int:
        """Count the pieces that reach no support."""
        return int((~shapely.dwithin(shapely.get_parts(shape), self._supports, 1)).sum())

    def _fit(self, shape_at: Callable[[float], BaseGeometry], most: float) -> float:
        """Find where, from 0 to `most`, a shrinking shape has the design's area, or else the nearer end."""

        def excess(value: float) -> float:
            return float(shape_at(value).area - self.design_area)

        if excess(0) <= 0:
            return 0.0
        return most if excess(most) >= 0 else float(optimize.brentq(excess, 0, most, xtol=1e-5))

    def _with_regions(self, shape: BaseGeometry) -> BaseGeometry:
        return ((shape | self._solid) - self._void) & self._domain

    def _useful(self, shape: BaseGeometry) -> BaseGeometry:
        """Add the forced regions, and leave out pieces that hold neither a load nor forced solid."""
        pieces = shapely.get_parts(self._with_regions(shape))
        wanted = shapely.dwithin(pieces, self._loads, 1) | shapely.intersects(pieces, self._solid)
        return shapely.union_all(pieces[wanted])


def _polygon(region: Region, grid: Grid) -> BaseGeometry:
    size = grid.size
    if region.cells:
        rows, columns = np.nonzero(region.elements(grid)[1])
        corners = (*grid.coordinates([rows + 1, columns]), *grid.coordinates([rows, columns + 1]))
        return shapely.coverage_union_all(shapely.box(*corners)).buffer(0)
    if region.polygon:
        return shapely.make_valid(shapely.Polygon(region.polygon)).buffer(0)
    if region.centre and region.radius:  # the sides touch the circle, so a hole clears its full diameter
        corner_radius = region.radius / math.cos(math.pi / _CIRCLE_SIDES)
        return shapely.Point(region.centre).buffer(corner_radius, quad_segs=_CIRCLE_SIDES // 4)
    (left, right), (bottom, top) = region.x or (0, size[0]), region.y or (0, size[1])
    return shapely.box(left, bottom, right, top)


def mirrored(shape: BaseGeometry, grid: tuple[int, ...], edges: Sequence[str]) -> BaseGeometry:
    """Add the mirror image in each named edge of a (height, width) grid. The origin stays bottom left."""
    rows, columns = grid
    lines = {"left": (0, 0), "right": (columns, 0), "bottom": (0, 0), "top": (0, rows)}
    for sides, flip in (("left", "right"), (-1, 1)), (("bottom", "top"), (1, -1)):
        images = [affinity.scale(shape, *flip, origin=lines[edge]) for edge in sides if edge in edges]
        shape = shapely.union_all([shape, *images])
    return affinity.translate(shape, columns if "left" in edges else 0, rows if "bottom" in edges else 0)


def covered_shares(shape: BaseGeometry, grid: tuple[int, ...], refinement: int) -> Floats:
    """Give the share of each element that `shape` covers, on a grid `refinement` times finer each way."""
    shapely.prepare(shape)
    y, x = ((np.arange(count * refinement) + 0.5) / refinement for count in grid)
    shares = np.zeros((len(y), len(x)))
    offsets = ((np.arange(_SAMPLES_ACROSS_ELEMENT) + 0.5) / _SAMPLES_ACROSS_ELEMENT - 0.5) / refinement
    for across in offsets:
        for up in offsets:
            shares += shapely.contains_xy(shape, x + across, y[::-1, None] + up)
    return shares / _SAMPLES_ACROSS_ELEMENT**2
