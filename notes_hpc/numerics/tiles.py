"""numba intrinsics on square tiles of a C-contiguous matrix, held in registers.

A tile's row is one cache line, so a tile is 8 x 8 reals or 4 x 4 complex numbers, and one kernel serves
both types. Indices are those of a tile's first element and are not checked.
"""

import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from notes_hpc.numerics.simd import LANES, fused_multiply_add

_WIDTH = 8
_ROW = ir.VectorType(ir.DoubleType(), _WIDTH)
_LANE = ir.IntType(32)


class _Matrix:
    """Emits the instructions that work on one matrix's rows, a cache line at a time."""

    def __init__(self, context: Any, builder: Any, numba_type: Any, value: Any) -> None:
        array = context.make_array(numba_type)(context, builder, value)
        self.builder, self.data, self.stride = builder, array.data, builder.extract_value(array.shape, 1)
        self.parts = numba_type.dtype.bitwidth // 64
        self.side = _WIDTH // self.parts

    def address(self, i: Any, j: Any, row: int, kind: Any) -> Any:
        builder = self.builder
        offset = builder.add(builder.mul(builder.add(i, i.type(row)), self.stride), j)
        return builder.bitcast(builder.gep(self.data, [offset]), kind.as_pointer())

    def load(self, i: Any, j: Any, row: int = 0) -> Any:
        return self.builder.load(self.address(i, j, row, _ROW), typ=_ROW, align=8)

    def load_splat(self, i: Any, j: Any, lane: int) -> Any:
        address = self.builder.gep(self.address(i, j, 0, _ROW.element), [_LANE(lane)])
        return _splat(self.builder, self.builder.load(address, typ=_ROW.element))

    def load_tile(self, i: Any, j: Any) -> list[Any]:
        return [self.load(i, j, row) for row in range(self.side)]

    def signed(self, rows: list[Any], sign: Any) -> list[Any]:
        if self.parts == 1:
            return rows
        lanes = [_WIDTH * (lane % 2) for lane in range(_WIDTH)]
        factors = _shuffle(self.builder, _ROW([1.0] * _WIDTH), _splat(self.builder, sign), lanes)
        return [self.builder.fmul(row, factors) for row in rows]

    def store_tile(self, i: Any, j: Any, rows: list[Any]) -> None:
        for row, value in enumerate(rows):
            self.builder.store(value, self.address(i, j, row, _ROW), align=8)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_LANE, _WIDTH)(lanes))


def _splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_ROW(None), scalar, _LANE(0))
    return _shuffle(builder, first, first, [0] * _WIDTH)


def _times_i(builder: Any, row: Any) -> Any:
    lanes = [lane - 1 if lane % 2 else _WIDTH + lane + 1 for lane in range(_WIDTH)]
    return _shuffle(builder, row, builder.fneg(row), lanes)


def _operation(emit: Callable[..., None]) -> Any:
    """Make `emit(builder, *arguments)` an intrinsic, with each array handed over as a _Matrix."""

    def typer(_: Any, *argument_types: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            arguments = [
                _Matrix(context, builder, kind, value) if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            emit(builder, *arguments)

        return types.none(*map(types.unliteral, argument_types)), generate

    typer.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
    return intrinsic(typer)


def _side(_: Any, matrix: Any) -> Any:
    """Return the side of the matrix's tiles, as a compile-time constant."""
    elements = _WIDTH * 64 // matrix.dtype.bitwidth
    return types.intp(matrix), lambda context, *_: context.get_constant(types.intp, elements)


side: Any = intrinsic(_side)


def _multiply_tiles(
    out: _Matrix, i: Any, js: list[Any], a: _Matrix, a_i: Any, b: _Matrix, depth: Any, add: Any
) -> None:
    """Multiply as many rows of each tile as fit in registers: all, or half where registers are narrow."""
    builder = out.builder
    sums = [[cgutils.alloca_once_value(builder, _ROW(None)) for _ in range(LANES)] for _ in js]
    with cgutils.for_range(builder, depth) as loop:
        rows = [b.load(loop.index, j) for j in js]
        for lane in range(LANES):
            factor = a.load_splat(loop.index, a_i, lane)
            for tile, row in zip(sums, rows, strict=True):
                builder.store(fused_multiply_add(builder, factor, row, builder.load(tile[lane])), tile[lane])
    for j, tile in zip(js, sums, strict=True):
        rows = [builder.load(total) for total in tile]
        if a.parts == 2:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [builder.fadd(re, _times_i(builder, im)) for re, im in pairs]
        with builder.if_else(add) as (adding, setting):
            with adding:
                out.store_tile(i, j, [builder.fadd(out.load(i, j, n), row) for n, row in enumerate(rows)])
            with setting:
                out.store_tile(i, j, rows)


@_operation
def multiply(
    builder: Any,
    out: _Matrix,
    i: Any,
    start: Any,
    stop: Any,
    a: _Matrix,
    a_i: Any,
    b: _Matrix,
    depth: Any,
    add: Any,
) -> None:
    """Set the tiles of `out` in row i to those of a[:depth].T @ b[:depth] in row a_i, or add those to them.

    Only the columns from `start` to `stop` change. `b` has the type of `out`.
    """
    one, two = stop.type(b.side), stop.type(2 * b.side)
    if LANES < _WIDTH:
        with (
            cgutils.for_range_slice(builder, i.type(0), i.type(a.side), i.type(a.side // 2)) as (half, _),
            cgutils.for_range_slice(builder, start, stop, one) as (j, _),
        ):
            _multiply_tiles(out, builder.add(i, half), [j], a, builder.add(a_i, half), b, depth, add)
        return
    # Wide registers hold two tiles, where one alone would wait on loads.
    last = builder.sub(stop, one)
    with cgutils.for_range_slice(builder, start, last, two) as (j, _):
        _multiply_tiles(out, i, [j, builder.add(j, one)], a, a_i, b, depth, add)
    with builder.if_then(cgutils.is_not_null(builder, builder.and_(builder.sub(stop, start), one))):
        _multiply_tiles(out, i, [last], a, a_i, b, depth, add)


@_operation
def combine(builder: Any, out: _Matrix, i: Any, j: Any, x: Any, a: _Matrix, y: Any, b: _Matrix) -> None:
    """Set the tile of `out` to that of x a + y b, for real x and y."""
    x, y = _splat(builder, x), _splat(builder, y)
    pairs = zip(a.load_tile(i, j), b.load_tile(i, j), strict=True)
    out.store_tile(
        i, j, [fused_multiply_add(builder, y, right, builder.fmul(x, left)) for left, right in pairs]
    )


@_operation
def copy(builder: Any, out: _Matrix, i: Any, j: Any, a: _Matrix, a_i: Any, a_j: Any, sign: Any) -> None:
    """Set a tile of `out` to one of `a`, with its imaginary parts times `sign`."""
    out.store_tile(i, j, a.signed(a.load_tile(a_i, a_j), sign))


@_operation
def clear(builder: Any, out: _Matrix, i: Any, j: Any) -> None:
    """Set a tile of `out` to zero."""
    out.store_tile(i, j, [_ROW(None)] * out.side)


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    count = len(rows)
    for bit in range(count.bit_length() - 1):  # swap the off-diagonal blocks of each size in turn
        block, span = 1 << bit, _WIDTH // count << bit
        upper = [lane + _WIDTH - span if lane & span else lane for lane in range(_WIDTH)]
        lower = [lane + span for lane in upper]
        rows = [
            _shuffle(builder, rows[k & ~block], rows[k | block], lower if k & block else upper)
            for k in range(count)
        ]
    return rows


@_operation
def transpose(builder: Any, out: _Matrix, i: Any, j: Any, a: _Matrix, a_i: Any, a_j: Any, sign: Any) -> None:
    """Set a tile of `out` to the transpose of one of `a`, with its imaginary parts times `sign`."""
    out.store_tile(i, j, _transposed(builder, a.signed(a.load_tile(a_i, a_j), sign)))


@_operation
def negated_inverse(builder: Any, out: _Matrix, a: _Matrix, k: Any) -> None:
    """Set the first tile of `out` to minus the inverse of a's tile at (0, k), with no pivoting."""

    def add_multiple(total: Any, factor: list[Any], row: Any) -> Any:
        for part, turned in zip(factor, (row, _times_i(builder, row)), strict=False):
            total = fused_multiply_add(builder, part, turned, total)
        return total

    rows = a.load_tile(k.type(0), k)
    for pivot in range(a.side):
        lanes = range(pivot * a.parts, (pivot + 1) * a.parts)
        column = [[_shuffle(builder, row, row, [lane] * _WIDTH) for lane in lanes] for row in rows]
        replace = [lane + _WIDTH * (lane in lanes) for lane in range(_WIDTH)]
        if a.parts == 1:
            factor = [builder.fdiv(_ROW([-1.0] * _WIDTH), column[pivot][0])]
        else:
            re, im = column[pivot]
            norm = fused_multiply_add(builder, im, im, builder.fmul(re, re))
            factor = [builder.fdiv(builder.fneg(re), norm), builder.fdiv(im, norm)]
        unit = _ROW([float(lane == lanes[0]) for lane in range(_WIDTH)])
        scaled = add_multiple(_ROW(None), factor, _shuffle(builder, rows[pivot], unit, replace))
        rows = [
            add_multiple(_shuffle(builder, row, _ROW(None), replace), entry, scaled)
            for row, entry in zip(rows, column, strict=True)
        ]
        rows[pivot] = scaled
    out.store_tile(k.type(0), k.type(0), rows)
