"""A grating's cross-section, as a picture."""

from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.geometry import runs
from notes_hpc.problems.metagrating.objective import Corner

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RIDGE_COLOUR, _METAL_COLOUR = "#2b2f38", "#c9a54b"
_DENSEST_INDEX = 4.0
_MOST_WIDTH_TO_HEIGHT = 7  # a longer period is not drawn to scale


def _colour(index: complex) -> str | tuple[float, ...]:
    """White for air, ever bluer for denser media, and gold for a metal."""
    if index.imag >= index.real:
        return _METAL_COLOUR
    density = np.clip((index.real - 1) / (_DENSEST_INDEX - 1), 0, 1) ** 0.6
    return tuple(1 - density * np.array([0.6, 0.35, 0.2]))


def draw_section(axes: "Axes", device: Corner, design: Floats) -> None:
    """Draw one period among its layers, with the substrate below and both axes in nm."""
    from matplotlib.collections import PolyCollection
    from matplotlib.patches import StepPatch

    stack, period_nm, thickness_nm = device.stack, device.stack.period_nm, device.stack.thickness_nm
    below_nm, above_nm = (
        sum(one.thickness_nm for one in side) for side in (stack.layers_before, stack.layers_after)
    )
    margin_nm = (below_nm + thickness_nm + above_nm) / 6
    media = [
        (stack.substrate_index, margin_nm),
        *stack.layers_before,
        (stack.index_between_ridges, thickness_nm),
        *stack.layers_after,
        (stack.cover_index, margin_nm),
    ]
    heights_nm = np.cumsum([-below_nm - margin_nm, *(height_nm for _, height_nm in media)])
    for (index, _), bottom_nm, top_nm in zip(media, heights_nm, heights_nm[1:], strict=False):
        axes.axhspan(bottom_nm, top_nm, color=_colour(index), linewidth=0)

    colour = _METAL_COLOUR if stack.index.imag >= stack.index.real else _RIDGE_COLOUR
    starts, lengths = runs(design)
    if device.taper.slope and len(starts):
        ridges_nm = np.stack([starts, starts + lengths], axis=1)[::2] * period_nm / len(design)
        outlines = [_tapered(start, end, thickness_nm, device.taper.slope) for start, end in ridges_nm]
        copies = [outline + np.array([shift * period_nm, 0]) for outline in outlines for shift in (-1, 0, 1)]
        axes.add_collection(PolyCollection(copies, color=colour, linewidth=0), autolim=False)
    else:
        # Not `stairs`, which would walk every cell to find limits that are known.
        edges_nm = np.linspace(0, period_nm, len(design) + 1)
        axes.add_artist(StepPatch(thickness_nm * design, edges_nm, color=colour, linewidth=0))
    width_to_height = period_nm / (heights_nm[-1] - heights_nm[0])
    axes.set(xlim=(0, period_nm), ylim=heights_nm[[0, -1]], xlabel="x (nm)", ylabel="z (nm)")
    axes.set(
        yticks=[0, round(thickness_nm)], box_aspect=1 / np.clip(width_to_height, 0.5, _MOST_WIDTH_TO_HEIGHT)
    )


def _tapered(start_nm: float, end_nm: float, thickness_nm: float, slope: float) -> Floats:
    """The corners of a ridge with these edges at mid-height. One whose walls meet ends in a point."""
    reach_nm = (end_nm - start_nm) / 2 / slope  # from mid-height to where they would
    low_nm, high_nm = -thickness_nm / 2, thickness_nm / 2
    low_nm, high_nm = (low_nm, min(high_nm, reach_nm)) if slope > 0 else (max(low_nm, reach_nm), high_nm)
    corners = [(start_nm + slope * z, z) for z in (low_nm, high_nm)]
    corners += [(end_nm - slope * z, z) for z in (high_nm, low_nm)]
    return np.array([(x_nm, z_nm + thickness_nm / 2) for x_nm, z_nm in corners])
