"""CHOLMOD and `solveh_banded` on any structure, each at its best, and a CPU timer.

Index maps and CHOLMOD's analysis are made once, outside the timing. Forced void is left out of the matrix,
load cases are solved together, and a gradient's element energies come from our own compiled kernel.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import solveh_banded
from scipy.sparse import csc_matrix, csr_array
from sksparse.cholmod import analyze

from notes_hpc.arrays import Floats, Integers
from notes_hpc.problems.elasticity.adjacency import elements_around
from notes_hpc.problems.elasticity.strain import unit_energies
from notes_hpc.problems.elasticity.structure import (
    CORNERS,
    Structure,
    element_stiffness,
    young_modulus,
    young_modulus_slope,
)


class Peer(ABC):
    """The entries of K's lower triangle, column by column, are one sparse product with the moduli."""

    def __init__(self, structure: Structure) -> None:
        height, width, material = structure.height, structure.width, ~structure.passive_void
        nodes = self.order(np.arange((height + 1) * (width + 1)).reshape(height + 1, -1))
        nodes = nodes[elements_around(material).ravel()[nodes] > 0]
        dofs = (2 * nodes[:, None] + [0, 1]).ravel()
        self._dofs = dofs = dofs[~structure.fixed.ravel()[dofs]]
        numbers = np.full(structure.fixed.shape, -1)
        numbers.ravel()[dofs] = np.arange(len(dofs))
        local = np.concatenate([numbers[r : r + height, c : c + width] for r, c in CORNERS], axis=2)
        local = np.where(material[..., None], local, -1).reshape(-1, 8)
        element, i, j = np.nonzero((local[:, :, None] >= local[:, None, :]) & (local[:, None, :] >= 0))
        keys, entry = np.unique(local[element, j] * len(dofs) + local[element, i], return_inverse=True)
        self.columns, self.rows = np.divmod(keys, len(dofs))
        self.loads = np.asfortranarray(structure.loads.reshape(len(structure.loads), -1)[:, dofs].T)
        self.structure = structure
        self._assembly = csr_array(
            (element_stiffness()[i, j], (entry.astype("i4"), element.astype("i4"))),
            shape=(len(keys), material.size),
        )

    @abstractmethod
    def order(self, nodes: Integers) -> Integers: ...

    @abstractmethod
    def solve(self, densities: Floats) -> Floats:
        """A column of displacements for each load case."""

    def entries(self, densities: Floats) -> Floats:
        return self._assembly @ young_modulus(densities).ravel()

    def weighted(self, forces: Floats, displacements: Floats) -> float:
        return float(np.vecdot(forces.T, displacements.T) @ self.structure.case_weights)

    def compliance(self, densities: Floats) -> float:
        return self.weighted(self.loads, self.solve(densities))

    def compliance_with_gradient(self, densities: Floats) -> tuple[float, Floats]:
        solution, nodal, energies = self.solve(densities), np.zeros(self.structure.fixed.shape), 0.0
        for weight, column in zip(self.structure.case_weights, solution.T, strict=True):
            nodal.ravel()[self._dofs] = column
            energies += weight * unit_energies(nodal)
        return self.weighted(self.loads, solution), -young_modulus_slope(densities) * energies


class Cholmod(Peer):
    def __init__(self, structure: Structure) -> None:
        super().__init__(structure)
        self._matrix = csc_matrix((np.ones(len(self.rows)), (self.rows, self.columns)))
        self._factor = analyze(self._matrix, mode="supernodal", ordering_method="natural")

    def order(self, nodes: Integers) -> Integers:
        """Geometric nested dissection."""
        if nodes.size <= 4:
            return nodes.ravel()
        nodes = nodes if nodes.shape[0] >= nodes.shape[1] else nodes.T
        cut = len(nodes) // 2
        return np.concatenate([self.order(nodes[:cut]), self.order(nodes[cut + 1 :]), nodes[cut]])

    def _factorise(self, densities: Floats) -> None:
        self._matrix.data = self.entries(densities)
        self._factor.cholesky_inplace(self._matrix)

    def solve(self, densities: Floats) -> Floats:
        self._factorise(densities)
        return np.asarray(self._factor(self.loads))

    def compliance(self, densities: Floats) -> float:
        self._factorise(densities)
        half = self._factor.solve_L(self._factor.apply_P(self.loads), use_LDLt_decomposition=False)
        return self.weighted(half, half)


class Banded(Peer):
    def __init__(self, structure: Structure) -> None:
        super().__init__(structure)
        self._band = np.empty((len(self.loads), (self.rows - self.columns).max() + 1))
        self._places = self.columns * self._band.shape[1] + self.rows - self.columns

    def order(self, nodes: Integers) -> Integers:
        """Across the shorter side first."""
        return (nodes.T if nodes.shape[1] > nodes.shape[0] else nodes).ravel()

    def solve(self, densities: Floats) -> Floats:
        self._band.fill(0)
        self._band.ravel()[self._places] = self.entries(densities)
        return np.asarray(
            solveh_banded(self._band.T, self.loads, overwrite_ab=True, lower=True, check_finite=False)
        )


def timed[T](solve: Callable[[Floats], T], inputs: Sequence[Floats], repeats: int) -> tuple[float, list[T]]:
    """CPU milliseconds for one input, and the results. An input is not repeated until all have had a turn."""
    seconds, results = np.empty((repeats, len(inputs))), []
    for repeat, index in np.ndindex(seconds.shape):
        start = time.process_time()
        results.append(solve(inputs[index]))
        seconds[repeat, index] = time.process_time() - start
    return 1e3 * seconds.min(axis=0).mean(), results[: len(inputs)]
