"""The usual solve, compiled from end to end: a few orders of one slice, under light in the xz plane.

The matrices must be symmetric or Hermitian, which leaves out oblique light on absorbing ridges.
"""

import numpy as np

from notes_hpc.arrays import Complexes, Integers
from notes_hpc.numerics.compiling import compiled
from notes_hpc.numerics.dense import (
    GENERAL,
    HERMITIAN,
    Matrix,
    add_product,
    allocate,
    inlined,
    invert,
    kernel,
    mirror,
    multiply,
    padded,
    product,
    transposed,
)
from notes_hpc.problems.metagrating.modal.basis import Basis
from notes_hpc.problems.metagrating.modal.doubling import Maps, double
from notes_hpc.problems.metagrating.modal.planar_fields import Setup, slab_parts, solve_fields
from notes_hpc.problems.metagrating.modal.sublayers import Sublayers
from notes_hpc.problems.optics.light import S

_MAX_WAVES = 16  # each takes an adjoint field
_LEAST_LEAK = 1e-100  # through a thick barrier; the inverse of less would overflow when squared


def setup_of(basis: Basis, waves: Integers) -> Setup | None:
    """Return the constants for those places in the flattened (side, wave), or None if this cannot apply."""
    if basis.is_conical or basis.structure == GENERAL or not 0 < len(waves) <= _MAX_WAVES:
        return None
    admittance, source, readout, _ = basis.surroundings
    probes = readout * np.equal.outer(waves, np.arange(readout.size).reshape(readout.shape))
    return Setup(
        kx=basis.kx,
        ridge=basis.ridge,
        gap=basis.gap,
        like=np.empty(0, type(basis.ridge) if basis.is_hartley else complex),
        structure=basis.structure,
        is_te=basis.polarisation == S,
        admittance=admittance,
        ports=np.argwhere(abs(admittance.imag) > _LEAST_LEAK).copy(),
        drives=np.array([source, *basis.from_waves(probes.conj()).conj()]),
    )


@inlined
def _maps_in(work: Matrix, levels: int) -> Maps:
    """Name the matrices of the work block. Its first is left for the inverse of the permittivity's."""
    evens, rest = work[6 : 7 + levels], work[7 + levels :]
    return Maps(work[1], work[2], work[3], work[4], work[5], evens, rest[:levels], rest[levels:])


@kernel
def _fill_matrix(out: Matrix, series: Complexes, structure: int, mirrored: bool, scale: complex) -> None:
    """Set `out` to a multiple of the fill's matrix, padded with zeros.

    In the Hartley basis the fill may be mirrored in x, since d/dx turns cas(mx) into cas(-mx).
    """
    size = len(series)
    toeplitz, hankel = np.empty(2 * size - 1), np.empty(2 * size - 1)
    for k in range(size):
        toeplitz[size - 1 - k] = toeplitz[size - 1 + k] = series[k].real
        hankel[size - 1 - k], hankel[size - 1 + k] = series[k].imag, -series[k].imag
    hankel[size - 1] = 0
    sign, parts = -1.0 if mirrored else 1.0, out.view(np.float64)
    out.fill(0)
    for i in range(size):
        cosines = toeplitz[size - 1 - i :]
        if structure == HERMITIAN:
            sines = hankel[size - 1 - i :]
            for j in range(size):
                parts[i, 2 * j], parts[i, 2 * j + 1] = scale.real * cosines[j], -scale.real * sines[j]
        else:
            sines = hankel[i:]
            for j in range(size):
                out[i, j] = scale * (cosines[j] + sign * sines[j])


@inlined
def _assemble(maps: Maps, inverse: Matrix, setup: Setup, series: Complexes) -> None:
    """Set the mass and the stiffness. Their padding is extra modes that couple to nothing."""
    size, ridge, gap, kx = len(setup.kx), setup.ridge, setup.gap, setup.kx
    mass, stiffness, is_tm = maps.mass, maps.stiffness, not setup.is_te
    if is_tm:
        _fill_matrix(mass, series, setup.structure, not is_tm, 1 / ridge - 1 / gap)
        _fill_matrix(inverse, series, setup.structure, is_tm, ridge - gap)
        for i in range(len(mass)):
            mass[i, i] += 1 / gap
            inverse[i, i] += gap
        invert(inverse, 1.0, inverse, 0.0, inverse, setup.structure)
        mirror(inverse, setup.structure)
        stiffness.fill(0)
        for i in range(size):
            for j in range(size):
                stiffness[i, j] = kx[i] * kx[j] * inverse[i, j]
        for i in range(len(mass)):
            stiffness[i, i] += -1 if i < size else 1
    else:
        _fill_matrix(stiffness, series, setup.structure, is_tm, gap - ridge)
        mass.fill(0)
        for i in range(len(mass)):
            mass[i, i] = 1
            stiffness[i, i] += kx[i] ** 2 - gap if i < size else 1


@compiled
def solve(
    setup: Setup, sublayers: Sublayers, series: Complexes, with_gradient: bool
) -> tuple[Complexes, Matrix, Complexes]:
    """Return the wanted amplitudes, or none if they are in doubt, and the two arrays that `gradient` takes.

    The light that the layers before would reflect by themselves is left out.
    """
    rows, levels = padded(len(setup.kx), setup.like), sublayers.doublings
    # One block, which malloc keeps between calls, where many would each be paged in afresh.
    work = allocate(7 + 2 * levels + (len(sublayers.shifts) if with_gradient else 1), rows, rows, setup.like)
    maps = _maps_in(work, levels)
    _assemble(maps, work[0], setup, series)
    double(maps, sublayers, setup.structure)
    amplitudes, fields = solve_fields(maps, setup)
    return amplitudes, work, fields


@kernel
def _sources(maps: Maps, structure: int, fields: Complexes, factors: Complexes) -> Matrix:
    """Return columns of mass e, odd o and stiffness e for each sublayer's parts: forward, then adjoint.

    The adjoint is the sum of the adjoint fields times the factors. For real matrices each column becomes
    two, which keep the real part of adjoint . forward.
    """
    count, columns = len(fields) - 1, fields.shape[2]
    even, odd = slab_parts(fields, count, 1.0), slab_parts(fields, count, -1.0)
    kinds = product(maps.mass, even), product(maps.odd, odd), product(maps.stiffness, even)
    is_real = maps.mass.itemsize < fields.itemsize
    sources: Matrix = allocate(1, len(even), 6 * count, fields)[0]
    for kind, products in enumerate(kinds):
        for i in range(len(even)):
            for k in range(count):
                adjoint = 0j
                for column in range(1, columns):
                    factor = (
                        factors[column - 1].conjugate() if structure == HERMITIAN else factors[column - 1]
                    )
                    adjoint += factor * products[i, columns * k + column]
                sources[i, kind * count + k] = products[i, columns * k]
                sources[i, (kind + 3) * count + k] = adjoint.conjugate() if is_real else adjoint
    return sources.view(maps.mass.dtype)


@inlined
def _matrix_gradients(maps: Maps, sublayers: Sublayers, structure: int, sources: Matrix) -> Matrix:
    """Return the gradients by the stiffness and by the mass, summed over the partial fractions."""
    count = sources.shape[1] // 6
    rows = allocate(2, 6 * count, len(sources), sources)
    solved, weighted = rows[0], rows[1, : 2 * count]
    gradients = maps.evens[:2]  # no longer needed
    gradients.fill(0)
    for term in range(len(sublayers.weights)):
        mirror(maps.resolvents[term], structure)
        multiply(solved, sources, maps.resolvents[term])
        for which in range(2):
            forward, adjoint = solved[which * count :], solved[(which + 3) * count :]
            for k in range(2 * count):
                weight = sublayers.weights[term] * (1.0 if k < count else sublayers.shifts[term])
                for i in range(len(sources)):
                    weighted[k, i] = weight * (
                        adjoint[k, i].conjugate() if structure == HERMITIAN else adjoint[k, i]
                    )
            add_product(gradients[which], weighted, forward)
    return gradients


@kernel
def _stretch_gradient(maps: Maps, structure: int, by_stiffness: Matrix, by_mass: Matrix) -> float:
    """Return the gradient by the depth's logarithm: depth multiplies stiffness and divides mass."""
    rows, sums = len(by_mass), np.zeros(len(by_mass))
    for i in range(rows):
        for j in range(rows):
            stiffness, mass = maps.stiffness[i, j], maps.mass[i, j]
            if structure == HERMITIAN:
                stiffness, mass = stiffness.conjugate(), mass.conjugate()
            sums[j] += (by_stiffness[i, j] * stiffness - by_mass[i, j] * mass).real
    total = 0.0
    for j in range(rows):
        total += sums[j]
    return total


@inlined
def _series_gradient(
    maps: Maps, inverse: Matrix, setup: Setup, by_stiffness: Matrix, by_mass: Matrix
) -> Complexes:
    """Carry the gradients back through `_assemble`."""
    size, ridge, gap, kx = len(setup.kx), setup.ridge, setup.gap, setup.kx
    if not setup.is_te:
        for i in range(size):
            for j in range(size):
                by_stiffness[i, j] *= kx[i] * kx[j]
        multiply(maps.scratch, by_stiffness, transposed(inverse, setup.structure, maps.whole_odd))
        multiply(by_stiffness, maps.scratch, inverse)
    by_toeplitz, by_hankel = np.zeros(2 * size - 1), np.zeros(2 * size - 1)
    mass_scale, is_hermitian = 1 / ridge - 1 / gap, setup.structure == HERMITIAN
    for i in range(size):
        by_cosines, by_sines = by_toeplitz[size - 1 - i :], by_hankel[size - 1 - i if is_hermitian else i :]
        for j in range(size):
            direct, mirrored = mass_scale * by_mass[i, j], (gap - ridge) * by_stiffness[i, j]
            if setup.is_te:  # the fill enters the stiffness alone, and unmirrored
                direct, mirrored = mirrored, 0.0
            by_cosines[j] += direct.real + mirrored.real
            by_sines[j] += -(direct.imag + mirrored.imag) if is_hermitian else direct.real - mirrored.real
    by_series = np.empty(size, np.complex128)
    by_series[0] = by_toeplitz[size - 1]
    for k in range(1, size):
        left, right = size - 1 - k, size - 1 + k
        by_series[k] = complex(by_toeplitz[left] + by_toeplitz[right], by_hankel[left] - by_hankel[right])
    return by_series


@compiled
def gradient(
    setup: Setup, sublayers: Sublayers, work: Matrix, fields: Complexes, by_amplitudes: Complexes
) -> tuple[Complexes, float]:
    """Return the gradients by the series and by the depth's logarithm, given those by the amplitudes."""
    maps, factors = _maps_in(work, sublayers.doublings), np.empty_like(by_amplitudes)
    for column in range(len(factors)):
        factors[column] = -2 * by_amplitudes[column].conjugate()
    sources = _sources(maps, setup.structure, fields, factors)
    by_matrices = _matrix_gradients(maps, sublayers, setup.structure, sources)
    by_stretch = _stretch_gradient(maps, setup.structure, by_matrices[0], by_matrices[1])
    return _series_gradient(maps, work[0], setup, by_matrices[0], by_matrices[1]), by_stretch
