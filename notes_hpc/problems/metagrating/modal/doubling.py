"""The fast solve: the compiled entry point, and the gradient that follows from the two fields."""

import numpy as np

from notes_hpc.arrays import Complexes
from notes_hpc.numerics.compiling import compiled
from notes_hpc.numerics.dense import (
    Matrix,
    add_product,
    allocate,
    kernel,
    mirror,
    multiply,
    product,
)
from notes_hpc.problems.metagrating.modal.basis import Basis
from notes_hpc.problems.metagrating.modal.fields import slab_parts, solve_fields
from notes_hpc.problems.metagrating.modal.layer import Layer, build_layer
from notes_hpc.problems.metagrating.modal.slicing import Slicing


@kernel
def _sources(layer: Layer, fields: Complexes, factor: complex) -> Matrix:
    """Columns of mass e, odd o and stiffness e for each slice's parts e and o: forward, then adjoint.

    For real matrices each column becomes two, which keep the real part of `factor` adjoint . forward.
    """
    slices = len(fields) - 1
    even, odd = slab_parts(fields, slices, 1.0), slab_parts(fields, slices, -1.0)
    kinds = product(layer.mass, even), product(layer.odd, odd), product(layer.stiffness, even)
    is_real = layer.mass.itemsize < fields.itemsize
    sources: Matrix = allocate(1, len(even), 6 * slices, fields)[0]
    for kind, columns in enumerate(kinds):
        for i in range(len(even)):
            for k in range(slices):
                adjoint = factor * columns[i, 2 * k + 1]
                sources[i, kind * slices + k] = columns[i, 2 * k]
                sources[i, (kind + 3) * slices + k] = adjoint.conjugate() if is_real else adjoint
    return sources.view(layer.mass.dtype)


@kernel
def _matrix_gradients(layer: Layer, slicing: Slicing, sources: Matrix) -> Matrix:
    """The gradients by the stiffness and by the mass, summed over the partial fractions."""
    count = sources.shape[1] // 6
    rows = allocate(2, 6 * count, len(sources), sources)
    solved, weighted = rows[0], rows[1, : 2 * count]
    gradients = layer.evens[:2]  # no longer needed
    gradients.fill(0)
    for term in range(len(slicing.weights)):
        mirror(layer.resolvents[term])
        multiply(solved, sources, layer.resolvents[term])
        for which in range(2):
            forward, adjoint = solved[which * count :], solved[(which + 3) * count :]
            for k in range(2 * count):
                weight = slicing.weights[term] * (1.0 if k < count else slicing.shifts[term])
                for i in range(len(sources)):
                    weighted[k, i] = weight * adjoint[k, i]
            add_product(gradients[which], weighted, forward)
    return gradients


@kernel
def _series_gradient(layer: Layer, basis: Basis, by_stiffness: Matrix, by_mass: Matrix) -> Complexes:
    """The transpose of the assembly."""
    size, eps, kx = len(basis.kx), basis.permittivity, basis.kx
    if not basis.is_te:
        for i in range(size):
            for j in range(size):
                by_stiffness[i, j] *= kx[i] * kx[j]
        multiply(layer.scratch, by_stiffness, layer.inverse_permittivity)
        multiply(by_stiffness, layer.scratch, layer.inverse_permittivity)
    by_toeplitz, by_hankel = np.zeros(2 * size - 1), np.zeros(2 * size - 1)
    for i in range(size):
        by_cosines, by_sines = by_toeplitz[size - 1 - i :], by_hankel[i:]
        for j in range(size):
            direct, mirrored = ((1 / eps - 1) * by_mass[i, j]).real, ((1 - eps) * by_stiffness[i, j]).real
            if basis.is_te:  # the fill enters the stiffness alone, and unmirrored
                direct, mirrored = mirrored, 0.0
            by_cosines[j] += direct + mirrored
            by_sines[j] += direct - mirrored
    by_series = np.empty(size, np.complex128)
    by_series[0] = by_toeplitz[size - 1]
    for k in range(1, size):
        left, right = size - 1 - k, size - 1 + k
        by_series[k] = complex(by_toeplitz[left] + by_toeplitz[right], by_hankel[left] - by_hankel[right])
    return by_series


@compiled
def solve(basis: Basis, slicing: Slicing, series: Complexes, with_gradient: bool) -> tuple[float, Complexes]:
    """The efficiency, or NaN if it is in doubt, and its gradient by the series, or an empty array."""
    layer = build_layer(basis, slicing, series, with_gradient)
    amplitude, fields = solve_fields(layer, basis)
    if not with_gradient:
        return abs(amplitude) ** 2, series[:0]
    gradients = _matrix_gradients(layer, slicing, _sources(layer, fields, -4 * amplitude.conjugate()))
    return abs(amplitude) ** 2, _series_gradient(layer, basis, gradients[0], gradients[1])
