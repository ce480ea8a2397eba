"""The direct solve on a solid's coarsest grid, by a banded Cholesky factorisation in double precision.

Several ranks share it in two halves. Each half eliminates its planes from its own end of the solid towards
the plane between them, which adds nothing to the band. Every rank then solves that one plane.
"""

from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from notes_hpc.arrays import Floats, Singles
from notes_hpc.numerics.compiling import compiled
from notes_hpc.problems.elasticity.solid.cost import band_shape
from notes_hpc.problems.elasticity.solid.element import CORNERS
from notes_hpc.problems.elasticity.solid.slab import Slab

_DIAGONAL_SHIFT = 1e-14  # relative, against rounding in the factorisation


@compiled
def _add_to_band(band: Floats, elements: Floats, backwards: bool) -> None:
    """Add (*elements, 24, 24) matrices to a band, whose row n holds column n from the diagonal down."""
    planes, rows, columns = len(elements), elements.shape[1] + 1, elements.shape[2] + 1
    offsets = 3 * (((CORNERS[:, 0] ^ backwards) * rows + CORNERS[:, 1]) * columns + CORNERS[:, 2])
    places = offsets.repeat(3) + np.arange(24) % 3
    for i, j, k in np.ndindex(elements.shape[:3]):
        first = 3 * (((planes - 1 - i if backwards else i) * rows + j) * columns + k)
        for one in range(24):
            for other in range(24):
                if places[other] >= places[one]:
                    band[first + places[one], places[other] - places[one]] += elements[i, j, k, one, other]


class CoarsestGrid:
    """The factors of this rank's half of the coarsest grid, or of all of it if there is no other half."""

    def __init__(self, slab: Slab, elements: tuple[int, ...]) -> None:
        self.slab, self._elements, team = slab, elements, slab.team
        self._is_split = team.working > 1
        self._is_second = self._is_split and team.rank >= team.working // 2
        middle = team.working // 2 * elements[0] // team.working if self._is_split else elements[0]
        self._planes = range(middle, elements[0]) if self._is_second else range(middle)
        self._speaks_for_half = team.rank in (0, team.working - 1)
        self._face = 3 * (elements[1] + 1) * (elements[2] + 1)  # the unknowns in a plane
        self._band = np.zeros((self._face * (len(self._planes) + 1), band_shape(elements)[1]))
        self._last_factor = self._middle_factor = np.empty((0, 0))

    def factorise(self, matrices: Floats) -> bool:
        """Take this rank's (*elements, 24, 24) matrices, and say alike on every rank whether that worked."""
        team, band = self.slab.team, self._band
        if team.communicator and not team.size == team.working == 2:  # two ranks have their halves already
            whole = np.zeros((*self._elements, 24, 24))
            whole[self.slab.first_plane :][: len(matrices)] = matrices
            team.fill_in(whole)
            matrices = whole[self._planes.start : self._planes.stop]
        band[:] = 0
        _add_to_band(band, matrices, self._is_second)
        band[:, 0] *= 1 + _DIAGONAL_SHIFT
        if not self._is_split:
            return not lapack.dpbtrf(band.T, lower=True, overwrite_ab=True)[1]

        # A half may have no support of its own, so springs hold the middle plane until the halves are joined.
        last = band[-self._face :]
        springs = last[:, 0].copy()
        last[:, 0] += springs
        if team.total(lapack.dpbtrf(band.T, lower=True, overwrite_ab=True)[1] != 0):
            return False
        rows, columns = np.tril_indices(self._face)
        self._last_factor = factor = np.zeros((self._face, self._face))
        factor[rows, columns] = last[columns, rows - columns]
        self._middle_factor, failure = lapack.dpotrf(self._joined(factor @ factor.T - np.diag(springs)))
        return not team.total(failure != 0)

    def solve(self, forces: Floats | Singles) -> Any:
        """Give this rank's (3, *nodes) displacements, under forces that add up over the ranks."""
        slab, whole = self.slab, np.zeros((*(count + 1 for count in self._elements), 3))
        own = slab.part_of(whole.transpose(3, 0, 1, 2))
        own[:] = forces
        slab.team.fill_in(whole)  # at most two ranks add to a node, so their order does not matter
        half = whole[self._planes.start : self._planes.stop + 1]
        if self._is_second:
            half = half[::-1]
            half[-1] = 0  # the first half has the middle plane's forces
        band, reach = self._band.T, self._band.shape[1] - 1
        values = blas.dtbsv(reach, band, half.ravel(), lower=True)
        if self._is_split:
            middle = self._joined(self._last_factor @ values[-self._face :])
            values[-self._face :] = (
                middle := lapack.dpotrs(self._middle_factor, middle)[0]
            ) @ self._last_factor
        values = blas.dtbsv(reach, band, values, lower=True, trans=True, overwrite_x=True)
        if self._is_split:  # or the halves would differ there by their rounding
            values[-self._face :] = middle
        half[:] = values.reshape(half.shape)
        return own

    def _joined(self, values: Floats) -> Floats:
        """Add up an array of the two halves."""
        total = values if self._speaks_for_half else np.zeros_like(values)
        self.slab.team.fill_in(total)
        return total
