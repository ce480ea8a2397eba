"""Products and inverses of dense matrices, real or complex, padded to whole tiles.

At the sizes of a modal solver these kernels are several times faster than LAPACK, and they round alike
whatever the alignment and thread count. Of a symmetric or Hermitian matrix they read and write only the
tiles on and above the diagonal, until `mirror` fills in the rest.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from notes_hpc.arrays import Integers
from notes_hpc.numerics import tiles
from notes_hpc.numerics.compiling import Compiler, compiled

type Matrix = NDArray[Any]
# numba compiles a kernel again for each literal argument, so constants are passed as NumPy's scalars.
type _Flag = bool | np.bool_
type _Index = int | np.intp

SYMMETRIC, HERMITIAN, GENERAL = range(3)  # a matrix's structure

_BLOCK = 256  # rows and columns of an operand that stay in the second-level cache
_DEFERRED_ROWS = 32  # pivot rows whose updates an inverse applies in one pass over a larger matrix
_MAX_GROWTH = 30  # of a row, when it is divided by its pivot

# For calls from compiled code only, since wrappers for Python take long to build.
kernel = Compiler(no_cpython_wrapper=True, no_cfunc_wrapper=True)
# For a kernel that allocates nothing, and so need not count references to its arrays.
leaf = Compiler(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
# For a function that only strings kernels together, since each level of calls optimises them all again.
inlined = Compiler(inline="always")


@leaf
def padded(count: int, like: Matrix) -> int:
    """Round a number of rows up to whole tiles of the type of `like`."""
    side: int = tiles.side(like)
    return -(-count // side) * side


@kernel
def allocate(count: int, rows: int, columns: int, like: Matrix) -> Matrix:
    """Return uninitialised matrices of the type of `like`, whose tiles' rows each lie in one cache line."""
    size = count * rows * columns
    memory = np.empty(size + tiles.side(like), like.dtype)
    start = -np.intp(memory.ctypes.data) % 64 // memory.itemsize
    return memory[start : start + size].reshape(count, rows, columns)


@leaf
def _multiply(out: Matrix, a: Matrix, b: Matrix, upper: _Flag, add: _Flag) -> None:
    for k in range(0, len(a), _BLOCK):
        left, right = a[k : k + _BLOCK], b[k:]
        for start in range(0, out.shape[1], _BLOCK):
            stop = min(start + _BLOCK, out.shape[1])
            for i in range(0, stop if upper else len(out), tiles.side(a)):
                first = max(i, start) if upper else start
                tiles.multiply(out, i, first, stop, left, i, right, len(left), add or k > 0)


@leaf
def multiply(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Set `out` to a.T @ b. A real `a` may multiply a complex `b`."""
    _multiply(out, a, b, np.bool_(False), np.bool_(False))


@leaf
def multiply_structured(out: Matrix, a: Matrix, b: Matrix, structure: int) -> None:
    """Set `out` to a.T @ b, which is known to have that structure."""
    _multiply(out, a, b, structure != GENERAL, np.bool_(False))


@leaf
def add_product(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Add a.T @ b[:len(a)] to `out`."""
    _multiply(out, a, b, np.bool_(False), np.bool_(True))


@kernel
def product(a: Matrix, columns: Matrix) -> Matrix:
    """Return a.T @ columns, for a square `a` with both of its halves filled in."""
    result: Matrix = allocate(1, len(columns), columns.shape[1], columns)[0]
    multiply(result, a, columns)
    return result


@leaf
def combine(out: Matrix, x: float, a: Matrix, y: float, b: Matrix, structure: int) -> None:
    """Set `out` to x a + y b."""
    for i in range(0, len(out), tiles.side(out)):
        for j in range(0 if structure == GENERAL else i, len(out), tiles.side(out)):
            tiles.combine(out, i, j, x, a, y, b)


@leaf
def mirror(a: Matrix, structure: int) -> None:
    """Fill in the tiles below the diagonal."""
    for i in range(0, 0 if structure == GENERAL else len(a), tiles.side(a)):
        for j in range(0, i, tiles.side(a)):
            tiles.transpose(a, i, j, a, j, i, -1.0 if structure == HERMITIAN else 1.0)


@kernel
def transposed(a: Matrix, structure: int, scratch: Matrix) -> Matrix:
    """Return a.T, which is written to `scratch` unless `a` is symmetric."""
    if structure == SYMMETRIC:
        return a
    for i in range(0, len(a), tiles.side(a)):
        for j in range(0, len(a), tiles.side(a)):
            tiles.transpose(scratch, i, j, a, j, i, 1.0)
    return scratch


@kernel
def invert(out: Matrix, x: float, a: Matrix, y: float, b: Matrix, structure: int) -> None:
    """Set `out` to the inverse of x a + y b, by Goodnight's sweep in tiles.

    Only a large matrix is pivoted, and that by whole tiles. Unless the matrix is definite, the caller must
    check what comes of the result.
    """
    combine(out, -x, a, -y, b, structure)  # a full sweep negates the inverse
    most_deferred = _DEFERRED_ROWS if len(out) > _BLOCK else tiles.side(out)
    _sweep(out, structure, allocate(6, most_deferred, len(out), out), np.empty(len(out), np.intp))


@leaf
def _multiply_row(out: Matrix, a: Matrix, a_i: _Index, b: Matrix, depth: _Index, add: _Flag) -> None:
    tiles.multiply(out, 0, 0, out.shape[1], a, a_i, b, depth, add)


@leaf
def _largest(a: Matrix, rows: int) -> float:
    largest = 0.0
    for i in range(rows):
        for j in range(a.shape[1]):
            largest = max(largest, abs(a[i, j].real) + abs(a[i, j].imag))
    return largest


@leaf
def _sweep(out: Matrix, structure: int, scratch: Matrix, waiting: Integers) -> None:
    """Sweep every pivot. A large matrix puts off small pivots, and takes several updates in one pass."""
    size, side, first, adding = len(out), tiles.side(out), np.intp(0), np.bool_(True)
    is_general, sign = structure == GENERAL, -1.0 if structure == HERMITIAN else 1.0
    # The true matrix is out + columns.T @ rows, over the first `deferred` rows of those two.
    columns, rows, deferred = scratch[0], scratch[1], first
    swept, pivot, flipped = scratch[2], scratch[3], scratch[4]
    for k in range(0, size, side):
        waiting[k // side] = k
    done, tries, count = first, first, size // side
    while done < count:
        k = waiting[done + tries]
        column, scaled = columns[deferred:], rows[deferred:]
        row = column if structure == SYMMETRIC else scratch[5]
        for j in range(0, 0 if is_general else k, side):
            tiles.transpose(row, 0, j, out, j, k, sign)
        for j in range(0 if is_general else k, size, side):
            tiles.copy(row, 0, j, out, k, j, 1.0)
        if deferred:
            _multiply_row(row, columns, k, rows, deferred, adding)
        for j in range(0, 0 if structure == SYMMETRIC else size, side):
            if is_general:
                tiles.transpose(column, 0, j, out, j, k, 1.0)
            else:
                tiles.copy(column, 0, j, row, 0, j, sign)
        if deferred and is_general:
            _multiply_row(column, rows, k, columns, deferred, adding)

        tiles.negated_inverse(pivot, row, k)
        tiles.transpose(flipped, 0, 0, pivot, 0, 0, sign)
        if is_general:
            _multiply_row(swept, pivot, first, column, side, not adding)
        else:
            # A sweep that mirrors its tiles amplifies any asymmetry here, a thousandfold if it is indefinite.
            tiles.combine(pivot, 0, 0, 0.5, pivot, 0.5, flipped)
            tiles.copy(flipped, 0, 0, pivot, 0, 0, sign)
        _multiply_row(scaled, flipped, first, row, side, not adding)
        if size > _BLOCK and done + tries + 1 < count and _largest(scaled, side) > _MAX_GROWTH * 2.0**tries:
            tries += 1
            continue

        waiting[done + tries] = waiting[done]
        done, tries, deferred = done + 1, first, deferred + side
        for i in range(0, deferred, side):  # row and column k of `out` are set in full below
            tiles.clear(columns, i, k)
            tiles.clear(rows, i, k)
        if deferred == len(rows) or done == count:
            for i in range(0, size, side):
                if i != k:
                    tiles.multiply(out, i, 0 if is_general else i, size, columns, i, rows, deferred, True)
            deferred = first
        new_column = swept if is_general else scaled
        for j in range(0, size if is_general else k, side):
            tiles.transpose(out, j, k, new_column, 0, j, sign)
        for j in range(0 if is_general else k + side, size, side):
            tiles.copy(out, k, j, scaled, 0, j, 1.0)
        tiles.copy(out, k, k, pivot, 0, 0, 1.0)


@compiled
def square_matrices(count: int, size: int, like: Matrix) -> Matrix:
    """Return uninitialised matrices with at least `size` rows, for the kernels. Python may call this."""
    return allocate(count, padded(size, like), padded(size, like), like)


def padded_copy(matrix: Matrix, like: Matrix) -> Matrix:
    """Return a matrix as the kernels take it, with the type of `like`, and the identity in its padding."""
    size = len(matrix)
    copy: Matrix = square_matrices(1, size, np.empty(0, like.dtype))[0]
    copy[:size, :size] = matrix
    copy[size:], copy[:size, size:] = 0, 0
    copy.ravel()[size * (len(copy) + 1) :: len(copy) + 1] = 1
    return copy


@compiled
def _invert_in_place(matrix: Matrix, structure: int) -> None:
    invert(matrix, 1.0, matrix, 0.0, matrix, structure)
    mirror(matrix, structure)


def unchecked_inverse(matrix: Matrix, structure: int) -> Matrix:
    """Return the inverse of a matrix of any size and layout, by `invert`. Python may call this."""
    copy = padded_copy(matrix, matrix)
    _invert_in_place(copy, structure)
    return copy[: len(matrix), : len(matrix)]


@compiled
def _padded_product(a: Matrix, b: Matrix) -> Matrix:
    return product(a, b)


def matrix_product(a: Matrix, b: Matrix) -> Matrix:
    """Return a @ b as complex, for square matrices of any size and layout. Python may call this."""
    like = np.empty(0, complex)
    return _padded_product(padded_copy(a.T, like), padded_copy(b, like))[: len(a), : len(a)]
