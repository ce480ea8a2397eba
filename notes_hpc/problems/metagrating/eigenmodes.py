"""The layer solved by its eigenmodes: slow, but with no pole and no degenerate case."""

import numpy as np
from scipy import linalg, special

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.problems.metagrating.basis import Basis


def _profiles(q: Complexes, z: Floats, depth: float) -> tuple[Complexes, Complexes]:
    """cosh(qz) and sinh(qz) / q at each z >= 0 from the mid-plane, scaled so that neither overflows."""
    z = z[:, None]
    growth, decay = np.exp(q * (z - depth / 2)), np.expm1(-2 * q * z)
    return growth * (1 + decay / 2), growth * decay / (-2 * q)


def solve(basis: Basis, series: Complexes) -> tuple[float, Complexes]:
    """The efficiency and its gradient by the series."""
    kx, depth, permittivity, (below, above), source, probe = basis
    size = len(kx)
    identity, row = np.eye(size), np.arange(size)
    difference, total = row[:, None] - row, row[:, None] + row - (size - 1)
    fill = series.real[abs(difference)] - np.sign(total) * series.imag[abs(total)]

    eps = permittivity if permittivity.imag else permittivity.real
    inverse = linalg.inv(identity + (eps - 1) * fill)
    mass = identity + (1 / eps - 1) * fill
    stiffness = np.outer(kx, kx) * inverse[::-1, ::-1] - identity
    if permittivity.imag or permittivity.real < 0:
        q_squared, modes = linalg.eig(linalg.solve(mass, stiffness))
    else:
        q_squared, modes = linalg.eigh(stiffness, mass)
    q = np.sqrt(np.where(q_squared == 0, 1e-200, q_squared) + 0j)

    # The unknowns are each mode's even and odd amplitude. By reciprocity the adjoint is a second field.
    cosh, sinh = _profiles(q, np.array([depth / 2]), depth)
    duals = mass @ modes
    even, even_flux, odd, odd_flux = modes * cosh, duals * (q_squared * sinh), modes * sinh, duals * cosh
    system = np.block(
        [
            [even_flux + below[:, None] * even, -odd_flux - below[:, None] * odd],
            [even_flux + above[:, None] * even, odd_flux + above[:, None] * odd],
        ]
    )
    amplitudes = np.linalg.solve(system, linalg.block_diag(source, probe).T)
    evens, odds = amplitudes.T.reshape(2, 2, size).transpose(1, 0, 2)[:, :, None]
    amplitude = probe @ (even @ evens[0, 0] + odd @ odds[0, 0])

    # d amplitude = -integral of (adjoint' . d mass . field' + adjoint . d stiffness . field) dz
    nodes, weights = special.roots_legendre(int(abs(q).max() * depth / 2) + 16)
    cosh, sinh = _profiles(q, (nodes + 1) * depth / 4, depth)
    weights = np.tile(weights, 2)[:, None] * (-amplitude.conjugate() * depth)
    values = np.concatenate([evens * cosh, odds * sinh], axis=1) @ modes.T
    slopes = np.concatenate([evens * q_squared * sinh, odds * cosh], axis=1) @ modes.T
    electric = (values * kx)[..., ::-1] @ inverse
    by_fill = (1 / eps - 1) * (weights * slopes[1]).T @ slopes[0]
    by_fill = (by_fill - (eps - 1) * (weights * electric[1]).T @ electric[0]).real
    by_real = np.bincount(abs(difference).ravel(), by_fill.ravel())
    by_imaginary = np.bincount(abs(total).ravel(), (-np.sign(total) * by_fill).ravel())
    return float(abs(amplitude) ** 2), by_real + 1j * by_imaginary
