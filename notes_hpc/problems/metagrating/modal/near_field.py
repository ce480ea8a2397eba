"""The field along the ridges, in and around a grating, and its picture."""

from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.problems.metagrating.modal import cell_series, eigenmodes
from notes_hpc.problems.metagrating.modal.basis import basis_of
from notes_hpc.problems.metagrating.stack import Stack

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PERIODS_DRAWN = 2
_PIXELS = 140, 300


def field_along_ridges(stack: Stack, design: Floats, x_nm: Floats, z_nm: Floats) -> Complexes:
    """H_y (TM) or E_y (TE) at each (z, x), for an incident wave that is 1 at z = 0, atop the substrate."""
    basis = basis_of(stack)
    expansion = eigenmodes.expand(basis, cell_series(design, stack.orders))
    per_nm, substrate = basis.depth / stack.thickness_nm, stack.substrate_index / stack.cover_index
    z = per_nm * z_nm
    below, above = z < 0, z > basis.depth
    within = ~(below | above)
    decay = basis.admittance * np.array([[1.0 if basis.is_te else substrate], [1.0]]) ** 2

    orders = np.empty((len(z), len(basis.kx)), complex)
    orders[within] = expansion.inside(z[within] - basis.depth / 2, basis.depth)
    orders[above] = expansion.outgoing[1] * np.exp(np.outer(basis.depth - z[above], decay[1]))
    orders[below] = expansion.outgoing[0] * np.exp(np.outer(z[below], decay[0]))
    orders[below, stack.orders] += np.exp(1j * substrate * z[below])
    phases = np.outer(basis.kx, per_nm * x_nm)
    return np.asarray(orders @ (np.cos(phases) + np.sin(phases)))


def draw(axes: "Axes", stack: Stack, design: Floats) -> bool:
    """A snapshot of the wave, which arrives from below, with the ridges outlined."""
    from matplotlib.patches import StepPatch

    width_nm, margin_nm = _PERIODS_DRAWN * stack.period_nm, 0.7 * stack.wavelength_nm
    bottom_nm, top_nm = -margin_nm / 2, stack.thickness_nm + margin_nm
    z_nm, x_nm = (
        np.linspace(low, high, 2 * pixels + 1)[1::2]
        for low, high, pixels in zip((bottom_nm, 0), (top_nm, width_nm), _PIXELS, strict=True)
    )
    try:
        field = field_along_ridges(stack, design, x_nm, z_nm).real
    except np.linalg.LinAlgError:
        return False
    # The field inside the ridges is several times the beam's, and would wash it out.
    image = axes.imshow(
        field, cmap="RdBu_r", vmin=-2, vmax=2, origin="lower", extent=(0, width_nm, bottom_nm, top_nm)
    )
    heights_nm = np.tile(stack.thickness_nm * design, _PERIODS_DRAWN)
    edges_nm = np.linspace(0, width_nm, len(heights_nm) + 1)
    axes.add_artist(StepPatch(heights_nm, edges_nm, fill=False, color="black", linewidth=0.4))
    axes.axhline(0, color="black", linewidth=0.4)
    axes.set(xticks=[], yticks=[])
    bar = axes.inset_axes((1.02, 0, 0.03, 1))
    label = f"Re {'Ey' if stack.polarisation == 'TE' else 'Hy'} / incident"
    axes.figure.colorbar(image, cax=bar, label=label, ticks=[-2, 0, 2], extend="both")
    return True
