"""The matrices of the coarse grids, P'KP, built element by element in double precision.

An element's matrix follows from those of the eight that it covers, so ranks need not talk to each other.
"""

from functools import cache

import numpy as np

from notes_hpc.arrays import Booleans, Floats, Integers, Singles
from notes_hpc.numerics.compiling import compiled
from notes_hpc.numerics.lanes import VECTOR_BYTES, load, store
from notes_hpc.problems.elasticity.solid.element import CORNERS, element_stiffness, inlined
from notes_hpc.problems.elasticity.solid.kernels import BLOCK, NEIGHBOURS

# How much of a parent's corner is in its child's, as [child, child's corner, parent's corner].
_SHARES = (1 - abs((CORNERS[:, None, None] + CORNERS[:, None]) / 2 - CORNERS)).prod(axis=-1)
# Both keep the coarse matrices definite, and neither enters the equations that are solved.
_LEAST_MODULUS = 1e-9
_FIXED_DIAGONAL = 1e-2


@cache
def reference_matrices(poisson_ratio: float) -> Floats:
    """Give (9, 24, 24) stiffnesses: each of eight children's part in its parent's, and then an element's."""
    element = element_stiffness(poisson_ratio)
    interpolations = (np.kron(shares, np.eye(3)) for shares in _SHARES)
    return np.array([*(one.T @ element @ one for one in interpolations), element])


@inlined
def _add(total: Floats, at: int, factor: float, part: Floats, start: int, count: int) -> None:
    for offset in range(0, count, VECTOR_BYTES // 8):
        store(total, at + offset, load(total, at + offset) + factor * load(part, start + offset))


@inlined
def _add_restricted_rows(matrices: Floats, source: int, target: int, child: int) -> None:
    for corner in range(8):
        for parent in range(8):
            share = _SHARES[child, corner, parent]
            if share > 0:
                _add(matrices, 576 * target + 72 * parent, share, matrices, 576 * source + 72 * corner, 72)


@compiled
def _add_to_parent(matrices: Floats, level: int, child: int) -> None:
    """Add P'KP of one level's matrix to the next level's. The first is overwritten, and so is the last."""
    work = len(matrices) - 1
    matrices[work] = 0
    _add_restricted_rows(matrices, level, work, child)
    for row in range(24):
        for column in range(24):
            matrices[level, row, column] = matrices[work, column, row]
    _add_restricted_rows(matrices, level, level + 1, child)


@compiled
def _write_element(
    matrix: Floats, element: Floats, modulus: float, fixed: Booleans, springs: Floats, i: int, j: int, k: int
) -> None:
    """Write a fine element's matrix, with its fixed components uncoupled and its share of any springs."""
    _add(matrix, 0, modulus, element, 0, 576)
    for row in range(24):
        corner = row // 3
        place = row % 3, i + corner // 4, j + corner // 2 % 2, k + corner % 2
        if fixed[place]:
            matrix[row] = matrix[:, row] = 0
            matrix[row, row] = _FIXED_DIAGONAL * modulus
        elif springs.size:
            sharers = 1
            for axis in range(1, 4):
                sharers *= 2 if 0 < place[axis] < fixed.shape[axis] - 1 else 1
            matrix[row, row] += springs[place] / sharers


@compiled
def _add_to_stencil(
    stencils: Singles, layout: Integers, factor: float, matrix: Floats, i: int, j: int, k: int
) -> None:
    flat = stencils.reshape(-1)
    for one in range(8):
        node = layout[0] + (i + one // 4) * layout[1] + (j + one // 2 % 2) * layout[2] + k + one % 2
        block = node // BLOCK * (NEIGHBOURS * 9 * BLOCK) + node % BLOCK
        for other in range(one, 8):
            line, along = 3 * (other // 4 - one // 4) + other // 2 % 2 - one // 2 % 2, other % 2 - one % 2
            neighbour = 3 * line - along if line else along
            for row in range(3):
                for column in range(3):
                    at = np.uint64(block + (9 * neighbour + 3 * row + column) * BLOCK)
                    entry = matrix[np.uint64(3 * one + row), np.uint64(3 * other + column)]
                    flat[at] += np.float32(factor * entry)


@inlined
def _child(i: int, j: int, k: int, level: int) -> int:
    """Which of its parent's children holds a fine element, so many halvings down."""
    return 4 * (i >> level & 1) + 2 * (j >> level & 1) + (k >> level & 1)


@inlined
def _is_uniform(young: Floats, is_held: Booleans, i: int, j: int, k: int) -> bool:
    """Whether the eight children that begin here are all in the grid, all free and all alike."""
    if i + 1 >= young.shape[0] or j + 1 >= young.shape[1] or k + 1 >= young.shape[2]:
        return False
    for child in range(8):
        place = i + child // 4, j + child // 2 % 2, k + child % 2
        if young[place] != young[i, j, k] or is_held[place]:
            return False
    return True


@compiled
def coarse_matrices(
    young: Floats,
    fixed: Booleans,
    springs: Floats,
    is_held: Booleans,
    references: Floats,
    halvings: int,
    stencils: Singles,
    layouts: Integers,
) -> Floats:
    """Add up the stencils of the middle grids, and give the coarsest grid's (*elements, 24, 24) matrices.

    `fixed` is (3, *nodes), and so is `springs` unless it is empty. `is_held` marks the elements that touch
    either. Row n of `layouts` places the grid n + 1 halvings down in `stencils`: its first node, and the
    steps between planes and rows.
    """
    planes, rows, columns = young.shape
    side = 1 << halvings
    coarsest = np.zeros((-(-planes // side), -(-rows // side), -(-columns // side), 24, 24))
    matrices = np.zeros((halvings + 2, 24, 24))  # of the element in hand on each grid, and room to work
    for top in np.ndindex(coarsest.shape[:3]):
        i, j, k = top[0] * side, top[1] * side, top[2] * side
        is_begun = 0  # a bit for each grid whose element in hand is not empty
        level = -1
        while level < halvings:  # depth first, so that each parent is finished before the next begins
            level = 0
            if i < planes and j < rows and k < columns:
                modulus = max(young[i, j, k], _LEAST_MODULUS)
                if halvings > 1 and (i | j | k) % 2 == 0 and _is_uniform(young, is_held, i, j, k):
                    # Their parent is a plain element of twice the size, as in most of a design's void.
                    _add_to_stencil(stencils, layouts[0], 2 * modulus, references[8], i // 2, j // 2, k // 2)
                    _add(matrices, 2 * 576, 2 * modulus, references, 576 * _child(i, j, k, 1), 576)
                    level, is_begun = 1, is_begun | 4
                elif halvings == 0 or is_held[i, j, k]:
                    _write_element(matrices[0], references[8], modulus, fixed, springs, i, j, k)
                    is_begun |= 1
                else:
                    _add(matrices, 576, modulus, references, 576 * _child(i, j, k, 0), 576)
                    is_begun |= 2
            while level < halvings:
                bit, child = 1 << level, _child(i, j, k, level)
                if is_begun & bit:
                    if level:
                        place = i >> level, j >> level, k >> level
                        _add_to_stencil(stencils, layouts[level - 1], 1.0, matrices[level], *place)
                    _add_to_parent(matrices, level, child)
                    matrices[level] = 0
                    is_begun = is_begun & ~bit | 2 * bit
                i, j, k = i ^ bit * (child % 4 == 3), j ^ bit * (child % 2), k ^ bit  # on to the next child
                if child < 7:
                    break
                level += 1
        _add(coarsest[top], 0, 1.0, matrices, 576 * halvings, 576)
        matrices[halvings] = 0
    return coarsest
