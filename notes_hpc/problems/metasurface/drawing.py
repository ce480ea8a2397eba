"""A metasurface seen from above: its pattern, and the electric field on it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metasurface.objective import Corner

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

_POINTS_DRAWN = 200  # along each axis


def draw_pattern(axes: "Axes", period_nm: tuple[float, float], design: Floats) -> None:
    """Draw one period, with the material dark."""
    _show(axes, period_nm, design, cmap="gray_r", vmin=-0.05, vmax=1.2, interpolation="nearest")


def draw_face_field(axes: "Axes", device: Corner, design: Floats) -> bool:
    """Draw the size of E along the layer's upper face, and say whether the solve succeeded."""
    period_nm, shares = device.stack.period_nm, (np.arange(_POINTS_DRAWN) + 0.5) / _POINTS_DRAWN
    response, _ = device.respond(design)
    if np.isnan(response.amplitudes).any():
        return False
    size = np.linalg.norm(response.upper_field(shares * period_nm[0], shares * period_nm[1]), axis=0)
    image = _show(axes, period_nm, size, cmap="magma", vmin=0)
    if design.min() < 0.5 < design.max():
        axes.contour(
            design.T, [0.5], colors="white", linewidths=0.5, origin="lower", extent=image.get_extent()
        )
    bar = axes.inset_axes((1.02, 0, 0.03, 1))
    axes.figure.colorbar(image, cax=bar, label="|E along the top| / incident")
    return True


def _show(axes: "Axes", period_nm: tuple[float, float], values: Floats, **style: Any) -> "AxesImage":
    axes.set(xlabel="x (nm)", ylabel="y (nm)")
    return axes.imshow(values.T, origin="lower", extent=(0, period_nm[0], 0, period_nm[1]), **style)
