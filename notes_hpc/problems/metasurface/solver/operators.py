"""The matrices A and B of a patterned layer, and their gradients by its fills.

The tangential permittivity is [eps] - sqrt(D) P sqrt(D), where D = [eps] - [1/eps]^-1 and P projects on the
edges' normal. In this form it stays positive for dielectrics, so it adds no spurious resonances. With two
materials, [eps], its inverse and sqrt(D) are all functions of the Hermitian matrix of the fills. One
eigendecomposition of that matrix therefore serves them all, even if the materials absorb.
"""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from notes_hpc.arrays import Floats
from notes_hpc.problems.metasurface.solver.basis import Basis, Multiplication, Scalars, multiplication
from notes_hpc.problems.metasurface.solver.normals import Normals
from notes_hpc.problems.metasurface.solver.products import Factors, Matrix, joined, real_part, times
from notes_hpc.problems.metasurface.stack import Stack

_ROOT_FLOOR = 1e-11  # keeps the root's slope finite where a fill is exactly 0 or 1
_BLURS_PER_WAVELENGTH = 25  # in the denser material
_LEAST_BLUR_CELLS, _MOST_SUBDIVISIONS = 0.7, 8
_BLOCKS = ((0, 0), (0, 1), (1, 1))  # of the projector


class _Mixture:
    """The two materials, as seen by one set of scalar functions."""

    def __init__(self, product: Multiplication, fills: Floats, void: complex, solid: complex) -> None:
        self.product, self._void, self._contrast = product, void, solid - void
        self.fills = product.matrix(fills)
        shares, self._vectors = eigh(self.fills, driver="evd", check_finite=False)
        self._shares = shares.clip(0, 1)
        # D = contrast^2 share (1 - share) / (solid - contrast share).
        self._upper = np.sqrt(self._shares * (1 - self._shares) + _ROOT_FLOOR)
        self._lower = np.sqrt(solid * (1 - self._shares) + void * self._shares)

    def _function(self, values: Matrix) -> Matrix:
        return times(self._vectors, values[:, None] * self._vectors.conj().T)

    @cached_property
    def root(self) -> Matrix:
        """sqrt(D)."""
        return self._function(self._contrast * self._upper / self._lower)

    @cached_property
    def inverse(self) -> Matrix:
        """[eps]^-1."""
        return self._function(1 / (self._void + self._contrast * self._shares))

    def root_pullback(self, by_root: Factors) -> Matrix:
        """Give the gradient by the matrix of the fills, from the root's divided differences."""
        shares, upper, lower, vectors = self._shares, self._upper, self._lower, self._vectors
        of_upper = (1 - shares[:, None] - shares) / (upper[:, None] + upper)
        of_lower = (self._contrast * upper / lower)[:, None] / (lower[:, None] + lower)
        inner = times(vectors.T, by_root[0]) @ times(vectors.conj().T, by_root[1]).T
        inner *= (of_upper + of_lower) * (self._contrast / lower)
        return np.asarray(vectors.conj() @ (inner if np.iscomplexobj(vectors) else inner.real) @ vectors.T)


class Operators:
    """A and B in a basis. Of A only the leading block is kept, since the rest is the identity."""

    def __init__(self, stack: Stack, basis: Basis, fills: Floats) -> None:
        self._basis, self._cells = basis, fills.shape
        void, solid = (complex(index) ** 2 for index in stack.pattern_indices)
        if not any(index.imag for index in stack.pattern_indices):
            void, solid = void.real, solid.real
        self._contrast = solid - void
        # The normals vary within a cell that is large beside the wavelength.
        blur_nm = stack.wavelength_nm / _BLURS_PER_WAVELENGTH / max(map(abs, stack.pattern_indices))
        blurs = [blur_nm * cells / period for cells, period in zip(fills.shape, stack.period_nm, strict=True)]
        self._parts = nx, ny = [min(math.ceil(_LEAST_BLUR_CELLS / one), _MOST_SUBDIVISIONS) for one in blurs]
        fills = fills.repeat(nx, axis=0).repeat(ny, axis=1)
        self._normals = Normals(fills, (blurs[0] * nx, blurs[1] * ny))

        def product(rows: Scalars, columns: Scalars) -> Multiplication:
            return multiplication(rows, columns, fills.shape)

        distinct = {one: _Mixture(product(one, one), fills, void, solid) for one in set(basis.components)}
        self._mixtures = x, y, z = [distinct[one] for one in basis.components]
        self._products = [product(basis.components[i], basis.components[j]) for i, j in _BLOCKS]
        xx, xy, yy = map(Multiplication.matrix, self._products, self._normals.projector)
        self._projector = (xx, xy), (xy.conj().T, yy)

        self._split = split = len(xx)
        tangential = np.empty((split + len(yy),) * 2, x.root.dtype)
        tangential[:split, :split] = self._contrast * x.fills - x.root @ times(xx, x.root)
        tangential[split:, split:] = self._contrast * y.fills - y.root @ times(yy, y.root)
        tangential[:split, split:] = mixed = -(x.root @ times(xy, y.root))
        tangential[split:, :split] = mixed.T if basis.is_real else -(y.root @ times(xy.conj().T, x.root))
        turn = basis.as_components
        self.b: Matrix = turn.conj().T @ (turn.T @ tangential.T).T
        self._lead = lead = len(basis.potentials)
        diagonal = np.einsum("ii->i", self.b)
        diagonal += void
        diagonal[lead:] -= basis.wavenumbers[lead:] ** 2
        slopes = basis.wavenumbers[:lead]
        inverse = z.inverse[basis.potentials][:, basis.potentials]
        self._a = np.eye(lead) - slopes[:, None] * inverse * slopes

    def a_times(self, columns: Matrix, *, transposed: bool = False) -> Matrix:
        """Give A @ columns, or A.T @ columns."""
        leading = times(self._a.T if transposed else self._a, columns[: self._lead])
        return np.concatenate([leading, columns[self._lead :]])

    def times_a(self, rows: Matrix) -> Matrix:
        """Give rows @ A."""
        return np.hstack([rows[:, : self._lead] @ self._a, rows[:, self._lead :]])

    def pullback(self, by_a: Factors, by_b: Factors) -> Floats:
        """Turn gradients by A and B into the gradient by the fills."""
        if not np.iscomplexobj(self.b):
            by_a, by_b = real_part(by_a), real_part(by_b)
        basis, (x, y, z) = self._basis, self._mixtures
        lefts = np.split(basis.as_components.conj() @ by_b[0], [self._split])
        rights = np.split(basis.as_components @ by_b[1], [self._split])
        rooted_lefts = [one.root.T @ left for one, left in zip((x, y), lefts, strict=True)]
        rooted_rights = [one.root @ right for one, right in zip((x, y), rights, strict=True)]

        slopes = basis.wavenumbers[: self._lead, None]
        through_a = (
            z.inverse[basis.potentials].T @ (slopes * by_a[0][: self._lead]),
            z.inverse[:, basis.potentials] @ (slopes * by_a[1][: self._lead]),
        )
        linear: dict[_Mixture, list[Factors]] = {x: [], y: [], z: [through_a]}
        rooted: dict[_Mixture, list[Factors]] = {x: [], y: []}
        for i, one in enumerate((x, y)):
            linear[one].append((lefts[i], rights[i]))
            after = sum(times(self._projector[i][j], rooted_rights[j]) for j in range(2))
            before = sum(times(self._projector[j][i].T, rooted_lefts[j]) for j in range(2))
            rooted[one] += [(lefts[i], np.asarray(after)), (np.asarray(before), rights[i])]

        by_projector = []
        for (i, j), product in zip(_BLOCKS, self._products, strict=True):
            by_block = rooted_lefts[i] @ rooted_rights[j].T
            if i != j:
                by_block += (rooted_rights[i] @ rooted_lefts[j].T).conj()
            by_projector.append(-product.pullback(by_block))
        by_fills = self._normals.pullback(np.array(by_projector))
        for one, parts in linear.items():
            left, right = joined(*parts)
            by_matrix = (self._contrast * left) @ right.T
            if one in rooted:
                by_matrix -= one.root_pullback(joined(*rooted[one]))
            by_fills += one.product.pullback(by_matrix)
        (nx, ny), (x_cells, y_cells) = self._parts, self._cells
        return np.asarray(by_fills.reshape(x_cells, nx, y_cells, ny).sum(axis=(1, 3)))
