"""The electric and magnetic fields in and around a grating, and their picture."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.numerics.threads import one_blas_thread
from notes_hpc.problems.metagrating.modal import general
from notes_hpc.problems.metagrating.modal.basis import basis_of
from notes_hpc.problems.metagrating.modal.eigenmodes import ModalSlab
from notes_hpc.problems.metagrating.modal.matching import slab_parts
from notes_hpc.problems.metagrating.modal.response import as_slices
from notes_hpc.problems.metagrating.modal.slabs import Slab
from notes_hpc.problems.metagrating.modal.slices import ConicalSlab, Slice
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optics.light import REFLECTED, P, S
from notes_hpc.problems.optics.uniform_layers import waves_outside

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COMPONENTS = "Ex", "Ey", "Ez", "Hx", "Hy", "Hz"

_ROWS_DRAWN = 140
_MOST_LAYERS_DRAWN = 3  # wavelengths of uniform layers, on each side


def fields(stack: Stack, series: Complexes, x_nm: Floats, z_nm: Floats) -> Complexes:
    """Return the `COMPONENTS` as (6, z, x) in the plane y = 0, or NaN if the solve fails.

    z is 0 on the patterned layer's lower face, and grows towards the cover. The incident wave's E has size 1,
    and its component along s (of H for TM) has phase 0 at x = 0 on the substrate's boundary. H is multiplied
    by the impedance of vacuum. Ex jumps at a ridge's wall, so its Fourier sum rings there.
    """
    basis, slices = basis_of(stack), as_slices(stack, series)
    per_nm = basis.depth(1.0)
    x, z = per_nm * np.asarray(x_nm, float), per_nm * np.asarray(z_nm, float)
    with one_blas_thread(), np.errstate(all="ignore"):
        try:
            solutions = general.by_eigenmodes(basis, slices, per_nm * stack.thickness_nm / len(slices))
        except np.linalg.LinAlgError:
            return np.full((6, len(z), len(x)), complex(np.nan))
        orders = np.sum([weight * _orders(solution, z) for weight, solution in solutions], axis=0)
        if basis.polarisation == P:  # the solver's incident wave has H of size 1
            orders *= stack.substrate_index / basis.reference_index
        orders[3:] *= basis.reference_index
        return np.asarray(orders @ np.exp(1j * np.outer(basis.kx, x)))


def _orders(solution: general.Solution, z: Floats) -> Complexes:
    """Return the Fourier orders of the components as (6, z, order), in the solver's units."""
    orders, bottom = np.zeros((6, len(z), len(solution.basis.kx)), complex), 0.0
    orders[:, z < 0] = _outside(solution, 0, -z[z < 0])
    for number, parts in enumerate(slab_parts(solution.faces)):
        piece = solution.slice_at(number)
        depth = _modal(piece.slab.tm if isinstance(piece.slab, ConicalSlab) else piece.slab).depth
        within = (bottom <= z) & (z < bottom + depth)
        orders[:, within] = _inside(piece, parts, z[within] - bottom - depth / 2)
        bottom += depth
    orders[:, z >= bottom] = _outside(solution, 1, z[z >= bottom] - bottom)
    return orders


def _modal(slab: Slab) -> ModalSlab:
    assert isinstance(slab, ModalSlab)
    return slab


def _inside(piece: Slice, parts: Complexes, z: Floats) -> Complexes:
    """Return the components at distances from a slice's mid-plane."""
    pattern, slab = piece.pattern, piece.slab
    basis, ky = pattern.basis, pattern.basis.ky
    if isinstance(slab, ConicalSlab):
        t_parts, e_parts = slab.family_parts(parts)
        t, t_slope = _modal(slab.tm).inside(t_parts, z).sum(axis=1)
        e, e_slope = -_modal(slab.te).inside(e_parts, z).sum(axis=1)
        ex = pattern.operators[P][1] @ t
        ey = ky * pattern.inverse_permittivity @ (basis.kx[:, None] * t) + e_slope
        hx, hy = 1j * slab.a @ e, 1j * (t_slope + slab.kx_ky * e)
    else:
        u, slope = _modal(slab).inside(parts, z).sum(axis=1)
        flux, none = pattern.operators[basis.polarisation][0] @ slope, np.zeros_like(u)
        ex, ey, hx, hy = (
            (-1j * flux, none, none, u) if basis.polarisation == P else (none, u, 1j * flux, none)
        )
    # In the Hartley basis, kx also mirrors a field and multiplies it by i.
    kx_hy, kx_ey = (basis.kx[:, None] * (1j * u[::-1] if basis.is_hartley else u) for u in (hy, ey))
    ez, hz = np.linalg.solve(pattern.permittivity, ky * hx - kx_hy), kx_ey - ky * ex
    components = np.array([ex, ey, ez, hx, hy, hz]).mT
    return components if basis.is_conical else basis.to_waves(components)


def _outside(solution: general.Solution, side: int, distances: Floats) -> Complexes:
    """Return the components at distances out from one of the patterned layer's faces."""
    basis, upward = solution.basis, -1 if side == REFLECTED else 1
    size, (cosine, sine) = len(basis.kx), basis.p_axis
    on_face, arriving = np.zeros((2, 2, size), complex)
    on_face[basis.polarisations] = solution.outer_waves[side].reshape(-1, size)
    arriving[basis.polarisation, size // 2] = side == REFLECTED
    if basis.is_conical:  # H along s follows from the flux of E along p
        admittance, source = (array[side, :size] for array in basis.surroundings[:2])
        on_face[P] = -1j * upward * (source - admittance * on_face[P])
    transverse_squared, k_along_p = basis.kx**2 + basis.ky**2, basis.kx * cosine + basis.ky * sine
    ((hs, p_flux), permittivity), ((es, s_flux), _) = (
        waves_outside(basis.sides[side], transverse_squared, kind, on_face[kind], arriving[kind], distances)
        for kind in (P, S)
    )
    ep, ez = 1j * upward * p_flux, -k_along_p * hs / permittivity[:, None]
    hp, hz = -1j * upward * s_flux, k_along_p * es
    return np.array(
        [
            cosine * ep - sine * es,
            sine * ep + cosine * es,
            ez,
            cosine * hp - sine * hs,
            sine * hp + cosine * hs,
            hz,
        ]
    )


def draw(axes: "Axes", stack: Stack, series: Complexes, ridges: Sequence[Floats]) -> bool:
    """Draw a snapshot of the wave, which arrives from below, and return whether the solve succeeded.

    `ridges` are outlined. It holds rows of [start, end] in periods for each slice, from the substrate up.
    """
    wavelength_nm, periods = stack.wavelength_nm, 2 if stack.period_nm < 4 * stack.wavelength_nm else 1
    below_nm, above_nm = (
        np.cumsum([0.0, *(layer.thickness_nm for layer in layers)])
        for layers in (stack.layers_before[::-1], stack.layers_after)
    )
    width_nm, most_nm = periods * stack.period_nm, _MOST_LAYERS_DRAWN * wavelength_nm
    bottom_nm = -min(below_nm[-1], most_nm) - 0.35 * wavelength_nm
    top_nm = stack.thickness_nm + min(above_nm[-1], most_nm) + 0.7 * wavelength_nm
    columns = int(np.clip(16 * width_nm / wavelength_nm, 300, 1600))
    z_nm, x_nm = (
        np.linspace(bottom_nm, top_nm, 2 * _ROWS_DRAWN + 1)[1::2],
        np.linspace(0, width_nm, 2 * columns + 1)[1::2],
    )

    basis, is_te = basis_of(stack), stack.polarisation == "TE"
    cosine, sine = (part[stack.orders] for part in basis.p_axis)
    along_x, along_y = fields(stack, series, x_nm, z_nm)[slice(2) if is_te else slice(3, 5)].real
    field = (cosine * along_y - sine * along_x) / (1 if is_te else stack.substrate_index)
    if np.isnan(field).any():
        return False
    is_to_scale = 1 / 4 < width_nm / (top_nm - bottom_nm) < 8
    # The field inside the ridges is several times the beam's, and would wash it out.
    image = axes.imshow(
        field, cmap="RdBu_r", vmin=-2, vmax=2, origin="lower", extent=(0, width_nm, bottom_nm, top_nm)
    )
    outline = _outline(ridges, periods) * [stack.period_nm, stack.thickness_nm]
    axes.plot(*outline.T, color="black", linewidth=0.4)
    boundaries_nm = [*-below_nm, *(stack.thickness_nm + above_nm if len(above_nm) > 1 else [])]
    axes.hlines(boundaries_nm, 0, width_nm, color="black", linewidth=0.4)
    axes.set(xlim=(0, width_nm), ylim=(bottom_nm, top_nm), xlabel="x (nm)", ylabel="z (nm)")
    axes.set_aspect("equal" if is_to_scale else "auto")
    bar = axes.inset_axes((1.02, 0, 0.03, 1))
    label = f"Re {'E' if is_te else 'H'}{'s' if sine else 'y'} / incident"
    axes.figure.colorbar(image, cax=bar, label=label, ticks=[-2, 0, 2], extend="both")
    return True


def _outline(ridges: Sequence[Floats], periods: int) -> Floats:
    """Return the ridges' outline as points (x in periods, z in thicknesses), with NaN between strokes."""
    strokes = [np.empty((0, 2))]
    for number, rows in enumerate(ridges):
        low, high = number / len(ridges), (number + 1) / len(ridges)
        for start, end in np.reshape(rows, (-1, 2)):
            corners = [[start, low], [start, high], [end, high], [end, low], [np.nan, np.nan]]
            if number + 1 < len(ridges):  # the next slice covers the top
                corners.insert(2, [np.nan, np.nan])
            strokes += [
                np.add(corners, [shift - np.floor(start), 0]) for shift in range(-1, periods) if end > start
            ]
    return np.concatenate(strokes)
