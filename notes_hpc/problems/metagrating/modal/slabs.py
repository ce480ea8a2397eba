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
_MAX_IMBALANCE = 1e-7
_MAX_PASSES = 5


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
        kept = square_matrices(3 + 2 * levels if levels else 2, size, like)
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

    def _spread(self, faces: Complexes) -> Complexes:
        """Undo each doubling, in place: the field midway through a slab follows from that on its faces.

        On entry the inner faces hold zero, or what `_condense` left there.
        """
        for level in reversed(range(len(self.odd_inverses))):
            ends, middles = faces[:, :: 2 << level], faces[:, 1 << level :: 2 << level]
            even = (ends[:, :-1] + ends[:, 1:]) / 2 + middles
            middles += even - times(self.odd_inverses[level], times(self.evens[level + 1], even))
        return faces

    def _condense(self, sources: Complexes) -> Complexes:
        """Pass the inner faces' sources to the two outer ones, in place, and leave what `_spread` needs."""
        for level, odd_inverse in enumerate(self.odd_inverses):
            ends, middles = sources[:, :: 2 << level], sources[:, 1 << level :: 2 << level]
            held = times(odd_inverse, middles) / 2
            share = middles / 2 - times(self.evens[level + 1], held)
            ends[:, :-1] += share
            ends[:, 1:] += share
            middles[:] = held
        return sources

    def _solve_inside(self, parts: Complexes) -> tuple[Complexes, Complexes]:
        """Return the field on every sublayer's faces, and the flux on the two outer ones."""
        count = 1 << len(self.odd_inverses)
        faces = np.zeros((len(parts), count + 1), complex)
        faces[:, ::count] = on_faces(parts[:, :1], parts[:, 1:])
        self._spread(faces)
        for _ in range(_MAX_PASSES):
            even, odd = parts_of(faces)
            fluxes = on_faces(times(self.evens[0], even), times(self.thin_odd, odd))
            is_balanced = count == 1 or abs(fluxes[:, 1:-1]).max() <= _MAX_IMBALANCE * abs(faces).max()
            self._condense(fluxes)
            if is_balanced:
                return faces, fluxes[:, ::count]
            fluxes[:, ::count] = 0
            faces -= self._spread(fluxes)
        raise np.linalg.LinAlgError("the flux between sublayers does not balance")

    def flux(self, parts: Complexes) -> Complexes:
        """Return the parts of the outward flux, from the sublayers' own maps."""
        return np.hstack(parts_of(self._solve_inside(parts)[1]))

    def _sources(self, parts: Complexes) -> Complexes:
        even, odd = parts_of(self._solve_inside(parts)[0])
        return np.hstack([times(self.mass, even), times(self.thin_odd, odd), times(self.stiffness, even)])

    def gradients(self, parts: Complexes, adjoint: Complexes) -> tuple[Complexes, Complexes]:
        """Return the derivatives by the mass and the stiffness, from one sublayer's partial fractions."""
        forward, backward = self._sources(parts), self.transposed()._sources(adjoint)
        count = forward.shape[1] // 3
        by_mass, by_stiffness = np.zeros((2, len(forward), len(forward)), complex)
        for resolvent, weight, shift in zip(self.resolvents, *self.sublayers[1:], strict=True):
            left, right = weight * times(resolvent.T, backward), times(resolvent, forward)
            left[:, 2 * count :] *= shift
            by_mass += left[:, count:] @ right[:, count:].T
            left[:, count : 2 * count] *= shift
            by_stiffness += left[:, : 2 * count] @ right[:, : 2 * count].T
        return by_mass, by_stiffness
