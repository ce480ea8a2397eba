"""Functions of X = A B that carry fields from a layer's middle to its faces.

With q^2 = X and a layer of depth t, they are cos(q t/2), sin(q t/2) / q and (cos(q t/2) - 1) / X. The cosine
and sine may share any factor that is 1 at X = 0, since only their ratio matters. `Polynomials` uses that
freedom to avoid the modes, and `Modes` uses it to keep evanescent modes from overflowing.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.linalg import eig, hankel, inv

from notes_hpc.arrays import Floats
from notes_hpc.problems.metasurface.solver.products import Factors, Matrix, joined, times

COSINE, SINE, COSINE_REST = range(3)

type Form = tuple[int, Matrix, Matrix]  # (function, left, right) stands for left @ function(X) @ right

_DEGREES = range(2, 9)
_PHASE_ERROR = 1e-5  # radians, of the slowest mode across the layer
_LEAK = 0.02  # of the most evanescent wave's amplitude, from one face to the other
_MOST_GROWTH = 1e9  # of the polynomials, which multiplies rounding errors
_CLOSE_MODES = 1e-6


class Crossing(Protocol):
    """One way to evaluate the three functions."""

    def matrices(self, count: int) -> Sequence[Matrix]:
        """Give the first `count` functions of X."""

    def rest_times(self, left: Matrix, right: Matrix) -> tuple[Matrix, Matrix]:
        """Give left @ R and R @ right for two vectors, where R is the third function."""

    def pullback(self, forms: Sequence[Form]) -> tuple[Factors, float]:
        """Give the gradients of the forms' sum by X and by the depth."""


def _pade_terms(degree: int, depth: float) -> Floats:
    """The terms in the numerator of the Pade approximant to exp(depth), of order 2 degree + 1."""
    order = 2 * degree + 1
    return np.array([math.comb(order, k) / math.perm(2 * order, k) * depth**k for k in range(order + 1)])


def degree_for(phase: float, decay: float) -> int | None:
    """Choose the polynomials' degree, or None if none is both accurate and stable.

    `phase` is the most that a mode gains across the layer, and `decay` the most nepers that one loses.
    """
    for degree in _DEGREES:
        order = 2 * degree + 1
        error = phase ** (2 * order + 1) / math.perm(2 * order, order) / math.perm(2 * order + 1, order + 1)
        if error <= _PHASE_ERROR and -math.log(_LEAK) * decay <= 2 * order * (order + 1):
            return degree if _pade_terms(degree, decay).sum() <= _MOST_GROWTH else None
    return None


class Polynomials:
    """The even and odd halves of a Pade approximant to exp(i q t), which conserve energy exactly."""

    def __init__(self, x: Matrix, depth: float, degree: int) -> None:
        self._x, self._degree = x, degree
        powers = np.arange(2 * degree + 2)
        terms = _pade_terms(degree, depth) * (-1) ** (powers // 2)
        self._coefficients, self._by_depth = (
            np.array([row[::2], row[1::2], np.append(row[2::2], 0)])
            for row in (terms, terms * powers / depth)
        )

    def matrices(self, count: int) -> Sequence[Matrix]:
        """Give the first `count` functions of X."""
        size = len(self._x)
        powers = np.empty((self._degree, size, size), self._x.dtype)
        powers[0] = self._x
        for number in range(1, self._degree):
            np.matmul(powers[number - 1], self._x, out=powers[number])
        sums = times(self._coefficients[:count, 1:], powers.reshape(self._degree, -1))
        sums[:, :: size + 1] += self._coefficients[:count, :1]
        return list(sums.reshape(count, size, size))

    def rest_times(self, left: Matrix, right: Matrix) -> tuple[Matrix, Matrix]:
        """Give left @ R and R @ right for two vectors, where R is the third function."""
        on_left, on_right = np.zeros_like(left), np.zeros_like(right)
        for coefficient in self._coefficients[COSINE_REST, -2::-1]:
            on_left = times(self._x.T, on_left) + coefficient * left
            on_right = times(self._x, on_right) + coefficient * right
        return on_left, on_right

    def pullback(self, forms: Sequence[Form]) -> tuple[Factors, float]:
        """Give the gradients of the forms' sum by X and by the depth."""
        first_lefts, first_rights = joined(*((left, right) for _, left, right in forms))
        lefts, rights = [first_lefts], [first_rights]
        for _ in range(self._degree):
            lefts.append(times(self._x.T, lefts[-1]))
            rights.append(times(self._x, rights[-1]))
        parts, by_depth = [], 0.0
        for (function, left, _), its_lefts, its_rights in zip(
            forms, np.transpose(lefts), np.transpose(rights), strict=True
        ):
            parts.append((its_lefts[:, :-1] @ hankel(self._coefficients[function, 1:]), its_rights[:, :-1]))
            by_depth += (left @ its_rights @ self._by_depth[function]).real
        return joined(*parts), by_depth


class Modes:
    """The functions through the eigenvectors of X, which is slower but suits any depth and material."""

    def __init__(self, x: Matrix, depth: float) -> None:
        self._is_real, half = not np.iscomplexobj(x), depth / 2
        squares, self._vectors = eig(x, check_finite=False)
        self._inverse = inv(self._vectors, check_finite=False)
        self._squares = squares = np.where(squares == 0, 1e-300, squares)
        q = np.sqrt(squares)
        # Both are divided by cosh(Im(q) t/2).
        turn, tanh = q.real * half, np.tanh(q.imag * half)
        cosine = np.cos(turn) - 1j * np.sin(turn) * tanh
        sine = (np.sin(turn) + 1j * np.cos(turn) * tanh) / q
        rest = (cosine - 1) / squares
        self._values = cosine, sine, rest
        self._slopes = (
            -half * sine / 2,
            (half * cosine - sine) / squares / 2,
            (-half * sine / 2 - rest) / squares,
        )
        self._by_depth = -squares * sine / 2, cosine / 2, -sine / 2

    def matrices(self, count: int) -> Sequence[Matrix]:
        """Give the first `count` functions of X."""
        matrices = ((self._vectors * values) @ self._inverse for values in self._values[:count])
        return [matrix.real.copy() if self._is_real else matrix for matrix in matrices]

    def rest_times(self, left: Matrix, right: Matrix) -> tuple[Matrix, Matrix]:
        """Give left @ R and R @ right for two vectors, where R is the third function."""
        vectors, rest, inverse = self._vectors, self._values[COSINE_REST], self._inverse
        return (left @ vectors * rest) @ inverse, vectors @ (rest * (inverse @ right))

    def pullback(self, forms: Sequence[Form]) -> tuple[Factors, float]:
        """Give the gradients of the forms' sum by X and by the depth."""
        gaps = self._squares[:, None] - self._squares
        is_close = abs(gaps) < _CLOSE_MODES
        gaps[is_close] = 1
        inner, by_depth = np.zeros_like(gaps), 0.0
        for function, left, right in forms:
            values, left, right = self._values[function], left @ self._vectors, self._inverse @ right
            differences = np.where(is_close, self._slopes[function], (values[:, None] - values) / gaps)
            inner += left[:, None] * differences * right
            by_depth += (left * self._by_depth[function] @ right).real
        return (self._inverse.T @ inner, self._vectors), by_depth
