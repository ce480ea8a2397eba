"""Multifrontal Cholesky, K = U'U, over the elements that a design keeps.

Each box of the dissection has a dense front: the nodes that it eliminates, then those of its rim, each
group padded to whole tiles. Only nodes of kept elements take part, so the fronts are laid out afresh for
every design. No front is ever assembled: a tile is gathered from the children's Schur complements,
updated in registers and written once.
"""

from typing import NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Booleans, Floats, Integers
from notes_hpc.numerics.simd import LANES, load
from notes_hpc.problems.elasticity.direct.dissection import LEAF_ELEMENTS, TILE, Dissection
from notes_hpc.problems.elasticity.direct.tiles import (
    add_expanded,
    add_pair,
    at,
    factorise_tile,
    inlined,
    kernel,
    solve_and_store,
    store_tile,
    subtract_outer,
    zero_tile,
)

_TILE_NODES = TILE // 2
_VECTOR_NODES = LANES // 2
_LEAF_NODES = 2 * (LEAF_ELEMENTS + 1)
_END = 2**62  # closes a list of ranks
_CACHED_VALUES = 40_000  # how much of a large front's factor is worked on at once, to stay in the L2 cache

# Lists of ranks that come before the fronts' own.
_EMPTY_LIST, _LEAF_LIST, _FRONT_LISTS = 0, 1, _LEAF_NODES + 2


class Factor(NamedTuple):
    """U and the scratch space that makes it. A front stores its rows of U a column of tiles at a time."""

    values: Floats
    nodes: Integers  # each front's ranks, ascending
    fronts: Integers  # (boxes, 4): start in `nodes`, pivot nodes, rim nodes, start in `values`
    updates: Floats  # the Schur complements, a leaf's matrix, then rows of zeros
    # For a front's nodes, from each of its two children in turn:
    passed: Integers  # how many of the child's nodes come before
    rows: Integers  # where the node's rows start in `updates`
    masks: Integers  # at the first node of a vector, the lanes that the child has
    by_rank: Floats  # a right-hand side
    dense: Floats  # one front's part of it
    sums: Floats  # a vector for each of a front's rows: of partial sums, or of load cases

    @classmethod
    def allocate(cls, plan: Dissection) -> Self:
        """Allocate room that is enough for any design on the plan's grid."""
        boxes, side = len(plan.children), plan.front_unknowns + 2 * TILE
        return cls(
            values=_aligned_zeros(plan.factor_values + TILE * TILE),
            nodes=np.full(_FRONT_LISTS + plan.front_nodes + boxes, _END),
            fronts=np.zeros((boxes, 4), dtype=np.int64),
            updates=_aligned_zeros(plan.update_values + (2 * _LEAF_NODES + TILE) ** 2 + 3 * side),
            passed=np.zeros(side, dtype=np.int64),
            rows=np.zeros(side, dtype=np.int64),
            masks=np.zeros(side, dtype=np.int64),
            by_rank=np.zeros(2 * len(plan.ranks)),
            dense=_aligned_zeros(side),
            sums=_aligned_zeros(side * LANES),
        )


def _aligned_zeros(count: int) -> Floats:
    """Starting on a cache line, with a line to spare before it for loads that reach back."""
    values = np.zeros(count + 2 * TILE)
    start = TILE + -values.ctypes.data // values.itemsize % TILE
    return values[start : start + count]


@inlined
def tile_count(nodes: int) -> int:
    """Count the tiles that hold the unknowns of this many nodes."""
    return (nodes + _TILE_NODES - 1) >> 2


@inlined
def _stride(nodes: int) -> int:
    """An odd number of cache lines, so that a tile's rows fall in different cache sets."""
    return TILE * (tile_count(nodes) | 1)


@inlined
def column_start(column: int, pivots: int) -> int:
    """Find where a column of tiles starts in a front's values.

    Columns end at the diagonal among the pivots, and at the last pivot in the rim.
    """
    triangle = min(column, tile_count(pivots))
    return TILE * (_TILE_NODES * triangle * (triangle + 1) + 2 * pivots * (column - triangle))


@inlined
def _assemble_leaf(plan: Dissection, factor: Factor, box: int, young: Floats, stiffness: Floats) -> int:
    """Sum a leaf's kept elements into a matrix that stands in for a child. Returns its number of nodes."""
    elements = range(plan.element_starts[box], plan.element_starts[box + 1])
    used = 0
    for element in elements:
        if young[at(plan.elements[at(element)])] > 0:
            for corner in range(4):
                used |= 1 << plan.corners[at(element), corner]
    if not used:
        return 0
    places, matrix, first, count = factor.passed, factor.updates, plan.node_starts[box], 0
    for node in range(plan.node_starts[box + 1] - first):
        places[at(node)] = 2 * count
        factor.nodes[at(_LEAF_LIST + count)] = plan.leaf_nodes[at(first + node)]
        count += used >> node & 1
    factor.nodes[at(_LEAF_LIST + count)] = _END

    start, stride = plan.update_values, _stride(count)
    for row in range(0, 2 * count, TILE):  # nothing below the diagonal is used
        for column in range(row, 2 * count, LANES):
            store_tile(matrix, start + row * stride + column, stride, zero_tile())
    for element in elements:
        modulus = young[at(plan.elements[at(element)])]
        if modulus > 0:
            own = plan.corners[at(element)]
            rows = places[at(own[0])], places[at(own[1])], places[at(own[2])], places[at(own[3])]
            for a in range(4):
                for b in range(a, 4):
                    row, column = rows[a], rows[b]
                    here = start + min(row, column) * stride + max(row, column)
                    block = 16 * a + 2 * b if row <= column else 16 * b + 2 * a
                    add_pair(matrix, here, stiffness, block, modulus)
                    add_pair(matrix, here + stride, stiffness, block + 8, modulus)
    return count


@inlined
def _merge(factor: Factor, first: int, second: int, merged: int, rank_end: int) -> tuple[int, int]:
    """Write the union of two lists of ranks, and fill `passed`. Returns how many are pivots and rim."""
    nodes, passed, half = factor.nodes, factor.passed, len(factor.passed) // 2
    a = b = count = place = pivots = 0
    for limit in (rank_end, _END):
        pivots = count
        while True:
            from_first, from_second = nodes[at(first + a)], nodes[at(second + b)]
            node = min(from_first, from_second)
            passed[at(place)], passed[at(half + place)] = a, b
            if node < limit:
                nodes[at(merged + count)] = node
                a += from_first == node
                b += from_second == node
                count += 1
            elif place % _TILE_NODES == 0:
                break
            place += 1
    nodes[at(merged + count)] = _END
    return pivots, count - pivots


@inlined
def _map_child(factor: Factor, base: int, places: int, start: int, stride: int, zeros: int) -> None:
    for vector in range(base, base + places, _VECTOR_NODES):
        mask = 0
        for node in range(_VECTOR_NODES):
            passed = factor.passed[at(vector + node)]
            present = factor.passed[at(vector + node + 1)] - passed
            factor.rows[at(vector + node)] = start + 2 * passed * stride if present else zeros
            mask |= 3 * present << 2 * node
        factor.masks[at(vector)] = mask


@inlined
def _eliminate(
    factor: Factor, box: int, strides: tuple[int, int], update: int, fixed: Booleans, springs: Floats
) -> bool:
    """Write a front's rows of U and its Schur complement, tile by tile."""
    values, updates, passed = factor.values, factor.updates, factor.passed
    listed, pivots, rim, start = factor.fronts[box]
    pivot_tiles, stride, half = tile_count(pivots), _stride(rim), len(passed) // 2
    tiles = pivot_tiles + tile_count(rim)
    chunk = 1 + _CACHED_VALUES // (2 * TILE * pivots + 1)
    for first in range(0, tiles, chunk):
        last = min(first + chunk, tiles)
        for i in range(last):
            left, depth = start + column_start(i, pivots), TILE * min(TILE * i, 2 * pivots)
            rows, top = min(TILE, 2 * pivots - TILE * i), _TILE_NODES * i
            in_first = passed[at(top + _TILE_NODES)] > passed[at(top)]
            in_second = passed[at(half + top + _TILE_NODES)] > passed[at(half + top)]
            for j in range(max(i, first), last):
                for part in range(0, TILE, LANES):
                    tile = zero_tile()
                    for base, child_stride, has_rows in (
                        (0, strides[0], in_first),
                        (half, strides[1], in_second),
                    ):
                        place = at(base + _TILE_NODES * j + part // 2)
                        mask, column = factor.masks[place], 2 * passed[place]
                        if has_rows and mask:
                            tile = add_expanded(
                                tile, updates, factor.rows, base + top, column, child_stride, mask
                            )
                    right = start + column_start(j, pivots) + part
                    for k in range(0, depth, 2 * TILE):
                        tile = subtract_outer(tile, values, left + k, load(values, right + k))
                        tile = subtract_outer(tile, values, left + k + TILE, load(values, right + k + TILE))
                    if i >= pivot_tiles:
                        corner = TILE * ((i - pivot_tiles) * stride + j - pivot_tiles)
                        store_tile(updates, update + corner + part, stride, tile)
                    elif i == j:
                        store_tile(values, right + depth, TILE, tile)
                    else:
                        solve_and_store(values, left + depth, tile, rows, values, right + depth, TILE)
                if i == j < pivot_tiles and len(springs):
                    for row in range(rows):
                        unknown = 2 * factor.nodes[at(listed + top + (row >> 1))] + (row & 1)
                        values[at(left + depth + (TILE + 1) * row)] += springs[at(unknown)]
                if i == j < pivot_tiles and not factorise_tile(
                    values, left + depth, rows, fixed, factor.nodes, listed + top
                ):
                    return False
    return True


@inlined
def _rim(plan: Dissection, factor: Factor, box: int) -> tuple[int, int, int]:
    """What a box leaves to its parent: where its nodes and its matrix start, and the matrix's stride."""
    fronts = factor.fronts
    return fronts[box, 0] + fronts[box, 1], plan.update_starts[box], _stride(fronts[box, 2])


@kernel
def factorise(
    plan: Dissection, factor: Factor, young: Floats, stiffness: Floats, fixed: Booleans, springs: Floats
) -> bool:
    """Factorise the stiffness matrix into `factor`. False if Cholesky breaks down.

    Arrays are flat, and an element with a modulus of 0 is skipped. `fixed` is ordered by rank, and so is
    `springs` unless it is empty.
    """
    fronts, half = factor.fronts, len(factor.passed) // 2
    zeros = len(factor.updates) - 3 * len(factor.passed) + TILE
    listed, start = _FRONT_LISTS, 0
    for box in range(len(fronts)):
        if plan.children[box, 0] < 0:
            count = _assemble_leaf(plan, factor, box, young, stiffness)
            first = (_LEAF_LIST if count else _EMPTY_LIST, plan.update_values, _stride(count))
            second = (_EMPTY_LIST, 0, 0)
        else:
            first, second = (
                _rim(plan, factor, plan.children[box, 0]),
                _rim(plan, factor, plan.children[box, 1]),
            )
        pivots, rim = _merge(factor, first[0], second[0], listed, plan.rank_ends[box])
        fronts[box, 0], fronts[box, 1], fronts[box, 2], fronts[box, 3] = listed, pivots, rim, start
        tiles = tile_count(pivots) + tile_count(rim)
        _map_child(factor, 0, _TILE_NODES * tiles, first[1], first[2], zeros)
        _map_child(factor, half, _TILE_NODES * tiles, second[1], second[2], zeros)
        if not _eliminate(factor, box, (first[2], second[2]), plan.update_starts[box], fixed, springs):
            return False
        listed += pivots + rim + 1
        start += column_start(tiles, pivots)
    return True
