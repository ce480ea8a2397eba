"""Products of matrices that may each be real or complex."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Matrix = NDArray[Any]  # float64 where the physics allows, and otherwise complex128
type Factors = tuple[Matrix, Matrix]  # (left, right) stands for left @ right.T, which mostly has a low rank


def times(matrix: Matrix, columns: Matrix) -> Matrix:
    """Give matrix @ columns, without the complex copy of a real matrix that NumPy would make."""
    if np.iscomplexobj(matrix) or not np.iscomplexobj(columns):
        return np.asarray(matrix @ columns)
    parts = np.ascontiguousarray(columns).reshape(len(columns), -1).view(np.float64)
    return np.asarray((matrix @ parts).view(np.complex128).reshape(len(matrix), *columns.shape[1:]))


def joined(*parts: Factors) -> Factors:
    """Give the factors of a sum. A part may be a pair of vectors."""
    return np.column_stack([left for left, _ in parts]), np.column_stack([right for _, right in parts])


def real_part(factors: Factors) -> Factors:
    """Give real factors of a matrix's real part."""
    left, right = factors
    return joined((left.real, right.real), (left.imag, -right.imag))
