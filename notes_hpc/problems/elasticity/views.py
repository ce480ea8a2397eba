"""Shaded views of a solid, and pictures of stress. They are flat, so they need no display."""

from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.density.export.surface import surface_of
from notes_hpc.problems.elasticity.adjacency import elements_around
from notes_hpc.problems.elasticity.drawing import draw_arrows, few_of
from notes_hpc.problems.elasticity.structure import Structure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TURN, _TILT = np.radians([32, 22])
# Its rows point right, up and at the viewer, who looks from the front, the right and above.
_CAMERA = np.array(
    [
        [np.cos(_TURN), 0, -np.sin(_TURN)],
        [-np.sin(_TURN) * np.sin(_TILT), np.cos(_TILT), -np.cos(_TURN) * np.sin(_TILT)],
        [np.sin(_TURN) * np.cos(_TILT), np.sin(_TILT), np.cos(_TURN) * np.cos(_TILT)],
    ]
)
_LIGHT = np.array([-0.35, 0.65, 0.67])  # as the camera sees it
_DESIGNED_COLOUR, _FORCED_COLOUR = (0.85, 0.85, 0.85), (0.45, 0.65, 0.9)
_MOST_SUPPORT_MARKERS = 400
_STRESS_QUANTILE = 0.99  # tops the colour scale, or the peak at a point load would leave all else dark


def draw_solid(axes: "Axes", structure: Structure, densities: Floats, colours: Floats | None = None) -> None:
    """Draw the surface that encloses about a design's volume, in the domain's outline.

    `colours` is (depth, height, width, 3). Without it, forced solid, supports and loads are marked.
    """
    from matplotlib.collections import LineCollection, PolyCollection
    from scipy.ndimage import distance_transform_edt

    counts = np.array(structure.shape[::-1])
    level = min(float(np.quantile(densities, 1 - densities.mean()).clip(0.2, 0.5)), 0.9 * densities.max())
    surface = surface_of(densities - level)
    corners = (surface.points * counts)[surface.triangles]
    seen = corners @ _CAMERA.T
    normals = np.cross(seen[:, 1] - seen[:, 0], seen[:, 2] - seen[:, 0])
    shown = np.flatnonzero(normals[:, 2] > 0)
    shown = shown[np.argsort(seen[shown, :, 2].sum(axis=1))]  # from the back to the front

    if colours is None:
        _draw_markings(axes, structure)
        colours = np.where(structure.passive_solid[..., None], _FORCED_COLOUR, _DESIGNED_COLOUR)
    x, y, z = np.minimum(corners[shown].mean(axis=1).astype(int), counts - 1).T
    nearest = distance_transform_edt(densities <= level, return_distances=False, return_indices=True)
    lit = (normals[shown] @ _LIGHT / np.linalg.norm(normals[shown], axis=1)).clip(0, 1)
    shaded = colours[*nearest[:, z, counts[1] - 1 - y, x]] * (0.35 + 0.65 * lit[:, None])
    faces: Any = seen[shown, :, :2]
    axes.add_collection(PolyCollection(faces, color=shaded, linewidths=0.2, rasterized=True, zorder=1))

    box = np.array(list(np.ndindex(2, 2, 2)))
    edges = [
        (np.array(ends) * counts @ _CAMERA.T)[:, :2]
        for ends in combinations(box, 2)
        if abs(ends[0] - ends[1]).sum() == 1
    ]
    axes.add_collection(LineCollection(edges, color="0.75", linewidths=0.5, zorder=0))
    axes.set(xticks=[], yticks=[], aspect="equal")
    axes.margins(y=0.1)  # room for the arrows of loads on the outline
    axes.autoscale_view()
    axes.set_frame_on(False)


def draw_stress(
    axes: "Axes", structure: Structure, densities: Floats, displacements: Floats, mass: float
) -> bool:
    """Draw a plane or solid design's von Mises stress, its peaks and its mass. False if there is none."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize
    from scipy.ndimage import maximum_filter

    from notes_hpc.problems.elasticity.response import peaks, solid_elements, von_mises

    stresses = von_mises(structure, densities, displacements)
    top = np.quantile(stresses[solid_elements(densities)], _STRESS_QUANTILE)
    if not top > 0:
        return False
    scale = ScalarMappable(Normalize(0, top), "turbo")
    if structure.depth:  # the surface runs through grey elements, whose own stress is low and uneven
        stresses = maximum_filter(stresses, 3)
    colours = scale.to_rgba(stresses.ravel()).reshape(*stresses.shape, 4)
    if structure.depth:
        draw_solid(axes, structure, densities, colours[..., :3])
    else:
        axes.imshow(np.dstack([colours[..., :3], densities.clip(0, 1)]))
    bar = axes.inset_axes((1.02, 0, 0.03, 1))
    axes.figure.colorbar(scale, cax=bar, label="von Mises\nstress", extend="max")
    stress, displacement = peaks(structure, densities, displacements)
    figures = f"peak stress {stress:.3g}, displacement {displacement:.3g}, mass {mass:.3g}"
    axes.set(xticks=[], yticks=[], xlabel=figures)
    return True


def _on_screen(structure: Structure, nodes: Any) -> Floats:
    layers, rows, columns = nodes.T
    places: Floats = _CAMERA[:2] @ np.array([columns, structure.height - rows, layers])
    return places


def _draw_markings(axes: "Axes", structure: Structure) -> None:
    """Supports lie behind the solid, where they hide nothing, and loads in front of it."""
    held = np.argwhere(structure.fixed.any(axis=-1) & (elements_around(~structure.passive_void) > 0))
    step = 1
    while len(sparse := held[np.unique(held // step, axis=0, return_index=True)[1]]) > _MOST_SUPPORT_MARKERS:
        step *= 2
    axes.plot(*_on_screen(structure, sparse), ".", color="tab:green", markersize=2, zorder=0)
    for case, loads in enumerate(structure.loads):
        nodes = few_of(np.argwhere(loads.any(axis=-1)))
        forces = loads[*nodes.T]
        directions = _CAMERA[:2] @ forces.T / np.linalg.norm(forces, axis=1)
        draw_arrows(axes, _on_screen(structure, nodes), directions, case, "height")
