"""The forward and adjoint fields on the faces of every slice, and a check that they solve the problem.

Fields are indexed (face, order, column), from the substrate up. Column 0 is the forward field.
"""

import numpy as np

from notes_hpc.arrays import Complexes
from notes_hpc.numerics.dense import (
    Matrix,
    allocate,
    combine,
    inlined,
    invert,
    kernel,
    mirror,
    padded,
    product,
)
from notes_hpc.problems.metagrating.modal.basis import Basis
from notes_hpc.problems.metagrating.modal.layer import Layer

# The corrected amplitude errs by the product of the two fields' residuals, and the gradient by either one.
_MAX_RESIDUAL = 1e-7


@kernel
def _port_responses(layer: Layer, basis: Basis) -> Matrix:
    """The field on both faces for a unit source at each port, were no power to radiate.

    Leaving out the admittance's imaginary part keeps the matrices of a lossless material real.
    """
    size, rows, ports = len(basis.kx), len(layer.mass), basis.ports
    even, odd = layer.scratch, layer.whole_odd
    below, above = basis.admittance[0], basis.admittance[1]
    skew = np.zeros(rows)
    combine(even, 1.0, layer.evens[-1], 0.0, odd)
    for i in range(size):
        skew[i] = (below[i].real - above[i].real) / 2
        even[i, i] += (below[i].real + above[i].real) / 2
        odd[i, i] += (below[i].real + above[i].real) / 2

    # Solve [[even, skew], [skew, odd]] through the Schur complement of `even`.
    invert(even, 1.0, even, 0.0, even)
    mirror(even)
    for i in range(size):
        for j in range(size):
            odd[i, j] -= skew[i] * skew[j] * even[i, j]
    invert(odd, 1.0, odd, 0.0, odd)
    mirror(odd)
    responses: Matrix = allocate(2, rows, padded(len(ports), odd), odd)
    responses.fill(0)
    loads = responses[0]
    for port in range(len(ports)):
        face, order = ports[port, 0], ports[port, 1]
        for i in range(size):
            loads[i, port] = -skew[i] * even[order, i] / 2
        loads[order, port] += 0.5 - face
    odd_part = product(odd, loads)
    for i in range(size):
        for port in range(len(ports)):
            loads[i, port] = -skew[i] * odd_part[i, port] + 0.5 * (i == ports[port, 1])
    even_part = product(even, loads)
    for i in range(size):
        for port in range(len(ports)):
            responses[0, i, port] = even_part[i, port] + odd_part[i, port]
            responses[1, i, port] = even_part[i, port] - odd_part[i, port]
    return responses


@kernel
def _outer_fields(basis: Basis, responses: Matrix, fields: Complexes) -> None:
    """Set the first and last face's fields, letting the ports radiate by Woodbury's identity."""
    ports = basis.ports
    coupling = allocate(1, padded(len(ports), fields), padded(len(ports), fields), fields)[0]
    loads = np.zeros((len(coupling), padded(2, fields)), np.complex128)
    coupling.fill(0)
    for port in range(len(coupling)):
        coupling[port, port] = 1
    for port in range(len(ports)):
        face, order = ports[port, 0], ports[port, 1]
        impedance = -1j * (1 / basis.admittance[face, order].imag)
        for other in range(len(ports)):
            coupling[port, other] = responses[face, order, other]
        coupling[port, port] += impedance
        loads[port, face] = impedance * basis.drive[face, order]
    invert(coupling, 1.0, coupling, 0.0, coupling)
    mirror(coupling)
    strengths = product(coupling, loads)
    for face in range(2):
        for i in range(len(basis.kx)):
            for column in range(2):
                total = 0j
                for port in range(len(ports)):
                    total += responses[face, i, port] * strengths[port, column]
                fields[-face, i, column] = total


@kernel
def slab_parts(fields: Complexes, slabs: int, sign: float) -> Complexes:
    """The even (sign 1) or odd (sign -1) part of the fields in each of equal slabs, in pairs of columns."""
    step, rows = (len(fields) - 1) // slabs, fields.shape[1]
    parts: Complexes = allocate(1, rows, padded(2 * slabs, fields), fields)[0]
    parts.fill(0)
    for slab in range(slabs):
        lower, upper = fields[slab * step], fields[(slab + 1) * step]
        for i in range(rows):
            for column in range(2):
                parts[i, 2 * slab + column] = 0.5 * (lower[i, column] + sign * upper[i, column])
    return parts


@kernel
def _inner_fields(layer: Layer, fields: Complexes) -> None:
    """Undo each doubling: the field midway through a slab follows from the even part on its faces."""
    for level in range(len(layer.odd_inverses) - 1, -1, -1):
        step = 2 << level
        slabs = (len(fields) - 1) // step
        mirror(layer.evens[level + 1])
        mirror(layer.odd_inverses[level])
        even = slab_parts(fields, slabs, 1.0)
        drop = product(layer.odd_inverses[level], product(layer.evens[level + 1], even))
        for slab in range(slabs):
            middle = fields[slab * step + step // 2]
            for i in range(len(middle)):
                for column in range(2):
                    middle[i, column] = even[i, 2 * slab + column] - drop[i, 2 * slab + column]


@kernel
def _checked_amplitude(layer: Layer, basis: Basis, fields: Complexes) -> complex:
    """The target order's amplitude, or NaN if the fields fail to balance the flux between slices.

    One slice has no pole, so this catches whatever a pole or a small pivot did to the thicker slabs.
    """
    mirror(layer.evens[0])
    mirror(layer.odd)
    last = len(fields) - 1
    even = product(layer.evens[0], slab_parts(fields, last, 1.0))
    odd = product(layer.odd, slab_parts(fields, last, -1.0))
    amplitude, excess = 0j, 0.0
    for face in range(last + 1):
        for i in range(len(basis.kx)):
            for column in range(2):
                residual = basis.drive[column, i] if face == column * last else 0j
                if face in (0, last):
                    residual -= basis.admittance[face // last, i] * fields[face, i, column]
                if face < last:
                    residual -= even[i, 2 * face + column] + odd[i, 2 * face + column]
                if face > 0:
                    residual -= even[i, 2 * face - 2 + column] - odd[i, 2 * face - 2 + column]
                excess += residual.real**2 + residual.imag**2
                if column == 0:
                    amplitude += fields[face, i, 1] * residual
    for i in range(len(basis.kx)):
        amplitude += basis.drive[1, i] * fields[last, i, 0]
    return amplitude if excess < _MAX_RESIDUAL**2 else np.nan


@inlined
def solve_fields(layer: Layer, basis: Basis) -> tuple[complex, Complexes]:
    """The target order's amplitude, or NaN if it is in doubt, and the fields. Uses up `whole_odd`."""
    fields = np.zeros(((1 << len(layer.odd_inverses)) + 1, len(layer.mass), 2), np.complex128)
    _outer_fields(basis, _port_responses(layer, basis), fields)
    _inner_fields(layer, fields)
    return _checked_amplitude(layer, basis, fields), fields
