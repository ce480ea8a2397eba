"""Slabs joined face to face between their surroundings: a block tridiagonal system, solved and refined."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Complexes
from notes_hpc.numerics.dense import Matrix
from notes_hpc.problems.metagrating.modal.basis import Basis
from notes_hpc.problems.metagrating.modal.slabs import Slab, on_faces, parts_of, times
from notes_hpc.problems.metagrating.modal.slices import Algebra, ConicalSlab

_MAX_REFINEMENTS = 5
_LAST_STEP = 1e-7  # relative to the field; the error after it is of the order of its square


def _add_admittance(matrix: Matrix, basis: Basis, side: int) -> Matrix:
    """Add a side's admittance, which is diagonal in the waves, to a matrix in the basis's coordinates."""
    admittance, own, other, partner = (
        basis.surroundings.admittance[side],
        basis.own,
        basis.other,
        basis.partner,
    )
    rows = np.arange(len(matrix))
    if basis.is_conical:
        matrix[rows, partner] += own * other * (admittance - admittance[partner])
        admittance = own**2 * admittance + other**2 * admittance[partner]
    matrix[rows, rows] += admittance
    return matrix


class Matching(NamedTuple):
    """The factored equations `outward flux + admittance u = source` of the faces, from the substrate up."""

    basis: Basis
    slab_at: Callable[[int], Slab | ConicalSlab]  # may build the slab again, to save memory
    across: list[Matrix]  # each slab's flux on one face, for a field on the other
    inverses: list[Matrix]  # each face's field for a source there, were the face below held at zero

    @classmethod
    def build(
        cls, basis: Basis, slab_at: Callable[[int], Slab | ConicalSlab], slabs: int, algebra: Algebra
    ) -> Self:
        """Eliminate the faces from the cover down, so that power can leave every partial stack."""
        size, across, inverses = len(basis.partner), [], []
        beyond = _add_admittance(np.zeros((size, size), complex), basis, 1)
        for slab in map(slab_at, reversed(range(slabs))):
            own = (slab.even + slab.odd) * 0.5
            beyond += own
            across.append(slab.even - own)
            inverses.append(algebra.invert(beyond))
            beyond = own - algebra.multiply(algebra.multiply(across[-1], inverses[-1]), across[-1])
        inverses.append(algebra.invert(_add_admittance(beyond, basis, 0)))
        return cls(basis, slab_at, across[::-1], inverses[::-1])

    def transposed(self) -> Self:
        """Return the adjoint equations."""
        across, inverses = ([matrix.T for matrix in matrices] for matrices in (self.across, self.inverses))
        return type(self)(self.basis, lambda number: self.slab_at(number).transposed(), across, inverses)

    def _substituted(self, sources: Complexes) -> Complexes:
        faces = [self.inverses[-1] @ sources[:, -1:]]
        for face in reversed(range(len(self.across))):
            faces.insert(0, self.inverses[face] @ (sources[:, [face]] - times(self.across[face], faces[0])))
        for face, across in enumerate(self.across):
            faces[face + 1] -= self.inverses[face + 1] @ times(across, faces[face])
        return np.hstack(faces)

    def solve(self, outer_sources: Complexes) -> Complexes:
        """Return the field (coordinate, face) for sources (side, coordinate), or raise LinAlgError.

        The factors may be inexact, from a pole or a small pivot. The slabs' own flux corrects the field.
        """
        basis, sources = self.basis, np.zeros((outer_sources.shape[1], len(self.inverses)), complex)
        outer = slice(None, None, len(self.across))
        sources[:, outer] = outer_sources.T
        faces = self._substituted(sources)
        for _ in range(_MAX_REFINEMENTS):
            fluxes = np.hstack(
                [self.slab_at(number).flux(parts) for number, parts in enumerate(slab_parts(faces))]
            )
            residuals = sources - on_faces(fluxes[:, ::2], fluxes[:, 1::2])
            leaving = basis.surroundings.admittance * basis.to_waves(faces[:, outer].T)
            residuals[:, outer] -= basis.from_waves(leaving).T
            step = self._substituted(residuals)
            faces += step
            if abs(step).max() <= _LAST_STEP * abs(faces).max():
                return faces
        raise np.linalg.LinAlgError("the field on the faces does not converge")


def slab_parts(faces: Complexes) -> Complexes:
    """Return the parts (slab, coordinate, part) of a field (coordinate, face)."""
    return np.array(parts_of(faces)).T.copy()
