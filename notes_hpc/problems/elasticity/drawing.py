"""Pictures of a structure: its supports, loads and forced regions, and its strain energy or stress."""

from typing import TYPE_CHECKING, Any

import numpy as np

from notes_hpc.arrays import Floats, Integers
from notes_hpc.problems.elasticity.adjacency import elements_around
from notes_hpc.problems.elasticity.structure import Structure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TINTS = np.array([(50, 115, 180, 75), (0, 0, 0, 0)], dtype=np.uint8)  # forced, then designed
_CASE_COLOURS = ("tab:red", "tab:orange", "tab:purple", "tab:pink", "tab:brown")
_SUPPORT_MARKERS = {(True, True): "s", (True, False): ">", (False, True): "^"}
_MOST_ARROWS = 7  # for a load case
_ARROW_SIDES = 0.15
_DECADES = 1.5
_OVERHANGING: dict[str, Any] = {"clip_on": False, "in_layout": False}


def draw_markings(axes: "Axes", structure: Structure) -> None:
    """Draw supports, loads and forced regions over a design, so that a mistake in a job file shows.

    The axes count elements, with the first one's centre at the origin, as an image's do.
    """
    axes.imshow(_TINTS[structure.designed.view(np.uint8)])
    axes.set_autoscale_on(False)
    on_material = elements_around(~structure.passive_void) > 0
    for held, marker in _SUPPORT_MARKERS.items():
        rows, columns = np.nonzero((structure.fixed == held).all(axis=2) & on_material)
        size = 3 if len(rows) > _MOST_ARROWS else 7
        axes.plot(columns - 0.5, rows - 0.5, marker, color="tab:green", markersize=size, **_OVERHANGING)
    for case, loads in enumerate(structure.loads):
        rows, columns = few_of(np.argwhere(loads.any(axis=2))).T
        directions = loads[rows, columns].T / np.hypot(*loads[rows, columns].T)
        side = "height" if structure.height < structure.width else "width"
        draw_arrows(axes, np.array([columns - 0.5, rows - 0.5]), directions, case, side)


def few_of(nodes: Integers) -> Integers:
    """Choose the evenly spaced nodes at which a load case gets arrows."""
    step = -(-len(nodes) // _MOST_ARROWS) or 1
    return nodes[(len(nodes) - 1) % step // 2 :: step]


def draw_arrows(axes: "Axes", places: Floats, directions: Floats, case: int, side: str) -> None:
    """Draw a load case's (2, count) arrows, at a length that follows the axes' "width" or "height"."""
    style: dict[str, Any] = {
        "scale": 1 / _ARROW_SIDES,
        "scale_units": side,
        "units": "inches",
        "width": 0.015,
        "zorder": 3,
    }
    if places.size:  # a case may have only its own weight
        axes.quiver(
            *places, *directions, color=_CASE_COLOURS[case % len(_CASE_COLOURS)], **style, **_OVERHANGING
        )


def draw_strain_energy(axes: "Axes", structure: Structure, densities: Floats, displacements: Floats) -> bool:
    """Draw each element's strain energy over the mean for a unit of material. False if there is none."""
    from notes_hpc.problems.elasticity.compliance import strain_energies

    energies = strain_energies(structure, densities, displacements)
    if not energies.sum() > 0:
        return False
    decades = np.log10(np.maximum(energies / (energies.sum() / densities.sum()), 1e-30))
    image = axes.imshow(decades, cmap="inferno", vmin=-_DECADES, vmax=_DECADES, alpha=densities.clip(0, 1))
    axes.set(xticks=[], yticks=[])
    bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.02, 0, 0.03, 1)), label="strain energy\n/ mean")
    bar.set_ticks([-1, 0, 1], labels=["0.1", "1", "10"])
    return True
