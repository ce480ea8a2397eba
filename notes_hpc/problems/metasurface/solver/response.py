"""One solve: the amplitudes of every order, and the gradient of any objective made of them."""

import math
from contextlib import suppress
from functools import lru_cache

import numpy as np
from scipy.linalg import get_lapack_funcs, lu_solve

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.numerics.memory import reuse_freed_memory
from notes_hpc.numerics.threads import one_blas_thread
from notes_hpc.problems.metasurface.solver.basis import Basis, basis_of
from notes_hpc.problems.metasurface.solver.crossing import (
    COSINE,
    COSINE_REST,
    SINE,
    Crossing,
    Modes,
    Polynomials,
    degree_for,
)
from notes_hpc.problems.metasurface.solver.operators import Operators
from notes_hpc.problems.metasurface.solver.products import Matrix, joined, times
from notes_hpc.problems.metasurface.stack import Stack
from notes_hpc.problems.optics.light import TRANSMITTED, P, S, plane_of_incidence
from notes_hpc.problems.optics.surroundings import Surroundings, surroundings_of
from notes_hpc.problems.optics.uniform_layers import side_of

# Of the residual against the source, and of the power's balance. Rounding reaches 2e-6 at 3,000 terms.
_TOLERANCE = 1e-5
_MOST_COMPLEX_SHARE = 1 / 8  # of the equations, for a real factorisation to pay
_SIGNS = np.array([[-1], [1]])  # of the outward direction, on the lower face and the upper


@lru_cache(maxsize=64)
def _surroundings(stack: Stack) -> Surroundings:
    kx, ky = stack.wavevectors(basis_of(stack).orders)
    below = side_of(stack.layers_before[::-1], stack.substrate_index, stack.wavelength_nm, 1.0)
    above = side_of(stack.layers_after, stack.cover_index, stack.wavelength_nm, 1.0)
    polarisation = P if stack.polarisation == "TM" else S
    return surroundings_of((below, above), kx**2 + ky**2, 0, polarisation).for_electric_field()


class _Faces:
    """The conditions on both faces, factorised. The unknowns are the even and odd parts of the field.

    On a face, e = C even + sign SA odd, and the outward flux is -BS even + sign C' odd, where C and S are
    the crossing's cosine and sine, and C' is the cosine of B A.
    """

    def __init__(self, operators: Operators, crossing: Crossing, basis: Basis, admittance: Complexes) -> None:
        cosine, self.sine, *rest = crossing.matrices(2 if basis.is_real else 3)
        size = len(cosine)
        # A real basis makes A and B symmetric.
        other = cosine.T if basis.is_real else np.eye(size) + operators.b @ operators.times_a(rest[0])
        self._values, self._fluxes = (cosine, operators.times_a(self.sine)), (operators.b @ self.sine, other)
        self.admittance, self.scales = admittance, 1 / (1 + abs(admittance))

        # In a lossless device only the few waves that carry power away make equations complex. They get a
        # real admittance here, and Woodbury's identity puts the difference back.
        self._rows = np.flatnonzero(admittance.imag)
        used: Matrix = admittance.real + admittance.imag
        if np.iscomplexobj(cosine) or len(self._rows) > _MOST_COMPLEX_SHARE * admittance.size:
            self._rows, used = self._rows[:0], admittance
        system = np.empty((2, size, 2, size), used.dtype)
        for face, sign in enumerate(_SIGNS[:, 0]):
            even, odd = system[face, :, 0], system[face, :, 1]
            np.multiply(used[face, :, None], cosine, out=even)
            even -= self._fluxes[0]
            np.multiply(used[face, :, None], self._values[1], out=odd)
            odd += other
            system[face] *= self.scales[face, :, None, None] * [[1], [sign]]
        transposed = system.reshape(2 * size, -1).T  # which LAPACK factorises in place
        *self._factors, _ = get_lapack_funcs("getrf", [transposed])(transposed, overwrite_a=True)

        faces, functions = np.divmod(self._rows, size)
        change = ((admittance - used) * self.scales).ravel()[self._rows, None]
        self._update = change * np.hstack([cosine[functions], _SIGNS[faces] * self._values[1][functions]])
        units = np.arange(2 * size)[:, None] == self._rows
        self._columns = self._substitute(units.astype(used.dtype), transposed=False)
        self._capacitance = np.eye(len(self._rows)) + self._update @ self._columns

    def _substitute(self, columns: Matrix, *, transposed: bool) -> Matrix:
        if np.iscomplexobj(columns) and not np.iscomplexobj(self._factors[0]):
            parts = self._substitute(np.column_stack([columns.real, columns.imag]), transposed=transposed)
            return np.asarray(parts @ [1, 1j])
        return np.asarray(lu_solve(self._factors, columns, trans=int(not transposed), check_finite=False))

    def solve(self, source: Complexes) -> Complexes:
        """Give the (even or odd, function) unknowns for a (face, function) source."""
        plain = self._substitute((source * self.scales).ravel(), transposed=False)
        correction = self._columns @ np.linalg.solve(self._capacitance, self._update @ plain)
        return np.asarray(plain - correction).reshape(2, -1)

    def solve_adjoint(self, by_values: Complexes) -> Complexes:
        """Give the (face, function) multipliers of the conditions, for a gradient by e on the faces."""
        even, odd = by_values.sum(axis=0), by_values[1] - by_values[0]
        load = np.concatenate([times(self._values[0].T, even), times(self._values[1].T, odd)])
        load -= np.linalg.solve(self._capacitance.T, load @ self._columns) @ self._update
        return np.asarray(self._substitute(load, transposed=True).reshape(2, -1) * self.scales)

    def states(self, unknowns: Complexes) -> tuple[Complexes, Complexes]:
        """Give e and its outward flux, each as (face, function)."""
        even, odd = map(times, self._values, unknowns)
        even_flux, odd_flux = map(times, self._fluxes, unknowns)
        return even + _SIGNS * odd, _SIGNS * odd_flux - even_flux


class Response:
    """A solved layer of (x, y) fills in [0, 1], which must have the stack's mirrors.

    `amplitudes` have the shape (side, p or s, order), for the orders of `kept_orders`. The square of each is
    its share of the incident power. They are NaN if no solve passed the checks of its residual and power.
    """

    amplitudes: Complexes

    def __init__(self, stack: Stack, fills: Floats) -> None:
        reuse_freed_memory()
        self._stack, self._basis = stack, basis_of(stack)
        self._outside = _surroundings(stack._replace(thickness_nm=0.0))
        depth = 2 * math.pi * stack.thickness_nm / stack.wavelength_nm
        phase, decay = depth * max(map(abs, stack.pattern_indices)), depth * self._basis.wavenumbers.max()
        degree = None if stack.has_metal else degree_for(phase, decay)
        with one_blas_thread(), np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            self._operators = Operators(stack, self._basis, fills)
            x = self._operators.a_times(self._operators.b)
            if (degree and self._solve(Polynomials(x, depth, degree))) or self._solve(Modes(x, depth)):
                return
        self.amplitudes = np.full_like(self._outside.direct, math.nan)

    def _solve(self, crossing: Crossing) -> bool:
        """Set the amplitudes, and say whether they can be trusted."""
        basis, outside, as_waves = self._basis, self._outside, self._basis.as_plane_waves
        admittance = outside.admittance.reshape(2, -1)[:, basis.waves]
        source = (as_waves.T @ outside.source.reshape(2, -1).T.conj()).T.conj()
        self.crossing, self._faces = crossing, _Faces(self._operators, crossing, basis, admittance)
        self._unknowns = self._faces.solve(source)
        values, fluxes = self._faces.states(self._unknowns)
        self.amplitudes = outside.readout * (as_waves @ values.T).T.reshape(2, 2, -1) + outside.direct
        residual = (fluxes + admittance * values - source) * self._faces.scales
        excess = (abs(self.amplitudes) ** 2).sum() - 1
        return bool(
            abs(residual).max() <= _TOLERANCE * abs(source * self._faces.scales).max()
            and (abs(excess) <= _TOLERANCE or not self._stack.is_lossless)
        )

    def upper_field(self, x_nm: Floats, y_nm: Floats) -> Complexes:
        """Give Ex and Ey on the layer's upper face as (2, x, y), for an incident E of size 1."""
        stack, (values, _) = self._stack, self._faces.states(self._unknowns)
        along_p, along_s = (self._basis.as_plane_waves @ values[TRANSMITTED]).reshape(2, -1)
        kx, ky = stack.wavevectors(self._basis.orders)
        px, py = plane_of_incidence(kx, ky, stack.azimuth_deg)
        waves = np.array([px * along_p - py * along_s, py * along_p + px * along_s])
        if stack.polarisation == "TM":  # the solver's incident wave has H of size 1
            waves *= stack.substrate_index
        per_nm = 2j * math.pi / stack.wavelength_nm
        in_x, in_y = np.exp(per_nm * np.outer(x_nm, kx)), np.exp(per_nm * np.outer(ky, y_nm))
        return np.asarray(waves[:, None] * in_x @ in_y)

    def gradient(self, by_amplitudes: Complexes) -> tuple[Floats, float]:
        """Give an objective's gradients by the fills and by the thickness in nm, from one adjoint solve.

        The objective changes by Re(vdot(by_amplitudes, change of the amplitudes)). With a mirror, the
        gradient holds for changes of the fills that keep it.
        """
        operators, faces, (even, odd) = self._operators, self._faces, self._unknowns
        by_waves = (by_amplitudes.conj() * self._outside.readout).reshape(2, -1)
        by_values = (self._basis.as_plane_waves.T @ by_waves.T).T
        with one_blas_thread():
            multipliers = faces.solve_adjoint(by_values)
            by_values = by_values - faces.admittance * multipliers
            by_odd_values, a_odd = by_values[1] - by_values[0], operators.a_times(odd)
            by_even_flux, by_odd_flux = multipliers.sum(axis=0), multipliers[0] - multipliers[1]
            through_b = [times(operators.b.T, one) for one in (by_even_flux, by_odd_flux)]
            (left, right), by_depth = self.crossing.pullback(
                [
                    (COSINE, by_values.sum(axis=0), even),
                    (SINE, by_odd_values, a_odd),
                    (SINE, through_b[0], even),
                    (COSINE_REST, through_b[1], a_odd),
                ]
            )
            rest_left, rest_right = self.crossing.rest_times(through_b[1], a_odd)
            by_a = joined(
                (left, times(operators.b, right)), (times(faces.sine.T, by_odd_values) + rest_left, odd)
            )
            by_b = joined(
                (operators.a_times(left, transposed=True), right),
                (by_even_flux, times(faces.sine, even)),
                (by_odd_flux, rest_right),
            )
            return operators.pullback(by_a, by_b), by_depth * 2 * math.pi / self._stack.wavelength_nm
