"""The functions in which fields are expanded, chosen to keep matrices small and real.

Along an axis with a mirror they are cosines or sines, which halves their number. Along any other they are
cos + sin if the light is not tilted that way, which keeps matrices real, and otherwise exponentials.
"""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from notes_hpc.arrays import Floats, Integers
from notes_hpc.problems.metasurface.solver.products import Matrix
from notes_hpc.problems.metasurface.stack import Stack, kept_orders
from notes_hpc.problems.optics.light import P, S, plane_of_incidence

type Family = Literal["cos", "sin", "cos+sin", "exp"]
type Sparse = Any

_WEIGHTS: dict[Family, tuple[complex, complex]] = {  # of exp(imx) and exp(-imx)
    "cos": (0.5**0.5, 0.5**0.5),
    "sin": (-1j * 0.5**0.5, 1j * 0.5**0.5),
    "cos+sin": (0.5 - 0.5j, 0.5 + 0.5j),
    "exp": (1, 0),
}


class Scalars(NamedTuple):
    """The orthonormal functions for one component of a field: products of a family in x and one in y."""

    period_nm: tuple[float, float]
    terms: int
    families: tuple[Family, Family]

    def members(self) -> tuple[Integers, Integers, Integers]:
        """Give each function's place among the kept orders, its (x, y) numbers from 0, and the top orders."""
        orders = kept_orders(self.period_nm, self.terms)
        reach = orders.max(axis=0)
        numbers = orders - [_first_order(*axis) for axis in zip(self.families, reach, strict=True)]
        places = np.flatnonzero((numbers >= 0).all(axis=1))
        return places, numbers[places].astype(np.int64), reach

    def as_plane_waves(self) -> Sparse:
        """Give the (orders, functions) coefficients of the plane waves that make up each function."""
        _, numbers, reach = self.members()
        x, y = map(_as_exponentials, self.families, reach)
        rows = (kept_orders(self.period_nm, self.terms) + reach) @ [y.shape[0], 1]
        return sparse.kron(x, y, "csr")[rows][:, numbers @ [y.shape[1], 1]]


def _first_order(family: Family, reach: int) -> int:
    return {"cos": 0, "sin": 1}.get(family, -reach)


def _as_exponentials(family: Family, reach: int) -> Sparse:
    """The coefficients of the orders -reach..reach in each of a family's functions."""
    own, all_orders = np.arange(_first_order(family, reach), reach + 1), np.arange(-reach, reach + 1)[:, None]
    forward, backward = _WEIGHTS[family]
    weights = np.where(
        own == 0, all_orders == 0, forward * (all_orders == own) + backward * (all_orders == -own)
    )
    return sparse.csr_array(weights.astype(complex))


def _real_if_possible(matrix: Sparse) -> Sparse:
    matrix = sparse.csr_array(matrix if abs(matrix.data.imag).max(initial=0) > 1e-12 else matrix.real)
    matrix.data[abs(matrix.data) < 1e-14] = 0
    matrix.eliminate_zeros()
    return matrix


def _axis_products(row: Family, column: Family, reach: int, cells: int) -> tuple[Sparse, Floats]:
    """The products of two families as sums of cosines and sines, and their integrals over each cell."""
    orders, count = np.arange(-reach, reach + 1), 2 * reach + 1
    differences = (orders - orders[:, None]).ravel()
    unit = sparse.eye_array(count, format="csr")[abs(differences)]
    as_waves = sparse.hstack([unit, sparse.diags_array(1j * np.sign(differences)) @ unit])
    pairs = sparse.kron(_as_exponentials(row, reach).conj(), _as_exponentials(column, reach), "csr")
    frequencies = np.arange(count)[:, None] / cells
    waves = np.exp(2j * np.pi * frequencies * (np.arange(cells) + 0.5)) * np.sinc(frequencies) / cells
    return _real_if_possible(pairs.T @ as_waves), np.vstack([waves.real, waves.imag])


class Multiplication:
    """Turns a real field on square-edged cells into the matrix that multiplies by it, exactly."""

    def __init__(self, rows: Scalars, columns: Scalars, cells: tuple[int, ...]) -> None:
        (_, row_numbers, reach), (_, column_numbers, _) = rows.members(), columns.members()
        (self._x_sums, self._x_integrals), (self._y_sums, self._y_integrals) = map(
            _axis_products, rows.families, columns.families, reach, cells
        )
        self._transposed_sums = self._x_sums.T, self._y_sums.T  # SciPy is slow to make them
        x_count, y_count = reach + 1 - list(map(_first_order, columns.families, reach))
        y_pairs = self._y_sums.shape[0]
        self._places = (row_numbers @ [x_count * y_pairs, y_count])[:, None] + column_numbers @ [y_pairs, 1]

    def matrix(self, field: Floats) -> Matrix:
        """Give the matrix of a field that has one value for each cell."""
        moments = self._x_integrals @ field @ self._y_integrals.T
        return np.asarray((self._x_sums @ (self._y_sums @ moments.T).T).take(self._places))

    def pullback(self, by_matrix: Matrix) -> Floats:
        """Turn a gradient by the matrix into the gradient by the field."""
        by_pairs = np.zeros((self._x_sums.shape[0], self._y_sums.shape[0]), by_matrix.dtype)
        by_pairs.ravel()[self._places] = by_matrix
        x_sums, y_sums = self._transposed_sums
        by_moments = (y_sums @ (x_sums @ by_pairs).T).T.real
        return np.asarray(self._x_integrals.T @ by_moments @ self._y_integrals)


multiplication = lru_cache(maxsize=32)(Multiplication)


class Basis(NamedTuple):
    """Vector functions that are each p- or s-polarised, so that uniform layers do not couple them.

    The first ones are the gradients of those functions for Ez that are not constant.
    """

    orders: Integers  # (orders, 2)
    components: tuple[Scalars, Scalars, Scalars]  # for Ex, Ey and Ez
    as_components: Sparse  # (functions for Ex and then Ey, functions)
    as_plane_waves: Sparse  # (p and then s of each order, functions)
    waves: Integers  # for each function, a row of `as_plane_waves` that has its admittance
    wavenumbers: Floats  # of each function along the layer
    potentials: Integers  # for each of the first functions, the one for Ez whose gradient it is
    is_real: bool


def basis_of(stack: Stack) -> Basis:
    """Give the basis that suits a stack's light and mirrors."""
    return _basis_of(stack._replace(thickness_nm=0.0))


@lru_cache(maxsize=64)
def _basis_of(stack: Stack) -> Basis:
    def scalars(*signs: int) -> Scalars:
        by_parity: dict[int, Family] = {1: "cos", -1: "sin"}
        x, y = (
            by_parity.get(sign * parity, "exp" if tilt else "cos+sin")
            for sign, parity, tilt in zip(signs, stack.parities, stack.incident, strict=True)
        )
        return Scalars(stack.period_nm, stack.terms, (x, y))

    orders = kept_orders(stack.period_nm, stack.terms)
    kx, ky = stack.wavevectors(orders)
    px, py = plane_of_incidence(kx, ky, stack.azimuth_deg)
    wavenumbers, count = np.hypot(kx, ky), len(orders)
    ex, ey, ez, hz = scalars(-1, 1), scalars(1, -1), scalars(1, 1), scalars(-1, -1)

    # A wave along the normal is no gradient, so it is added in both polarisations, and kept if it fits.
    derivative = sparse.diags_array(1j * np.sign(px * kx + py * ky))
    slopes = sparse.block_diag([derivative @ one.as_plane_waves() for one in (ez, hz)])
    normal = (np.flatnonzero(wavenumbers == 0) + count * np.array([[P], [S]])).ravel()
    as_waves = sparse.hstack([slopes, sparse.eye_array(2 * count, format="csc")[:, normal]], "csc")
    waves = np.concatenate([ez.members()[0], count + hz.members()[0], normal])
    turn = sparse.block_array([[sparse.diags_array(part) for part in row] for row in ((px, -py), (py, px))])
    as_components = sparse.block_diag([one.as_plane_waves().conj().T for one in (ex, ey)]) @ turn @ as_waves
    kept = np.flatnonzero(np.asarray(abs(as_components).sum(axis=0)).ravel() > 0.5)
    return Basis(
        orders,
        (ex, ey, ez),
        _real_if_possible(sparse.csc_array(as_components)[:, kept]),
        sparse.csr_array(as_waves[:, kept]),
        waves[kept],
        wavenumbers[waves[kept] % count],
        kept[kept < len(ez.members()[0])],
        is_real=not any(stack.incident),
    )
