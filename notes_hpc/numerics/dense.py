"""Products and symmetric inverses of small matrices, real or complex, padded to whole tiles.

At these sizes LAPACK spends most of its time on overhead. These kernels also round alike whatever the
alignment and thread count. Of a symmetric matrix they read and write only the tiles on and above the
diagonal, until `mirror` fills in the rest.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from notes_hpc.numerics import tiles
from notes_hpc.numerics.compiling import Compiler

type Matrix = NDArray[Any]


# For calls from compiled code only, since wrappers for Python take long to build.
kernel = Compiler(no_cpython_wrapper=True, no_cfunc_wrapper=True)
# For a function that only strings kernels together, since each level of calls optimises them all again.
inlined = Compiler(inline="always")


@kernel
def padded(count: int, like: Matrix) -> int:
    side: int = tiles.side(like)
    return -(-count // side) * side


@kernel
def allocate(count: int, rows: int, columns: int, like: Matrix) -> Matrix:
    """Uninitialised matrices of the type of `like`, whose tiles' rows each lie in one cache line."""
    size = count * rows * columns
    memory = np.empty(size + tiles.side(like), like.dtype)
    start = -np.intp(memory.ctypes.data) % 64 // memory.itemsize
    return memory[start : start + size].reshape(count, rows, columns)


@kernel
def multiply(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Set `out` to a.T @ b. A real `a` may multiply a complex `b`."""
    for i in range(0, len(out), tiles.side(a)):
        tiles.multiply(out, i, 0, out.shape[1], a, b, len(a), False)


@kernel
def multiply_symmetric(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Set `out` to a.T @ b, which is known to be symmetric."""
    for i in range(0, len(out), tiles.side(a)):
        tiles.multiply(out, i, i, len(out), a, b, len(a), False)


@kernel
def add_product(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Add a.T @ b[:len(a)] to `out`."""
    for i in range(0, len(out), tiles.side(a)):
        tiles.multiply(out, i, 0, out.shape[1], a, b, len(a), True)


@kernel
def product(mirrored: Matrix, columns: Matrix) -> Matrix:
    result: Matrix = allocate(1, len(columns), columns.shape[1], columns)[0]
    multiply(result, mirrored, columns)
    return result


@kernel
def combine(out: Matrix, x: float, a: Matrix, y: float, b: Matrix) -> None:
    """Set `out` to x a + y b, for symmetric a and b."""
    for i in range(0, len(out), tiles.side(out)):
        for j in range(i, len(out), tiles.side(out)):
            tiles.combine(out, i, j, x, a, y, b)


@kernel
def mirror(a: Matrix) -> None:
    for i in range(0, len(a), tiles.side(a)):
        for j in range(0, i, tiles.side(a)):
            tiles.transpose(a, i, j, a, j, i)


@kernel
def invert(out: Matrix, x: float, a: Matrix, y: float, b: Matrix) -> None:
    """Set `out` to the inverse of x a + y b, for symmetric a and b, by Goodnight's sweep in blocks.

    Nothing is pivoted: unless the matrix is definite, the caller must check what comes of the result.
    """
    size, side = len(out), tiles.side(out)
    scratch = allocate(3, side, size, out)
    pivot, row, scaled = scratch[0], scratch[1], scratch[2]
    combine(out, -x, a, -y, b)  # a full sweep negates the inverse
    for k in range(0, size, side):
        tiles.negated_inverse(pivot, out, k)
        for j in range(0, k, side):
            tiles.transpose(row, 0, j, out, j, k)
        for j in range(k, size, side):
            tiles.copy(row, 0, j, out, k, j)
        tiles.multiply(scaled, 0, 0, size, pivot, row, side, False)
        for i in range(0, size, side):
            if i != k:
                tiles.multiply(out, i, i, size, row, scaled, side, True)
        for j in range(0, k, side):
            tiles.transpose(out, j, k, scaled, 0, j)
        tiles.copy(out, k, k, pivot, 0, 0)
        for j in range(k + side, size, side):
            tiles.copy(out, k, j, scaled, 0, j)
