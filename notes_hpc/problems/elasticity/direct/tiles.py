"""Dense kernels on a tile of eight rows, each held in one vector register.

In memory, a tile's rows are `TILE` values apart.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from notes_hpc.arrays import Booleans, Floats, Integers
from notes_hpc.numerics.compiling import Compiler
from notes_hpc.numerics.simd import LANES, VECTOR, add, load, multiply, splat, store, subtract_product
from notes_hpc.problems.elasticity.direct.dissection import TILE

type Tile = tuple[Any, ...]

# An unsigned index spares numba's test for a negative one.
at = np.uint64

# Nothing here allocates, and counting references would cost more than a small front's arithmetic.
kernel = Compiler(cached=True, _nrt=False)
inlined = Compiler(forceinline=True, _nrt=False)


def _expansion(_: Any, array: Any, offset: Any, mask: Any) -> Any:
    """Consecutive values in the lanes of `mask`, whose bits come in pairs, and zero in the others."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        offset, mask = arguments[1:]
        vector = context.get_value_type(VECTOR)
        lanes = builder.bitcast(builder.trunc(mask, ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))
        if LANES == 4:  # AVX2 has no such instruction, but two pairs leave no gap to open
            start = builder.sub(offset, builder.and_(builder.not_(mask), mask.type(2)))
            pointer = builder.bitcast(builder.gep(data, [start]), vector.as_pointer())
            return builder.select(lanes, builder.load(pointer, typ=vector, align=8), vector(None))
        kind = ir.FunctionType(vector, [data.type, lanes.type, vector])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.expandload.v{LANES}f64")
        return builder.call(function, [builder.gep(data, [offset]), lanes, vector(None)])

    return VECTOR(array, types.intp, types.intp), generate


_expand: Any = intrinsic(_expansion)


def _pair_addition(_: Any, target: Any, place: Any, source: Any, start: Any, scale: Any) -> Any:
    """target[place : place + 2] += scale * source[start : start + 2]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pair = ir.VectorType(ir.DoubleType(), 2)
        arrays = (context.make_array(signature.args[n])(context, builder, arguments[n]) for n in (0, 2))
        into, origin = (
            builder.bitcast(builder.gep(array.data, [offset]), pair.as_pointer())
            for array, offset in zip(arrays, arguments[1::2], strict=True)
        )
        scales = pair(None)
        for lane in range(2):
            scales = builder.insert_element(scales, arguments[4], ir.IntType(32)(lane))
        scaled = builder.fmul(scales, builder.load(origin, typ=pair, align=8))
        builder.store(builder.fadd(builder.load(into, typ=pair, align=8), scaled), into, align=8)

    return types.none(target, types.intp, source, types.intp, types.float64), generate


add_pair: Any = intrinsic(_pair_addition)


@inlined
def zero_tile() -> Tile:
    """Make a tile of zeros."""
    zero = splat(0.0)
    return zero, zero, zero, zero, zero, zero, zero, zero


@inlined
def add_expanded(
    tile: Tile, values: Floats, rows: Integers, first: int, column: int, stride: int, mask: int
) -> Tile:
    """Add four pairs of rows, which begin at `rows[first : first + 4] + column`, spread over `mask`."""
    a, b = rows[at(first)] + column, rows[at(first + 1)] + column
    c, d = rows[at(first + 2)] + column, rows[at(first + 3)] + column
    return (
        add(tile[0], _expand(values, a, mask)),
        add(tile[1], _expand(values, a + stride, mask)),
        add(tile[2], _expand(values, b, mask)),
        add(tile[3], _expand(values, b + stride, mask)),
        add(tile[4], _expand(values, c, mask)),
        add(tile[5], _expand(values, c + stride, mask)),
        add(tile[6], _expand(values, d, mask)),
        add(tile[7], _expand(values, d + stride, mask)),
    )


@inlined
def subtract_outer(tile: Tile, values: Floats, left: int, right: Any) -> Tile:
    """Subtract `values[left + r] * right` from each row r."""
    return (
        subtract_product(tile[0], splat(values[at(left)]), right),
        subtract_product(tile[1], splat(values[at(left + 1)]), right),
        subtract_product(tile[2], splat(values[at(left + 2)]), right),
        subtract_product(tile[3], splat(values[at(left + 3)]), right),
        subtract_product(tile[4], splat(values[at(left + 4)]), right),
        subtract_product(tile[5], splat(values[at(left + 5)]), right),
        subtract_product(tile[6], splat(values[at(left + 6)]), right),
        subtract_product(tile[7], splat(values[at(left + 7)]), right),
    )


@inlined
def load_tile(values: Floats, start: int, stride: int) -> Tile:
    """Load a tile whose rows are `stride` values apart."""
    return (
        load(values, start),
        load(values, start + stride),
        load(values, start + 2 * stride),
        load(values, start + 3 * stride),
        load(values, start + 4 * stride),
        load(values, start + 5 * stride),
        load(values, start + 6 * stride),
        load(values, start + 7 * stride),
    )


@inlined
def store_tile(values: Floats, start: int, stride: int, tile: Tile) -> None:
    """Store a tile with its rows `stride` values apart."""
    for row in range(TILE):
        store(values, start + row * stride, tile[row])


@inlined
def solve_and_store(
    factor: Floats, diagonal: int, tile: Tile, rows: int, values: Floats, start: int, stride: int
) -> None:
    """Store the first `rows` rows of U^-T tile, for the U that `factorise_tile` left at `diagonal`."""
    for row in range(TILE):  # a fixed count, so that it is unrolled and the tile stays in registers
        if row < rows:
            solved = multiply(tile[row], splat(factor[at(diagonal + row * (TILE + 1))]))
            store(values, start + row * stride, solved)
            tile = subtract_outer(tile, factor, diagonal + row * TILE, solved)


@inlined
def factorise_tile(
    factor: Floats, start: int, rows: int, fixed: Booleans, nodes: Integers, first: int
) -> bool:
    """Cholesky in place, leaving reciprocals on the diagonal. False if a pivot is not positive.

    A fixed unknown gets a reciprocal of zero, which takes it out of the system.
    """
    for row in range(TILE):
        if row == rows:
            break
        here = start + row * TILE
        inverse = 0.0
        if not fixed[at(2 * nodes[at(first + row // 2)] + row % 2)]:
            pivot = factor[at(here + row)]
            if not pivot > 0:
                return False
            inverse = 1 / pivot
        for later in range(TILE):  # fixed counts, so that the loops are unrolled
            weight = splat(factor[at(here + later)] * inverse)
            for part in range(0, TILE, LANES):
                if row < later < part + LANES:
                    there, above = start + later * TILE + part, load(factor, here + part)
                    store(factor, there, subtract_product(load(factor, there), weight, above))
        scale = np.sqrt(inverse)
        for part in range(0, TILE, LANES):
            store(factor, here + part, multiply(load(factor, here + part), splat(scale)))
        factor[at(here + row)] = scale
    return True
