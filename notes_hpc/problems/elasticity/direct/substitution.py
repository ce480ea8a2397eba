"""Forward and back substitution with the multifrontal factor, for one load case or for several at once."""

from notes_hpc.arrays import Floats
from notes_hpc.numerics.simd import LANES, load, multiply, splat, store, subtract_product
from notes_hpc.problems.elasticity.direct.dissection import TILE, Dissection
from notes_hpc.problems.elasticity.direct.frontal import Factor, column_start, tile_count
from notes_hpc.problems.elasticity.direct.tiles import (
    at,
    inlined,
    kernel,
    load_tile,
    solve_and_store,
    store_tile,
    subtract_outer,
)

_TAIL = TILE - LANES  # where the last vector of a tile's row starts


@inlined
def _gather(factor: Factor, vector: Floats, listed: int, count: int, place: int) -> None:
    for part in range(0, TILE, LANES):  # padding must be zero
        store(factor.dense, place + (count >> 2) * TILE + part, splat(0.0))
    for node in range(count):
        rank = factor.nodes[at(listed + node)]
        factor.dense[at(place + 2 * node)] = vector[at(2 * rank)]
        factor.dense[at(place + 2 * node + 1)] = vector[at(2 * rank + 1)]


@inlined
def _scatter(factor: Factor, vector: Floats, listed: int, count: int, place: int) -> None:
    for node in range(count):
        rank = factor.nodes[at(listed + node)]
        vector[at(2 * rank)] = factor.dense[at(place + 2 * node)]
        vector[at(2 * rank + 1)] = factor.dense[at(place + 2 * node + 1)]


@inlined
def _forward(factor: Factor, box: int, vector: Floats) -> None:
    values, dense = factor.values, factor.dense
    listed, pivots, rim, start = factor.fronts[box]
    loaded = False
    for node in range(listed, listed + pivots):
        rank = factor.nodes[at(node)]
        loaded |= (vector[at(2 * rank)] != 0) | (vector[at(2 * rank + 1)] != 0)
    if not loaded:  # a point load reaches only the boxes around it
        return
    _gather(factor, vector, listed, pivots, 0)
    _gather(factor, vector, listed + pivots, rim, TILE * tile_count(pivots))
    for j in range(tile_count(pivots) + tile_count(rim)):
        column, above = start + column_start(j, pivots), min(TILE * j, 2 * pivots)
        # The two ends are one and the same where a vector holds a whole row.
        head, tail = load(dense, TILE * j), load(dense, TILE * j + _TAIL)
        for row in range(above):
            known = splat(dense[at(row)])
            head = subtract_product(head, known, load(values, column + TILE * row))
            tail = subtract_product(tail, known, load(values, column + TILE * row + _TAIL))
        store(dense, TILE * j, head)
        store(dense, TILE * j + _TAIL, tail)
        for row in range(above, min(TILE * (j + 1), 2 * pivots)):
            here = column + TILE * (row - j)
            solved = dense[at(row)] = dense[at(row)] * values[at(here + row)]
            for later in range(row + 1, TILE * (j + 1)):
                dense[at(later)] -= solved * values[at(here + later)]
    _scatter(factor, vector, listed, pivots, 0)
    _scatter(factor, vector, listed + pivots, rim, TILE * tile_count(pivots))


@inlined
def _backward(factor: Factor, box: int, vector: Floats) -> None:
    values, dense, sums = factor.values, factor.dense, factor.sums
    listed, pivots, rim, start = factor.fronts[box]
    _gather(factor, vector, listed, pivots, 0)
    _gather(factor, vector, listed + pivots, rim, TILE * tile_count(pivots))
    for row in range(2 * pivots):
        store(sums, LANES * row, splat(0.0))
    # Column by column, so that the whole factor is read as one stream.
    for j in range(tile_count(pivots) + tile_count(rim) - 1, -1, -1):
        column, above = start + column_start(j, pivots), min(TILE * j, 2 * pivots)
        for row in range(min(TILE * (j + 1), 2 * pivots) - 1, above - 1, -1):
            here, total = column + TILE * (row - j), dense[at(row)]
            for index in range(LANES):
                total += sums[at(LANES * row + index)]
            for later in range(TILE * (j + 1) - 1, row, -1):
                total -= values[at(here + later)] * dense[at(later)]
            dense[at(row)] = total * values[at(here + row)]
        head, tail = load(dense, TILE * j), load(dense, TILE * j + _TAIL)
        for row in range(above - 1, -1, -1):
            partial = subtract_product(load(sums, LANES * row), load(values, column + TILE * row), head)
            if _TAIL:
                partial = subtract_product(partial, load(values, column + TILE * row + _TAIL), tail)
            store(sums, LANES * row, partial)
    _scatter(factor, vector, listed, pivots, 0)


@kernel
def substitute(plan: Dissection, factor: Factor, forces: Floats, solution: Floats) -> None:
    """Solve U'U solution = forces, both flat. Nodes that the factor leaves out keep their forces."""
    by_rank = factor.by_rank
    for node, rank in enumerate(plan.ranks):
        by_rank[at(2 * rank)], by_rank[at(2 * rank + 1)] = forces[at(2 * node)], forces[at(2 * node + 1)]
    for box in range(len(factor.fronts)):
        _forward(factor, box, by_rank)
    for box in range(len(factor.fronts) - 1, -1, -1):
        if factor.fronts[box, 1]:
            _backward(factor, box, by_rank)
    for node, rank in enumerate(plan.ranks):
        solution[at(2 * node)], solution[at(2 * node + 1)] = by_rank[at(2 * rank)], by_rank[at(2 * rank + 1)]


# Below, each unknown is a vector with a load case in each lane, so the factor is read once for them all.


@inlined
def _gather_cases(factor: Factor, vectors: Floats, listed: int, count: int, place: int) -> None:
    for row in range(2 * count):
        rank = factor.nodes[at(listed + (row >> 1))]
        store(factor.sums, LANES * (place + row), load(vectors, LANES * (2 * rank + (row & 1))))
    for row in range(2 * count, TILE * tile_count(count)):
        store(factor.sums, LANES * (place + row), splat(0.0))


@inlined
def _scatter_cases(factor: Factor, vectors: Floats, listed: int, count: int, place: int) -> None:
    for row in range(2 * count):
        rank = factor.nodes[at(listed + (row >> 1))]
        store(vectors, LANES * (2 * rank + (row & 1)), load(factor.sums, LANES * (place + row)))


@inlined
def _forward_cases(factor: Factor, box: int, vectors: Floats) -> None:
    values, dense = factor.values, factor.sums
    listed, pivots, rim, start = factor.fronts[box]
    _gather_cases(factor, vectors, listed, pivots, 0)
    loaded = False
    for index in range(2 * pivots * LANES):
        loaded |= dense[at(index)] != 0
    if not loaded:
        return
    _gather_cases(factor, vectors, listed + pivots, rim, TILE * tile_count(pivots))
    for j in range(tile_count(pivots) + tile_count(rim)):
        column, above, place = start + column_start(j, pivots), min(TILE * j, 2 * pivots), LANES * TILE * j
        tile = load_tile(dense, place, LANES)
        for row in range(above):
            tile = subtract_outer(tile, values, column + TILE * row, load(dense, LANES * row))
        if j < tile_count(pivots):
            solve_and_store(values, column + TILE * above, tile, 2 * pivots - above, dense, place, LANES)
        else:
            store_tile(dense, place, LANES, tile)
    _scatter_cases(factor, vectors, listed, pivots, 0)
    _scatter_cases(factor, vectors, listed + pivots, rim, TILE * tile_count(pivots))


@inlined
def _backward_cases(factor: Factor, box: int, vectors: Floats) -> None:
    values, dense = factor.values, factor.sums
    listed, pivots, rim, start = factor.fronts[box]
    _gather_cases(factor, vectors, listed, pivots, 0)
    _gather_cases(factor, vectors, listed + pivots, rim, TILE * tile_count(pivots))
    for j in range(tile_count(pivots) + tile_count(rim) - 1, -1, -1):
        column, above = start + column_start(j, pivots), min(TILE * j, 2 * pivots)
        for row in range(min(TILE * (j + 1), 2 * pivots) - 1, above - 1, -1):
            here, total = column + TILE * (row - j), load(dense, LANES * row)
            for later in range(TILE * (j + 1) - 1, row, -1):
                total = subtract_product(total, splat(values[at(here + later)]), load(dense, LANES * later))
            store(dense, LANES * row, multiply(total, splat(values[at(here + row)])))
        known = load_tile(dense, LANES * TILE * j, LANES)
        for row in range(above - 1, -1, -1):
            total = load(dense, LANES * row)
            for index in range(TILE):
                total = subtract_product(total, splat(values[at(column + TILE * row + index)]), known[index])
            store(dense, LANES * row, total)
    _scatter_cases(factor, vectors, listed, pivots, 0)


@kernel
def substitute_cases(
    plan: Dissection, factor: Factor, forces: Floats, solution: Floats, room: Floats
) -> None:
    """As `substitute`, for up to `LANES` rows of `forces`, given `room` for a vector for each unknown."""
    for node, rank in enumerate(plan.ranks):
        for axis in range(2):
            place = LANES * (2 * rank + axis)
            store(room, place, splat(0.0))
            for case in range(len(forces)):
                room[at(place + case)] = forces[at(case), at(2 * node + axis)]
    for box in range(len(factor.fronts)):
        _forward_cases(factor, box, room)
    for box in range(len(factor.fronts) - 1, -1, -1):
        if factor.fronts[box, 1]:
            _backward_cases(factor, box, room)
    for node, rank in enumerate(plan.ranks):
        for axis in range(2):
            for case in range(len(forces)):
                solution[at(case), at(2 * node + axis)] = room[at(LANES * (2 * rank + axis) + case)]
