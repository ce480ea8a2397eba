"""The surface of a solid part: what grey densities and exact forced regions come to."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import shapely
from scipy import ndimage, optimize

from notes_hpc.arrays import Booleans, Floats
from notes_hpc.numerics.resampling import resampled
from notes_hpc.problems.density.export.surface import surface_of
from notes_hpc.problems.elasticity.adjacency import elements_touching
from notes_hpc.problems.elasticity.layout.cells import unpacked
from notes_hpc.problems.elasticity.layout.description import Region
from notes_hpc.problems.elasticity.layout.shapes import Grid
from notes_hpc.problems.elasticity.structure import Structure

_MAX_SAMPLES = 2**20
_MAX_SAMPLES_ACROSS_ELEMENT = 3
_LEVELS_PER_ELEMENT = 0.4  # about the slope of a filtered density at an edge
_FAINTEST_MEMBER = 0.1  # in density


class SolidShaper:
    """Turns one (depth, height, width) design into levels on a finer grid, which are positive in the part."""

    def __init__(
        self, densities: Floats, structure: Structure, regions: Sequence[Region], size: tuple[float, ...]
    ) -> None:
        self.design_share, self._shape = float(densities.mean()), densities.shape
        self._across = min(max(int(math.cbrt(_MAX_SAMPLES / densities.size)), 1), _MAX_SAMPLES_ACROSS_ELEMENT)
        grid = Grid(size, tuple(self._across * count for count in densities.shape))
        if regions:  # forced elements take their nearest neighbour's density, so their steps leave no mark
            nearest = ndimage.distance_transform_edt(
                ~structure.designed, return_distances=False, return_indices=True
            )
            densities = densities[tuple(nearest)]
        # The blur rounds off the creases between the elements' centres.
        self._densities = ndimage.gaussian_filter(
            resampled(densities[None], grid.shape)[0], (self._across - 1) / 3
        )
        self._least, self._most = np.full(grid.shape, -1.0), np.full(grid.shape, 1.0)
        for region in regions:  # later ones lie on top
            inside = _depth_in(region, grid, structure.element_length) * (
                _LEVELS_PER_ELEMENT / structure.element_length
            )
            for bound in (self._least, self._most):
                bound[:] = np.maximum(bound, inside) if region.fill == "solid" else np.minimum(bound, -inside)
        self._loaded_nodes = structure.loads.any(axis=(0, -1))
        self._held = self._sampled(elements_touching(structure.fixed.any(axis=-1)))
        self._needed = self._sampled(elements_touching(self._loaded_nodes) | structure.passive_solid)
        if structure.element_weights is not None:  # under gravity, whatever stands on a support is loaded
            self._needed |= self._held

    def strengthen_faint_members(self, filter_radius_elements: float) -> None:
        """Measure each density against the peak nearby, and put a skin under every loaded face."""
        window = 2 * max(round(0.4 * filter_radius_elements * self._across), 1) + 1
        peaks = np.maximum(ndimage.maximum_filter(self._densities, window), _FAINTEST_MEMBER)
        relative = np.minimum(self._densities / ndimage.gaussian_filter(peaks, 0.3 * window), 1)
        centres = (np.indices(relative.shape) + 0.5) / self._across
        nearness = ndimage.map_coordinates(self._loaded_nodes, centres, output=float, order=1)
        self._densities = np.where(nearness > 0.999 - 0.5 / self._across, 1.0, relative)

    def at_threshold(self, threshold: float) -> Floats:
        """Give everything at least as dense as `threshold`, whether or not it holds together."""
        levels: Floats = np.clip(self._densities - threshold, self._least, self._most)
        return levels

    def useful(self, threshold: float) -> Floats:
        """Give the pieces at `threshold` that take a load or hold a forced solid."""
        levels = self.at_threshold(threshold)
        pieces = ndimage.label(levels > 0)[0]
        return np.where(np.isin(pieces, pieces[self._needed]), levels, -abs(levels))

    def threshold_for_volume(self, mirrored: Callable[[Floats], Floats]) -> float:
        """Find the threshold that gives the useful pieces, once mirrored, the design's volume."""

        def excess(threshold: float) -> float:
            return surface_of(mirrored(self.useful(threshold))).volume_share - self.design_share

        if excess(0.0) <= 0 or excess(1.0) >= 0:
            return min(0.0, 1.0, key=lambda end: abs(excess(end)))
        return float(optimize.brentq(excess, 0.0, 1.0, xtol=1e-4))

    def unsupported_pieces(self, levels: Floats) -> int:
        """Count the pieces that touch no support."""
        pieces, count = ndimage.label(levels > 0)
        return int(count - np.count_nonzero(np.unique(pieces[self._held])))

    def covered_shares(self, levels: Floats) -> Floats:
        """Give the share of each element's samples that are in the part."""
        blocks = (levels > 0).reshape([side for count in self._shape for side in (count, self._across)])
        shares: Floats = blocks.mean(axis=(1, 3, 5))
        return shares

    def _sampled(self, elements: Booleans) -> Booleans:
        return np.kron(elements, np.ones((self._across,) * 3, bool))


def _depth_in(region: Region, grid: Grid, element_length: float) -> Any:
    """The distance from each cell's centre to a region's surface, which is negative outside it."""
    if region.cells:  # its cells are the run's elements, across one of which the value goes from 0 to 1
        return (unpacked(region.cells, grid.shape) - 0.5) * 5 * element_length
    centres = grid.centres(tuple(slice(0, count) for count in grid.shape))
    depths: list[Any] = [np.full(grid.shape, np.inf)]
    for span, along, side in zip((region.x, region.y, region.z), centres, grid.size, strict=True):
        if span:  # an end at the domain's side is no surface
            depths += [
                along - span[0] if span[0] > 0 else np.inf,
                span[1] - along if span[1] < side else np.inf,
            ]
    across = [centres[axis] for axis in region.profile_axes]
    if region.centre and region.radius:
        offsets = (along - middle for along, middle in zip(across, region.centre, strict=True))
        depths.append(region.radius - reduce(np.hypot, offsets))
    elif region.polygon:
        polygon, points = shapely.Polygon(region.polygon), shapely.points(*np.broadcast_arrays(*across))
        depths.append(
            shapely.distance(polygon.exterior, points) * np.where(shapely.contains(polygon, points), 1, -1)
        )
    return reduce(np.minimum, depths)
