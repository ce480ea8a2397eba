"""A stack as the solver sees it: in its own units, and in the coordinates that make its matrices simplest.

Lengths are in 1/k of the gaps, and permittivities are relative to theirs. Nothing here depends on the
patterned layer's thickness, which a search may change on every solve.

| Light | The field on a face | Its coordinates |
|---|---|---|
| Normal | Ey or Hy | The Hartley basis cas(2 pi m x), in which every matrix is symmetric |
| Oblique, in the xz plane | Ey or Hy | Fourier orders |
| Conical | Ex and Ey | Fourier orders of Ex, then those of Ey |
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from notes_hpc.arrays import Complexes, Floats, Integers
from notes_hpc.numerics.dense import GENERAL, HERMITIAN, SYMMETRIC
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optics.light import P, S, plane_of_incidence
from notes_hpc.problems.optics.surroundings import Surroundings, surroundings_of
from notes_hpc.problems.optics.uniform_layers import Side, side_of


@dataclass(frozen=True, eq=False)
class Basis:
    """A stack's constants. The waves are its orders, in each polarisation that the light can excite."""

    reference_index: float
    wavelength_nm: float  # in the reference medium
    kx: Floats
    ky: float
    p_axis: tuple[Floats, Floats]  # the x and y parts of each order's unit vector p
    ridge: complex  # a permittivity: a float if both are real, which selects real arithmetic
    gap: complex
    sides: tuple[Side, Side]
    polarisation: int  # of the incident wave
    is_conical: bool
    is_hartley: bool
    is_lossless: bool
    surroundings: Surroundings  # with arrays of shape (side, wave)
    # The unitary map from coordinates to waves: wave i is own[i] u[i] + other[i] u[partner[i]].
    own: Complexes
    other: Complexes
    partner: Integers

    @property
    def structure(self) -> int:
        """The structure of the patterned layer's matrices."""
        return SYMMETRIC if self.is_hartley else HERMITIAN if isinstance(self.ridge, float) else GENERAL

    @property
    def polarisations(self) -> slice:
        """The polarisations that the waves have."""
        return slice(None) if self.is_conical else slice(self.polarisation, self.polarisation + 1)

    def depth(self, length_nm: float) -> float:
        """Convert a length to the solver's units."""
        return 2 * np.pi * length_nm / self.wavelength_nm

    def to_waves(self, coordinates: Complexes) -> Complexes:
        """Convert a field, along the last axis."""
        return self.own * coordinates + self.other * coordinates[..., self.partner]

    def from_waves(self, waves: Complexes) -> Complexes:
        """Undo `to_waves`."""
        return self.own.conj() * waves + (self.other.conj() * waves)[..., self.partner]


def basis_of(stack: Stack) -> Basis:
    """Return the stack's basis, which is the same object for every thickness and target."""
    return _basis_of((*stack[:2], 0.0, *stack[3:6], 0, *stack[7:]))  # `_replace` is five times slower


@lru_cache(maxsize=256)
def _basis_of(fields: tuple[object, ...]) -> Basis:
    stack = Stack._make(fields)
    reference = abs(stack.index_between_ridges)
    kx, ky = stack.wavevectors(reference)
    ridge, gap = (complex(index / reference) ** 2 for index in (stack.index, stack.index_between_ridges))
    below = side_of(stack.layers_before[::-1], stack.substrate_index, stack.wavelength_nm, reference)
    above = side_of(stack.layers_after, stack.cover_index, stack.wavelength_nm, reference)
    polarisation = S if stack.polarisation == "TE" else P
    surroundings = surroundings_of((below, above), kx**2 + ky**2, stack.orders, polarisation)

    cosine, sine = plane_of_incidence(kx, ky, stack.azimuth_deg)
    order, is_conical = np.arange(len(kx)), bool(sine.any())
    is_hartley = not is_conical and not kx[stack.orders]
    if is_conical:
        surroundings = surroundings.for_electric_field()
        own, other, partner = np.r_[cosine, cosine], np.r_[sine, -sine], np.r_[order + len(kx), order]
    else:
        own = np.full(len(kx), (1 - 1j) / 2 if is_hartley else 1)
        other, partner = 1 - own, order[::-1].copy()
    kinds = slice(None) if is_conical else polarisation
    is_real = not (ridge.imag or gap.imag)
    return Basis(
        reference_index=reference,
        wavelength_nm=stack.wavelength_nm / reference,
        kx=kx,
        ky=ky,
        p_axis=(cosine, sine),
        ridge=ridge.real if is_real else ridge,
        gap=gap.real if is_real else gap,
        sides=(below, above),
        polarisation=polarisation,
        is_conical=is_conical,
        is_hartley=is_hartley,
        is_lossless=stack.is_lossless,
        surroundings=Surroundings(*(array[:, kinds].reshape(2, -1).copy() for array in surroundings)),
        own=own + 0j,
        other=other + 0j,
        partner=partner,
    )
