"""A slab in which `mass u'' = stiffness u`, as a map from u on its faces to the outward flux `mass u'`.

A field on the two faces is given by its `parts`: two columns, the even (lower + upper) / 2 and the odd
(lower - upper) / 2. The maps keep those apart. A matrix here may be real or complex, of any structure.
"""

from typing import NamedTuple, Protocol, Self

import numpy as np

from notes_hpc.arrays import Complexes
from notes_hpc.numerics.dense import Matrix, padded_copy, square_matrices
from notes_hpc.problems.metagrating.modal.doubling import Maps, double_and_mirror
from notes_hpc.problems.metagrating.modal.sublayers import Sublayers

# Between sublayers, relative to the field. The corrected flux errs by its square, and a gradient by itself.
_MAX_IMBALANCE = 1e-6


class Slab(Protocol):
    """The maps of a slab. `even` and `odd` may be inexact near a pole, but `flux` is not."""

    @property
    def even(self) -> Matrix:
        """The map of the even part."""

    @property
    def odd(self) -> Matrix:
        """The map of the odd part."""

    def transposed(self) -> Self:
        """Return the slab whose mass and stiffness, and so whose maps, are the transposes of these."""

    def flux(self, parts: Complexes) -> Complexes:
        """Return the parts of the outward flux, or raise LinAlgError if they are in doubt."""

    def gradients(self, parts: Complexes, adjoint: Complexes) -> tuple[Complexes, Complexes]:
        """Return the derivatives of sum(adjoint * flux(parts)) by each entry of the mass and stiffness."""


def times(matrix: Matrix, columns: Complexes) -> Complexes:
    """Return `matrix @ columns`, without the complex copy that NumPy would make of a real matrix."""
    if matrix.dtype == complex:
        return matrix @ columns
    return np.asarray(matrix @ np.ascontiguousarray(columns).view(float)).view(complex)


def parts_of(faces: Complexes) -> tuple[Complexes, Complexes]:
    """Return the even and the odd part in each slab between the columns of `faces`."""
    return (faces[:, :-1] + faces[:, 1:]) / 2, (faces[:, :-1] - faces[:, 1:]) / 2


def on_faces(even: Complexes, odd: Complexes) -> Complexes:
    """Return the sum on each face of what the slabs beside it have there, given their parts."""
    faces = np.zeros((len(even), even.shape[1] + 1), complex)
    faces[:, :-1] = even + odd
    faces[:, 1:] += even - odd
    return faces


class DoubledSlab(NamedTuple):
    """A slab made of 2^n sublayers, which have no pole and so serve to check and correct its maps."""

    sublayers: Sublayers
    odd: Matrix
    thin_odd: Matrix
    evens: Matrix
    odd_inverses: Matrix
    mass: Matrix  # this and the next two are empty unless a gradient is wanted
    stiffness: Matrix
    resolvents: Matrix

    @classmethod
    def build(
        cls, mass: Matrix, stiffness: Matrix, sublayers: Sublayers, structure: int, *, with_gradient: bool
    ) -> Self:
        """Compute the maps."""
        size, levels, like = len(mass), sublayers.doublings, np.empty(0, stiffness.dtype)
        kept = square_matrices(2 + 3 * levels if levels < 2 else 3 + 2 * levels, size, like)
        spare = square_matrices(3 + (len(sublayers.shifts) if with_gradient else 1), size, like)
        maps = Maps(
            mass=padded_copy(mass, like),
            stiffness=padded_copy(stiffness, like),
            odd=kept[0],
            whole_odd=kept[-1] if levels else spare[0],
            scratch=spare[1],
            evens=kept[1 : 2 + levels],
            odd_inverses=kept[2 + levels : -1] if levels else spare[2:3],
            resolvents=spare[3:],
        )
        double_and_mirror(maps, sublayers, structure)
        kept = kept[:, :size, :size]
        for_gradient = (mass, stiffness, spare[3:, :size, :size]) if with_gradient else (like, like, like)
        odd = kept[-1 if levels else 0]
        return cls(sublayers, odd, kept[0], kept[1 : 2 + levels], kept[2 + levels : -1], *for_gradient)

    @property
    def even(self) -> Matrix:
        """The map of the even part."""
        return np.asarray(self.evens[-1])

    def transposed(self) -> Self:
        """Return the slab whose matrices are the transposes of these."""
        return type(self)(self.sublayers, *(matrices.mT for matrices in self[1:]))

    def _thin_parts(self, parts: Complexes) -> tuple[Complexes, Complexes]:
        """Undo each doubling: the field midway through a slab follows from the even part on its faces."""
        even, odd = parts[:, :1], parts[:, 1:]
        for level in reversed(range(len(self.odd_inverses))):
            half_drop = times(self.odd_inverses[level], times(self.evens[level + 1], even)) / 2
            middle, odd, shape = even - half_drop, odd / 2, (len(even), -1)
            even = np.stack([middle + odd, middle - odd], axis=2).reshape(shape)
            odd = np.stack([odd + half_drop, odd - half_drop], axis=2).reshape(shape)
        return even, odd

    def flux(self, parts: Complexes) -> Complexes:
        """Return the parts of the flux of the sublayers, with their imbalance passed on to the two faces."""
        even, odd = self._thin_parts(parts)
        fluxes = on_faces(times(self.evens[0], even), times(self.thin_odd, odd))
        if not abs(fluxes[:, 1:-1]).max(initial=0) <= _MAX_IMBALANCE * abs(even).max(initial=abs(odd).max()):
            raise np.linalg.LinAlgError("the flux between sublayers does not balance")
        for level, odd_inverse in enumerate(self.odd_inverses):
            middles, fluxes = fluxes[:, 1::2], fluxes[:, ::2]
            share = (middles - times(self.evens[level + 1], times(odd_inverse, middles))) / 2
            fluxes[:, :-1] += share
            fluxes[:, 1:] += share
        return np.hstack(parts_of(fluxes))

    def _sources(self, parts: Complexes) -> Complexes:
        even, odd = self._thin_parts(parts)
        return np.hstack([times(self.mass, even), times(self.thin_odd, odd), times(self.stiffness, even)])

    def gradients(self, parts: Complexes, adjoint: Complexes) -> tuple[Complexes, Complexes]:
        """Return the derivatives by the mass and the stiffness, from one sublayer's partial fractions."""
        forward, backward = self._sources(parts), self.transposed()._sources(adjoint)
        count, (_, weights, shifts) = forward.shape[1] // 3, self.sublayers
        right = np.stack([times(resolvent, forward) for resolvent in self.resolvents], axis=1)
        left = np.stack([times(resolvent.T, backward) for resolvent in self.resolvents], axis=1)
        factors = np.repeat(np.column_stack([weights, weights * shifts]), count, axis=1)
        by_mass, by_stiffness = (
            (left[..., columns] * factors).reshape(len(left), -1)
            @ right[..., columns].reshape(len(left), -1).T
            for columns in (slice(count, None), slice(2 * count))
        )
        return by_mass, by_stiffness
