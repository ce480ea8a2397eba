"""Products with the stiffness, smoothing steps and transfers between grids, on one rank's nodes.

A field is (3, length): each component's nodes in C order, with a margin of zeros at both ends. An element is
stored at its first corner, and those past a side of the grid have no stiffness, so that kernels can run
through the ends of rows. They work on blocks of `BLOCK` nodes, and `starts` lists the blocks that are not
skipped. `steps` holds the distances to the next plane and to the next row.
"""

from typing import Any

import numpy as np

from notes_hpc.arrays import Integers, Singles
from notes_hpc.numerics.compiling import compiled
from notes_hpc.numerics.lanes import VECTOR_BYTES, load, magnitude, store
from notes_hpc.problems.elasticity.solid.element import Eight, corners_of, inlined, modal_forces, modes_of

BLOCK = VECTOR_BYTES // 4
# A node's own 3 x 3 block, and those of the 13 neighbours that follow it. Symmetry gives the other 13.
NEIGHBOURS = 14


@inlined
def _gather(field: Any, at: int, steps: tuple[int, int]) -> Eight:
    far, row = at + steps[0], steps[1]
    # fmt: off
    return modes_of((
        load(field, at), load(field, at + 1), load(field, at + row), load(field, at + row + 1),
        load(field, far), load(field, far + 1), load(field, far + row), load(field, far + row + 1),
    ))
    # fmt: on


@inlined
def _subtract(field: Any, at: int, vector: Any) -> None:
    store(field, at, load(field, at) - vector)


@inlined
def _subtract_face(field: Any, at: int, steps: tuple[int, int], corners: Eight) -> None:
    _subtract(field, at, corners[0])
    _subtract(field, at + steps[1], corners[2])
    _subtract(field, at + steps[0], corners[4])
    _subtract(field, at + steps[0] + steps[1], corners[6])


@compiled
def subtract_element_forces(
    residual: Any, field: Any, young: Any, lame: tuple[float, float], steps: tuple[int, int], starts: Integers
) -> None:
    """Subtract K times `field` from `residual`, element by element, in the arrays' own precision."""
    length = field.shape[1]
    for start in starts:
        for at in range(start, start + BLOCK, VECTOR_BYTES // field.itemsize):
            second, third = at + length, at + 2 * length
            a, b, c = _gather(field, at, steps), _gather(field, second, steps), _gather(field, third, steps)
            a, b, c = modal_forces(a, b, c, load(young, at), lame)
            a, b, c = corners_of(a), corners_of(b), corners_of(c)
            # A load that overlaps a recent store stalls, so the two faces are kept apart.
            _subtract_face(residual, at, steps, a)
            _subtract_face(residual, second, steps, b)
            _subtract_face(residual, third, steps, c)
            _subtract_face(residual, at + 1, steps, a[1:])
            _subtract_face(residual, second + 1, steps, b[1:])
            _subtract_face(residual, third + 1, steps, c[1:])


@inlined
def _three(array: Singles, at: int, step: int, absolute: bool) -> tuple[Any, Any, Any]:
    a, b, c = load(array, at), load(array, at + step), load(array, at + 2 * step)
    return (magnitude(a), magnitude(b), magnitude(c)) if absolute else (a, b, c)


@compiled
def subtract_stencil_forces(
    residual: Singles,
    field: Singles,
    stencil: Singles,
    steps: tuple[int, int],
    starts: Integers,
    absolute: bool,
) -> None:
    """Subtract K, or |K|, times `field`. `stencil` is (blocks, NEIGHBOURS, 3, 3, BLOCK)."""
    length = field.shape[1]
    for at in starts:
        u, v, w = _three(field, at, length, False)
        a = b = c = 0.0 * u
        for neighbour in range(NEIGHBOURS):
            place = neighbour + NEIGHBOURS - 1
            other = at + (place // 9 - 1) * steps[0] + (place // 3 % 3 - 1) * steps[1] + place % 3 - 1
            entry = 9 * (at * NEIGHBOURS + neighbour * BLOCK)
            p = _three(stencil, entry, BLOCK, absolute)
            q = _three(stencil, entry + 3 * BLOCK, BLOCK, absolute)
            r = _three(stencil, entry + 6 * BLOCK, BLOCK, absolute)
            x, y, z = _three(field, other, length, False)
            a = a + (p[0] * x + p[1] * y + p[2] * z)
            b = b + (q[0] * x + q[1] * y + q[2] * z)
            c = c + (r[0] * x + r[1] * y + r[2] * z)
            if neighbour:
                _subtract(residual, other, p[0] * u + q[0] * v + r[0] * w)
                _subtract(residual, other + length, p[1] * u + q[1] * v + r[1] * w)
                _subtract(residual, other + 2 * length, p[2] * u + q[2] * v + r[2] * w)
        _subtract(residual, at, a)
        _subtract(residual, at + length, b)
        _subtract(residual, at + 2 * length, c)


@compiled
def chebyshev_step(
    solution: Singles, change: Singles, residual: Singles, weights: Singles, number: int, starts: Integers
) -> None:
    """Take step `number`, from 0, of the Chebyshev smoother of the fourth kind (Lottes 2023)."""
    kept, gain = max(2 * number - 1, 0) / (2 * number + 3), (8 * number + 4) / (2 * number + 3)
    for component in range(3):
        for start in starts:
            at = start + component * solution.shape[1]
            step = kept * load(change, at) + gain * (load(weights, at) * load(residual, at))
            store(change, at, step)
            store(solution, at, load(solution, at) + step)


@compiled
def restrict(fine: Singles, first: int, nodes: tuple[int, ...], coarse: Singles) -> None:
    """Gather a field's forces, whose `nodes` begin at `first`, into a (3, *nodes) array of the next grid."""
    planes, rows, columns = nodes
    line, half = np.empty(2 * coarse.shape[3] + 1, np.float32), np.float32(0.5)
    for component, plane, row in np.ndindex(coarse.shape[:3]):
        line[:] = 0
        for i in range(max(2 * plane - 1, 0), min(2 * plane + 2, planes)):
            for j in range(max(2 * row - 1, 0), min(2 * row + 2, rows)):
                share, at = np.float32((1 - i % 2 / 2) * (1 - j % 2 / 2)), first + (i * rows + j) * columns
                for k in range(columns):
                    line[np.uint64(k + 1)] += share * fine[component, np.uint64(at + k)]
        for k in range(coarse.shape[3]):
            sides = line[np.uint64(2 * k)] + line[np.uint64(2 * k + 2)]
            coarse[component, plane, row, k] = line[np.uint64(2 * k + 1)] + half * sides


@compiled
def interpolate(fine: Singles, first: int, nodes: tuple[int, ...], coarse: Singles) -> None:
    """Overwrite a field by the trilinear interpolation of `coarse`. It is the transpose of `restrict`."""
    planes, rows, columns = nodes
    wide = np.zeros((3, coarse.shape[2] * columns), np.float32)  # coarse rows at the fine columns
    half, quarter = np.float32(0.5), np.float32(0.25)
    for component, plane in np.ndindex(coarse.shape[:2]):
        for row in range(coarse.shape[2]):
            for k in range(columns):
                left, right = np.uint64(k // 2), np.uint64((k + 1) // 2)
                mean = half * (coarse[component, plane, row, left] + coarse[component, plane, row, right])
                wide[plane % 2, np.uint64(row * columns + k)] = mean
        for i in range(max(2 * plane - 1, 0), min(2 * plane + 1, planes)):
            near, far = np.uint64(i // 2 % 2), np.uint64(plane % 2)
            for j in range(rows):
                at, above, below = first + (i * rows + j) * columns, j // 2 * columns, (j + 1) // 2 * columns
                for k in range(columns):
                    one, other = np.uint64(above + k), np.uint64(below + k)
                    total = wide[near, one] + wide[near, other] + wide[far, one] + wide[far, other]
                    fine[component, np.uint64(at + k)] = quarter * total
