"""Products with the stiffness, smoothing steps and transfers between grids, on one rank's nodes.

A field is (3, length): each component's nodes in C order, with a margin of zeros at both ends. An element is
stored at its first corner, and those past a side of the grid have no stiffness, so that kernels can run
through the ends of rows. They work on blocks of `BLOCK` nodes, and `starts` lists the blocks that are not
skipped. `steps` holds the distances to the next plane and to the next row.

A load that partly overlaps a recent store stalls. So forces on the next node along a row are moved there in
registers, and the last lane's wait in `carried` for the next vector.
"""

from typing import Any

import numpy as np

from notes_hpc.arrays import Integers, Singles
from notes_hpc.numerics.compiling import compiled
from notes_hpc.numerics.lanes import VECTOR_BYTES, load, magnitude, shifted, store
from notes_hpc.problems.elasticity.solid.element import Eight, inlined, modal_forces, modes_of

type Three = tuple[Any, Any, Any]  # a vector for each component

BLOCK = VECTOR_BYTES // 4
# A node's own 3 x 3 block, and those of the 13 neighbours that follow it. Symmetry gives the other 13.
# Each three in a row are stored from right to left, as they are read: streaming from memory needs that order.
NEIGHBOURS = 14


@inlined
def _slot(work: Any, number: int) -> int:
    return int(number * (VECTOR_BYTES // work.itemsize))


@inlined
def _gather(field: Any, at: int, steps: tuple[int, int], modes: Any, first: int) -> None:
    far, row = at + steps[0], steps[1]
    # fmt: off
    values = modes_of((
        load(field, at), load(field, at + 1), load(field, at + row), load(field, at + row + 1),
        load(field, far), load(field, far + 1), load(field, far + row), load(field, far + row + 1),
    ))
    # fmt: on
    for mode in range(1, 8):
        store(modes, _slot(modes, first + mode), values[mode])


@inlined
def _eight(work: Any, first: int) -> Eight:
    at, n = _slot(work, first), _slot(work, 1)
    # fmt: off
    return (
        load(work, at), load(work, at + n), load(work, at + 2 * n), load(work, at + 3 * n),
        load(work, at + 4 * n), load(work, at + 5 * n), load(work, at + 6 * n), load(work, at + 7 * n),
    )
    # fmt: on


@inlined
def _forces(modes: Any, young: Any, lame: tuple[float, float]) -> tuple[Eight, ...]:
    return modal_forces(_eight(modes, 0), _eight(modes, 8), _eight(modes, 16), young, lame)


@inlined
def _subtract(field: Any, at: int, vector: Any) -> None:
    store(field, at, load(field, at) - vector)


@inlined
def _moved_on(carried: Any, slot: int, vector: Any) -> Any:
    at = _slot(carried, slot)
    earlier = load(carried, at)
    store(carried, at, vector)
    return shifted(earlier, vector)


@inlined
def _scatter(field: Any, at: int, steps: tuple[int, int], v: Eight, carried: Any, slot: int) -> None:
    """Subtract forces on the modes from the corners, by the transpose of `modes_of`."""
    a = _moved_on(carried, slot, v[0] + v[1]) + (v[0] - v[1])
    b = _moved_on(carried, slot + 1, v[2] + v[3]) + (v[2] - v[3])
    c = _moved_on(carried, slot + 2, v[4] + v[5]) + (v[4] - v[5])
    d = _moved_on(carried, slot + 3, v[6] + v[7]) + (v[6] - v[7])
    a, b, c, d = a - c, b - d, a + c, b + d
    _subtract(field, at, a - b)
    _subtract(field, at + steps[1], a + b)
    _subtract(field, at + steps[0], c - d)
    _subtract(field, at + steps[0] + steps[1], c + d)


@compiled
def subtract_element_forces(
    residual: Any, field: Any, young: Any, lame: tuple[float, float], steps: tuple[int, int], starts: Integers
) -> None:
    """Subtract K times `field` from `residual`, element by element, in the arrays' own precision.

    `starts` must cover the node after each element that has any stiffness.
    """
    # An element's 21 modes do not fit in registers, so each component's forces read theirs from memory.
    modes, carried = np.zeros(24 * BLOCK, field.dtype), np.zeros(12 * BLOCK, field.dtype)
    length = field.shape[1]
    for start in starts:
        for at in range(start, start + BLOCK, VECTOR_BYTES // field.itemsize):
            for component in range(3):
                _gather(field, at + component * length, steps, modes, 8 * component)
            _scatter(residual, at, steps, _forces(modes, load(young, at), lame)[0], carried, 0)
            _scatter(residual, at + length, steps, _forces(modes, load(young, at), lame)[1], carried, 4)
            _scatter(residual, at + 2 * length, steps, _forces(modes, load(young, at), lame)[2], carried, 8)


@inlined
def _three(array: Singles, at: int, step: int, absolute: bool) -> Three:
    a, b, c = load(array, at), load(array, at + step), load(array, at + 2 * step)
    return (magnitude(a), magnitude(b), magnitude(c)) if absolute else (a, b, c)


@inlined
def _couple(stencil: Singles, entry: int, own: Three, other: Three, sums: Three, absolute: bool) -> Any:
    """Add a block's forces on its own node to `sums`, and give those on the other node too."""
    p = _three(stencil, entry, BLOCK, absolute)
    q = _three(stencil, entry + 3 * BLOCK, BLOCK, absolute)
    r = _three(stencil, entry + 6 * BLOCK, BLOCK, absolute)
    (u, v, w), (x, y, z) = own, other
    return (
        sums[0] + (p[0] * x + p[1] * y + p[2] * z),
        sums[1] + (q[0] * x + q[1] * y + q[2] * z),
        sums[2] + (r[0] * x + r[1] * y + r[2] * z),
    ), (p[0] * u + q[0] * v + r[0] * w, p[1] * u + q[1] * v + r[1] * w, p[2] * u + q[2] * v + r[2] * w)


@inlined
def _joined(here: Three, onward: Three, carried: Singles, slot: int) -> Three:
    return (
        here[0] + _moved_on(carried, slot, onward[0]),
        here[1] + _moved_on(carried, slot + 1, onward[1]),
        here[2] + _moved_on(carried, slot + 2, onward[2]),
    )


@inlined
def _subtract_three(field: Singles, at: int, forces: Three) -> None:
    _subtract(field, at, forces[0])
    _subtract(field, at + field.shape[1], forces[1])
    _subtract(field, at + 2 * field.shape[1], forces[2])


@compiled
def subtract_stencil_forces(
    residual: Singles,
    field: Singles,
    stencil: Singles,
    steps: tuple[int, int],
    starts: Integers,
    absolute: bool,
) -> None:
    """Subtract K, or |K|, times `field`, on every block. `stencil` is (blocks, NEIGHBOURS, 3, 3, BLOCK)."""
    length, size, carried = field.shape[1], 9 * BLOCK, np.zeros(27 * BLOCK, np.float32)
    for at in starts:
        entry, own = 9 * NEIGHBOURS * at, _three(field, at, length, False)
        zero = 0.0 * own[0]
        sums = _couple(stencil, entry, own, own, (zero, zero, zero), absolute)[0]
        sums, onward = _couple(
            stencil, entry + size, own, _three(field, at + 1, length, False), sums, absolute
        )
        sums = _joined(sums, onward, carried, 24)
        for line in range(4):  # the next row, and three rows of the next plane, with three neighbours each
            node = at - 1 + (steps[0] + (line - 2) * steps[1] if line else steps[1])
            first = entry + (3 * line + 2) * size
            right, middle = _three(field, node + 2, length, False), _three(field, node + 1, length, False)
            sums, c = _couple(stencil, first, own, right, sums, absolute)
            sums, b = _couple(stencil, first + size, own, middle, sums, absolute)
            b, left = _joined(b, c, carried, 6 * line), _three(field, node, length, False)
            sums, a = _couple(stencil, first + 2 * size, own, left, sums, absolute)
            _subtract_three(residual, node, _joined(a, b, carried, 6 * line + 3))
        _subtract_three(residual, at, sums)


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
