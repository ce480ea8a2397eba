"""A slab solved by its eigenmodes: slower than doubling, but for any material and depth."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, special

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.numerics.dense import Matrix
from notes_hpc.problems.metagrating.modal.slabs import times

_PANEL_NODES = 512
_DEAD_DECAY = 40  # e-foldings, after which a mode is below rounding
_CLEAR_OF_POLE = 1e-3  # in radians of a mode's phase
_CUTS = 0.382, 0.293, 0.441, 0.227, 0.173  # shares of the depth, none near a simple fraction

_gauss_rule = cache(special.roots_legendre)


def _profiles(q: Complexes, z: Floats, depth: float) -> tuple[Complexes, Complexes]:
    """Return cosh(qz) and sinh(qz) / q as (mode, z), with z from the mid-plane, scaled to stay finite."""
    growth: Complexes = np.exp(np.outer(q, abs(z) - depth / 2))
    decay: Complexes = np.expm1(np.outer(q, -2 * abs(z)))
    return growth * (1 + decay / 2), growth * decay * np.outer(-0.5 / q, np.sign(z))


def _quadrature(q: Complexes, half_depth: float) -> tuple[Floats, Floats]:
    """Return nodes between a face and the mid-plane, and weights, in panels that grow as modes die."""
    nodes, weights, outer = [], [], half_depth
    while outer > 0:
        fastest = float(abs(q[q.real * (half_depth - outer) < _DEAD_DECAY]).max(initial=1 / half_depth))
        length = min(outer, _PANEL_NODES / fastest)
        roots, shares = _gauss_rule(int(fastest * length) + 16)
        outer -= length
        nodes.append(outer + (roots + 1) * length / 2)
        weights.append(shares * length / 2)
    return np.concatenate(nodes), np.concatenate(weights)


class Modes(NamedTuple):
    """The solutions `shapes` exp(+-qz) of `mass u'' = stiffness u`."""

    q: Complexes
    shapes: Matrix
    inverse_shapes: Matrix
    fluxes: Matrix  # mass @ shapes

    @classmethod
    def build(cls, mass: Matrix, stiffness: Matrix, *, is_definite: bool) -> Self:
        """Find the modes. With `is_definite`, both matrices are Hermitian and the mass is positive."""
        if is_definite:
            q_squared, shapes = linalg.eigh(stiffness, mass, check_finite=False)
        else:
            q_squared, shapes = np.linalg.eig(np.linalg.solve(mass, stiffness))
        q, fluxes = np.sqrt(np.where(q_squared == 0, 1e-200, q_squared) + 0j), mass @ shapes
        return cls(q, shapes, fluxes.conj().T if is_definite else np.linalg.inv(shapes), fluxes)


def depths_clear_of_poles(q: Complexes, depth: float) -> tuple[float, ...]:
    """Return the depth, or two unequal parts of it if a mode fits a whole number of half waves into it."""

    def clearance(depths: tuple[float, ...]) -> float:
        phases = np.outer(q, depths)
        return float(abs(np.expm1(-2 * phases[abs(phases) > 1])).min(initial=1)) / 2

    if clearance((depth,)) > _CLEAR_OF_POLE:
        return (depth,)
    return max(((cut * depth, (1 - cut) * depth) for cut in _CUTS), key=clearance)


class ModalSlab(NamedTuple):
    """A `Slab` whose maps are sums over its modes."""

    modes: Modes
    depth: float
    even: Matrix
    odd: Matrix
    admittances: Complexes  # (mode, part)

    @classmethod
    def build(cls, modes: Modes, depth: float) -> Self:
        """Compute the maps."""
        cosh, sinh = _profiles(modes.q, np.array([depth / 2]), depth)
        admittances = np.hstack([modes.q[:, None] ** 2 * sinh / cosh, cosh / sinh])
        even, odd = (times(modes.fluxes, column[:, None] * modes.inverse_shapes) for column in admittances.T)
        return cls(modes, depth, even, odd, admittances)

    def transposed(self) -> Self:
        """Return the slab whose matrices are the transposes of these."""
        q, _, inverse_shapes, fluxes = self.modes
        modes = Modes(q, np.linalg.inv(fluxes).T, fluxes.T, inverse_shapes.T)
        return self._replace(modes=modes, even=self.even.T, odd=self.odd.T)

    def flux(self, parts: Complexes) -> Complexes:
        """Return the parts of the outward flux."""
        return times(self.modes.fluxes, self.admittances * times(self.modes.inverse_shapes, parts))

    def inside(self, parts: Complexes, z: Floats) -> Complexes:
        """Return u and u' as (2, part, coordinate, z), with z from the mid-plane towards the cover."""
        q, shapes, inverse_shapes, _ = self.modes
        on_lower_face = np.hstack(_profiles(q, np.array([-self.depth / 2]), self.depth))
        even, odd = (times(inverse_shapes, parts) / on_lower_face).T[:, :, None]
        cosh, sinh = _profiles(q, z, self.depth)
        profiles = even * cosh, odd * sinh, even * q[:, None] ** 2 * sinh, odd * cosh
        return np.array([times(shapes, profile) for profile in profiles]).reshape(2, 2, len(q), len(z))

    def gradients(self, parts: Complexes, adjoint: Complexes) -> tuple[Complexes, Complexes]:
        """Return the derivatives by the mass and the stiffness: the integrals of v' u'.T and v u.T.

        Unlike their closed form, quadrature needs no special case for equal eigenvalues.
        """
        z, weights = _quadrature(self.modes.q, self.depth / 2)
        pairs = zip(self.transposed().inside(adjoint, z) * weights, self.inside(parts, z), strict=True)
        by_stiffness, by_mass = (np.hstack(left) @ np.hstack(right).T for left, right in pairs)
        return by_mass, by_stiffness
