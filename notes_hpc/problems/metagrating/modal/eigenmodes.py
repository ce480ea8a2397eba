"""The layer solved by its eigenmodes: slow, but with no pole and no degenerate case."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from notes_hpc.arrays import Complexes, Floats, Integers
from notes_hpc.problems.metagrating.modal.basis import Basis

_ENERGY_TOLERANCE = 1e-7
_PANEL_NODES = 512
_DEAD_DECAY = 40  # e-foldings, after which a mode is below rounding

_gauss_rule = cache(special.roots_legendre)


def _profiles(q: Complexes, z: Floats, depth: float) -> tuple[Complexes, Complexes]:
    """cosh(qz) and sinh(qz) / q at each z >= 0 from the mid-plane, scaled so that neither overflows."""
    growth: Complexes = np.exp(np.outer(z - depth / 2, q))
    decay: Complexes = np.expm1(np.outer(-2 * z, q))
    return growth * (1 + decay / 2), growth * decay / (-2 * q)


class Expansion(NamedTuple):
    q_squared: Complexes
    q: Complexes
    modes: Complexes
    amplitudes: Complexes  # (even modes then odd modes, forward field then adjoint)
    outgoing: Complexes  # (face, order), without the incident wave
    inverse: Complexes | Floats  # of the permittivity's matrix; TM only

    def inside(self, z: Floats, depth: float) -> Complexes:
        """The forward field's (z, order) coefficients, with z from the mid-plane towards the cover."""
        cosh, sinh = _profiles(self.q, abs(z), depth)
        even, odd = self.amplitudes[:, 0].reshape(2, -1)
        return np.asarray((even * cosh + np.sign(z)[:, None] * odd * sinh) @ self.modes.T)


def _harmonics(size: int) -> tuple[Integers, Integers]:
    """The difference and the sum of each pair of orders."""
    row = np.arange(size)
    return row[:, None] - row, row[:, None] + row - (size - 1)


def expand(basis: Basis, series: Complexes) -> Expansion:
    """The field as a sum of the layer's modes. Failure raises LinAlgError."""
    kx, depth, eps, admittance, _, drive, is_te = basis
    size = len(kx)
    identity, (difference, total) = np.eye(size), _harmonics(size)
    fill = series.real[abs(difference)] - np.sign(total) * series.imag[abs(total)]

    if is_te:
        inverse, mass, stiffness = identity, identity, np.diag(kx**2 - 1) - (eps - 1) * fill
    else:
        inverse = np.linalg.inv(identity + (eps - 1) * fill)
        mass = identity + (1 / eps - 1) * fill
        stiffness = np.outer(kx, kx) * inverse[::-1, ::-1] - identity
    if eps.imag or eps.real < 0:
        q_squared, modes = np.linalg.eig(np.linalg.solve(mass, stiffness))
    else:
        q_squared, modes = linalg.eigh(stiffness, mass, check_finite=False)
    q = np.sqrt(np.where(q_squared == 0, 1e-200, q_squared) + 0j)

    # The unknowns are each mode's even and odd amplitude, for the forward field and for the adjoint.
    cosh, sinh = _profiles(q, np.array([depth / 2]), depth)
    duals = mass @ modes
    even, even_flux, odd, odd_flux = modes * cosh, duals * (q_squared * sinh), modes * sinh, duals * cosh
    on_faces = np.block([[even, -odd], [even, odd]])
    system = np.block([[even_flux, -odd_flux], [even_flux, odd_flux]]) + admittance.reshape(-1, 1) * on_faces
    amplitudes = np.linalg.solve(system, linalg.block_diag(*drive).T)
    outgoing = (on_faces @ amplitudes[:, 0]).reshape(2, size)
    outgoing[0, size // 2] -= 1
    power = np.sum(admittance.imag * abs(outgoing) ** 2) / admittance[0, size // 2].imag
    if not (0 if eps.imag else 1 - _ENERGY_TOLERANCE) <= power <= 1 + _ENERGY_TOLERANCE:
        raise np.linalg.LinAlgError(f"the outgoing power is {power} of the incident")
    return Expansion(q_squared, q, modes, amplitudes, outgoing, inverse)


def _quadrature(q: Complexes, half_depth: float) -> tuple[Floats, Floats]:
    """Nodes between a face and the mid-plane, in panels that grow as modes die out. Weights sum to 2."""
    nodes, weights, outer = [], [], half_depth
    while outer > 0:
        fastest = float(abs(q[q.real * (half_depth - outer) < _DEAD_DECAY]).max(initial=1 / half_depth))
        length = min(outer, _PANEL_NODES / fastest)
        roots, shares = _gauss_rule(int(fastest * length) + 16)
        outer -= length
        nodes.append(outer + (roots + 1) * length / 2)
        weights.append(shares * (length / half_depth))
    return np.concatenate(nodes), np.concatenate(weights)


def solve(basis: Basis, series: Complexes, with_gradient: bool) -> tuple[float, Complexes]:
    """The efficiency, and its gradient by the series or an empty array. Failure raises LinAlgError."""
    kx, depth, eps, _, _, drive, is_te = basis
    size = len(kx)
    q_squared, q, modes, amplitudes, outgoing, inverse = expand(basis, series)
    amplitude = drive[1] @ outgoing[1]
    if not with_gradient:
        return float(abs(amplitude) ** 2), series[:0]

    # d amplitude = -integral of (adjoint' . d mass . field' + adjoint . d stiffness . field) dz, in which
    # the even and odd parts do not mix. Unlike the closed form, quadrature is blind to equal eigenvalues.
    z, weights = _quadrature(q, depth / 2)
    cosh, sinh = _profiles(q, z, depth)
    weights = np.tile(weights, 2)[:, None] * (-amplitude.conjugate() * depth)
    evens, odds = amplitudes.T.reshape(2, 2, 1, size).swapaxes(0, 1)
    values = np.concatenate([evens * cosh, odds * sinh], axis=1) @ modes.T
    electric = values if is_te else (values * kx)[..., ::-1] @ inverse
    by_fill = (-(eps - 1) * (weights * electric[1]).T @ electric[0]).real
    if not is_te:
        slopes = np.concatenate([evens * q_squared * sinh, odds * cosh], axis=1) @ modes.T
        by_fill += ((1 / eps - 1) * (weights * slopes[1]).T @ slopes[0]).real
    difference, total = _harmonics(size)
    by_real = np.bincount(abs(difference).ravel(), by_fill.ravel())
    by_imaginary = np.bincount(abs(total).ravel(), (-np.sign(total) * by_fill).ravel())
    return float(abs(amplitude) ** 2), by_real + 1j * by_imaginary
