"""Sparse LU with pivoting: slow, and the last resort where Cholesky breaks down."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.linalg import splu

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.structure import CORNERS, Structure, element_stiffness


def displacements(structure: Structure, young: Floats) -> Floats:
    height, width = young.shape
    numbers = np.arange(structure.fixed.size).reshape(structure.fixed.shape)
    dofs = np.concatenate([numbers[r : r + height, c : c + width] for r, c in CORNERS], axis=2).reshape(-1, 8)
    values = np.outer(young, element_stiffness()).ravel()
    matrix = coo_array((values, (dofs.repeat(8, axis=1).ravel(), np.tile(dofs, 8).ravel()))).tocsc()
    free = np.flatnonzero(~structure.fixed)
    loads = structure.loads.reshape(len(structure.loads), -1)
    solution = np.zeros_like(loads)
    solution[:, free] = splu(matrix[free][:, free], permc_spec="MMD_AT_PLUS_A").solve(loads[:, free].T).T
    return solution.reshape(structure.loads.shape)
