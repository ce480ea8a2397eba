"""A banded factorisation, K = U'DU, for grids so narrow that fronts would cost more than they save.

Unknowns are numbered across the shorter side first. Each has a row of the band, starting at its diagonal.
"""

import numpy as np

from notes_hpc.arrays import Booleans, Floats, Integers
from notes_hpc.numerics.simd import LANES, load, splat, store, subtract_product
from notes_hpc.problems.elasticity.adjacency import elements_around
from notes_hpc.problems.elasticity.direct.tiles import at, kernel
from notes_hpc.problems.elasticity.structure import CORNERS, Structure


class BandCholesky:
    """The banded factor of one structure."""

    def __init__(self, structure: Structure) -> None:
        height, width = structure.height, structure.width
        numbers = np.arange(structure.fixed.size).reshape(-1, min(height, width) + 1, 2)
        numbers = numbers.swapaxes(0, 1) if width > height else numbers
        self._order = np.argsort(numbers, axis=None)
        corners = np.concatenate([numbers[r : r + height, c : c + width] for r, c in CORNERS], axis=2)
        self._firsts = corners.min(axis=2).ravel()
        offsets = corners[0, 0] - self._firsts[0]
        self._reach = int(offsets.max())
        # Zeros follow each row, and whole rows follow the last, for loops that run past the end.
        self._band = np.empty((numbers.size + self._reach, self._reach + LANES))
        rows, columns = np.nonzero(offsets[:, None] <= offsets)
        places = offsets[rows] * self._band.shape[1] + offsets[columns] - offsets[rows]
        self._entries = np.column_stack([places, 8 * rows + columns])
        idle = (elements_around(~structure.passive_void) == 0)[..., None] & ~structure.loads.any(axis=0)
        self._left_out = (structure.fixed | idle).ravel()[self._order]
        self._springs = None if structure.springs is None else structure.springs.ravel()[self._order]
        self._vector = np.empty(len(self._band))

    def factorise(self, young: Floats, stiffness: Floats) -> bool:
        """Factorise for these moduli and a flat 8 x 8 element `stiffness`. False if that breaks down."""
        _assemble(self._band, self._firsts, self._entries, young.ravel(), stiffness)
        if self._springs is not None:
            self._band[: len(self._springs), 0] += self._springs
        return _eliminate(self._band, self._reach, self._left_out)

    def substitute(self, forces: Floats, solution: Floats) -> None:
        """Solve for (cases, unknowns) `forces`, writing into `solution`."""
        _substitute(self._band, self._reach, self._order, self._vector, forces, solution)


@kernel
def _assemble(band: Floats, firsts: Integers, entries: Integers, young: Floats, stiffness: Floats) -> None:
    for row in range(len(band)):
        for column in range(band.shape[1]):
            band[row, column] = 0
    for element, first in enumerate(firsts):
        start, modulus = first * band.shape[1], young[element]
        for entry in range(len(entries)):
            band.flat[at(start + entries[entry, 0])] += modulus * stiffness[at(entries[entry, 1])]


@kernel
def _eliminate(band: Floats, reach: int, left_out: Booleans) -> bool:
    """Leaves the rows of DU, with the reciprocal of D on the diagonal, or 0 for an unknown left out."""
    stride = band.shape[1]
    for row in range(len(left_out)):
        if left_out[row]:
            band[row, 0] = 0
            continue
        if not band[row, 0] > 0:
            return False
        inverse = band[row, 0] = 1 / band[row, 0]
        for step in range(1, reach + 1):
            weight, here, there = splat(band[row, step] * inverse), row * stride + step, (row + step) * stride
            for part in range(0, reach + 1 - step, LANES):
                store(
                    band,
                    there + part,
                    subtract_product(load(band, there + part), weight, load(band, here + part)),
                )
    return True


@kernel
def _substitute(
    band: Floats, reach: int, order: Integers, vector: Floats, forces: Floats, solution: Floats
) -> None:
    for case in range(len(forces)):
        for row in range(len(vector)):
            vector[row] = forces[case, at(order[row])] if row < len(order) else 0.0
        for row in range(len(order)):
            solved = vector[row] * band[row, 0]
            if solved:  # nothing happens before the first load
                for step in range(1, reach + 1):
                    vector[at(row + step)] -= solved * band[row, step]
        for row in range(len(order) - 1, -1, -1):
            total = vector[at(row)]
            for step in range(reach, 0, -1):  # the newest last, so that rows overlap in the processor
                total -= band[at(row), at(step)] * vector[at(row + step)]
            vector[at(row)] = solution[case, at(order[at(row)])] = total * band[at(row), 0]
