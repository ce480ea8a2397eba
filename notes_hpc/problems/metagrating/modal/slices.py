"""One slice of the patterned layer, from its fill to the maps between its faces, and the gradient back.

Brackets are the matrix of multiplication by a function. The slice holds two families of modes, each with an
equation `mass u'' = stiffness u`. Light in the xz plane excites just one, and conical light both.

| Family | Mass | Stiffness |
|---|---|---|
| TE, with no Ex | 1 | A + ky^2, where A = kx^2 - [eps] |
| TM, with no Hx | M = [1/eps] | B + ky^2 M, where B = kx [eps]^-1 kx - 1 |
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from notes_hpc.arrays import Complexes, Floats, Integers
from notes_hpc.numerics.dense import Matrix
from notes_hpc.problems.metagrating.modal.basis import Basis
from notes_hpc.problems.metagrating.modal.slabs import Slab
from notes_hpc.problems.optics.light import P, S

_MAX_CORRECTION = 1e-6  # relative, of a solution by an unchecked inverse


class Algebra(NamedTuple):
    """The routines for square matrices: the tile kernels, or LAPACK's, which pivot and need no compiling."""

    invert: Callable[[Matrix], Matrix] = np.linalg.inv
    multiply: Callable[[Matrix, Matrix], Matrix] = np.matmul


def _fill_matrix(series: Complexes, *, is_hartley: bool) -> Matrix:
    both_ways = np.concatenate([series[:0:-1], series[:1].real, series[1:].conj()])
    windows = sliding_window_view(both_ways, len(series))
    return windows.real[::-1] + windows.imag if is_hartley else windows[::-1]


@lru_cache(maxsize=2)
def _antidiagonals(size: int) -> Integers:
    return np.add.outer(np.arange(size), np.arange(size)).ravel()


def _series_gradient(by_fill: Matrix, *, is_hartley: bool) -> Complexes:
    """Carry a gradient back through `_fill_matrix`."""
    size = len(by_fill)
    by_real, by_imaginary = (
        np.bincount(_antidiagonals(size), by_windows.ravel())
        for by_windows in (by_fill.real[::-1], by_fill.real if is_hartley else -by_fill.imag[::-1])
    )
    by_both_ways = by_real + 1j * by_imaginary
    by_series: Complexes = by_both_ways[size - 1 :: -1] + by_both_ways[size - 1 :].conj()
    by_series[0] /= 2
    return by_series


def _plus_diagonal(matrix: Matrix, diagonal: complex | Floats) -> Matrix:
    """Add to the diagonal of a new matrix, in place."""
    np.einsum("ii->i", matrix)[:] += diagonal
    return matrix


class Pattern:
    """The matrices of one slice's fill, for the families that the light excites."""

    def __init__(self, basis: Basis, series: Complexes, algebra: Algebra) -> None:
        self.basis, self.algebra = basis, algebra
        kx, ridge, gap = basis.kx, basis.ridge, basis.gap
        fill = _fill_matrix(series, is_hartley=basis.is_hartley)
        self.permittivity = _plus_diagonal((ridge - gap) * fill, gap)
        # For each family: its mass, and its stiffness for ky = 0.
        self.operators: dict[int, tuple[Matrix, Matrix]] = {}
        if basis.is_conical or basis.polarisation == P:
            self.inverse_permittivity = algebra.invert(self.permittivity)
            self.operators[P] = (
                _plus_diagonal((1 / ridge - 1 / gap) * fill, 1 / gap),
                _plus_diagonal(self._between_derivatives(self.inverse_permittivity), -1),
            )
        if basis.is_conical or basis.polarisation == S:
            self.operators[S] = np.eye(len(kx)), _plus_diagonal(-self.permittivity, kx**2)

    def _between_derivatives(self, matrix: Matrix) -> Matrix:
        """Return kx matrix kx. In the Hartley basis, d/dx also turns cas(mx) into cas(-mx)."""
        kx = self.basis.kx
        return np.outer(kx, kx) * (matrix[::-1, ::-1] if self.basis.is_hartley else matrix)

    def equations(self) -> list[tuple[Matrix, Matrix]]:
        """Return the mass and the stiffness of each family, TM first."""
        shift = self.basis.ky**2
        return [
            (mass, planar + shift * mass if shift else planar) for mass, planar in self.operators.values()
        ]

    def series_gradient(self, by_operators: Sequence[tuple[Matrix, Matrix]]) -> Complexes:
        """Return `by_series`, given the complex derivatives by each entry of each of the `operators`."""
        basis, by_fill = self.basis, np.zeros_like(self.permittivity)
        for family, (by_mass, by_planar) in zip(self.operators, by_operators, strict=True):
            if self.permittivity.dtype == float:
                by_mass, by_planar = by_mass.real, by_planar.real
            if family == P:
                inverse = self.inverse_permittivity.T
                by_planar = inverse @ self._between_derivatives(by_planar) @ inverse
                by_fill += (1 / basis.ridge - 1 / basis.gap) * by_mass
            by_fill += (basis.gap - basis.ridge) * by_planar
        return _series_gradient(by_fill, is_hartley=basis.is_hartley)


class ConicalSlab(NamedTuple):
    """The maps of (Ex, Ey) to the outward flux i (Hy, -Hx), made from those of the two families.

    The families' fields t (TM) and e (TE) give Ex = B t and Ey = ky A^-1 kx Ex + e', and the flux
    (-t' - ky kx e, A e), with derivatives taken outwards. So an even E has an even t and an odd e.
    """

    tm: Slab
    te: Slab
    even: Matrix
    odd: Matrix
    kx_ky: Floats  # a column
    a: Matrix
    inverse_a: Matrix
    inverse_b: Matrix
    inverse_mass: Matrix
    te_inverses: Matrix  # of the odd map, then the even

    @classmethod
    def build(cls, pattern: Pattern, tm: Slab, te: Slab, *, max_inverse: float) -> Self:
        """Compute the maps, or raise LinAlgError if the norm of A^-1 is over `max_inverse`.

        Where A is singular, a mode of each family is the same mode, and their large terms cancel.
        """
        kx, kx_ky, a = pattern.basis.kx, pattern.basis.kx[:, None] * pattern.basis.ky, pattern.operators[S][1]
        invert, multiply = pattern.algebra
        inverse_a, inverse_mass = np.linalg.inv(a), invert(pattern.operators[P][0])
        if not np.linalg.norm(inverse_a) <= max_inverse:
            raise np.linalg.LinAlgError("the two families share a mode")
        inverse_b = _plus_diagonal(np.outer(kx, kx) * inverse_a, -1)
        te_inverses, coupling = (
            np.array([invert(te.odd), invert(te.even)]),
            inverse_a * kx_ky.T,
        )
        size = len(kx)
        maps = np.empty((2, 2 * size, 2 * size), complex)
        for both, tm_map, te_inverse in zip(maps, (tm.even, tm.odd), te_inverses, strict=True):
            both[:size, :size] = kx_ky * multiply(te_inverse, coupling)
            both[:size, :size] -= multiply(multiply(inverse_mass, tm_map), inverse_b)
            both[:size, size:], both[size:, :size] = -kx_ky * te_inverse, te_inverse * -kx_ky.T
            both[size:, size:] = multiply(a, te_inverse)
        return cls(tm, te, maps[0], maps[1], kx_ky, a, inverse_a, inverse_b, inverse_mass, te_inverses)

    def transposed(self) -> Self:
        """Return the slab whose matrices are the transposes of these."""
        tm, te, even, odd, kx_ky, *matrices = self
        return type(self)(tm.transposed(), te.transposed(), even.T, odd.T, kx_ky, *(m.mT for m in matrices))

    def _te_parts(self, slopes: Complexes) -> Complexes:
        """Return the parts of e, given those of e' in the order of E's parts."""

        def solved(columns: Complexes) -> Complexes:
            return np.column_stack([self.te_inverses[1] @ columns[:, 0], self.te_inverses[0] @ columns[:, 1]])

        parts = solved(slopes[:, ::-1])
        correction = solved(slopes[:, ::-1] - self.te.flux(parts))
        if not abs(correction).max() <= _MAX_CORRECTION * abs(parts).max():
            raise np.linalg.LinAlgError("a map of the TE family is close to singular")
        return parts + correction

    def family_parts(self, parts: Complexes) -> tuple[Complexes, Complexes]:
        """Return the parts of t and of e."""
        x, y = parts.reshape(2, -1, 2)
        return self.inverse_b @ x, self._te_parts(y - self.inverse_a @ (self.kx_ky * x))

    def flux(self, parts: Complexes) -> Complexes:
        """Return the parts of the outward flux."""
        t, e = self.family_parts(parts)
        e = e[:, ::-1]
        return np.vstack([-self.inverse_mass @ self.tm.flux(t) - self.kx_ky * e, self.a @ e])

    def gradients(
        self, parts: Complexes, adjoint: Complexes
    ) -> tuple[list[tuple[Complexes, Complexes]], list[tuple[Complexes, Complexes]]]:
        """Return two terms of the derivatives of sum(adjoint * flux(parts)), each for TM and then TE.

        The first is by the mass and stiffness within each slab, and the second by M, B and A on the faces.
        """
        (t, e), other = self.family_parts(parts), self.transposed()
        x, (adjoint_x, adjoint_y) = parts[: len(t)], adjoint.reshape(2, -1, 2)
        adjoint_t = other.inverse_mass @ adjoint_x
        adjoint_e = other._te_parts(other.a @ adjoint_y - self.kx_ky * adjoint_x)
        by_mass = adjoint_t @ (self.inverse_mass @ self.tm.flux(t)).T
        by_b = other.inverse_b @ other.tm.flux(adjoint_t) @ t.T
        by_a = adjoint_y @ e[:, ::-1].T
        by_a += other.inverse_a @ adjoint_e[:, ::-1] @ (self.inverse_a @ (self.kx_ky * x)).T
        within = [self.tm.gradients(t, -adjoint_t), self.te.gradients(e, -adjoint_e)]
        return within, [(by_mass, by_b), (np.zeros(1, complex), by_a)]


class Slice(NamedTuple):
    """A slice, or one of two parts of it, with the slab that solves it."""

    row: int  # of the series
    pattern: Pattern
    slab: Slab | ConicalSlab

    def gradient(self, parts: Complexes, adjoint: Complexes) -> tuple[Complexes, float]:
        """Return the gradients of Re sum(adjoint * flux(parts)) by the series and the depth's logarithm."""
        pattern, slab = self.pattern, self.slab
        if isinstance(slab, ConicalSlab):
            within, on_faces = slab.gradients(parts, adjoint)
            by_operators = [
                (by_mass + pattern.basis.ky**2 * by_stiffness + more_by_mass, by_stiffness + by_planar)
                for (by_mass, by_stiffness), (more_by_mass, by_planar) in zip(within, on_faces, strict=True)
            ]
        else:
            within = by_operators = [slab.gradients(parts, adjoint)]
        # Stretching a slab multiplies its stiffness and divides its mass.
        by_stretch = sum(
            (by_stiffness * stiffness - by_mass * mass).sum().real
            for (by_mass, by_stiffness), (mass, stiffness) in zip(within, pattern.equations(), strict=True)
        )
        return pattern.series_gradient(by_operators), float(by_stretch)
