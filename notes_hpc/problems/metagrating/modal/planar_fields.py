"""The forward and adjoint fields on the faces of every sublayer, and a check that they solve the problem.

Fields are indexed (face, order, column), from the substrate up. Column 0 is the forward field, and each
wanted amplitude has one adjoint column. The kernels multiply by a matrix's transpose, so Hermitian matrices
are held transposed, and their adjoint fields conjugated.
"""

from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Complexes, Floats, Integers
from notes_hpc.numerics.dense import (
    GENERAL,
    HERMITIAN,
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
from notes_hpc.problems.metagrating.modal.doubling import Maps

# A corrected amplitude errs by the product of two fields' residuals, and the gradient by either one.
_MAX_RESIDUAL = 1e-7


class Setup(NamedTuple):
    """What the kernels need of a basis and of the wanted amplitudes."""

    kx: Floats
    ridge: complex
    gap: complex
    like: Matrix  # has the type of the layer's matrices
    structure: int
    is_te: bool
    admittance: Complexes  # (face, order), the substrate's face first
    ports: Integers  # the (face, order) of each wave that takes power away
    # (column, face, order). The first is the incident wave's source. Each amplitude is another one's product
    # with the forward field, so by reciprocity that is the source of its adjoint field.
    drives: Complexes


@kernel
def _port_responses(maps: Maps, setup: Setup) -> Matrix:
    """Return the field on both faces for a unit source at each port, were no power to leave.

    Leaving out the admittance's imaginary part keeps the matrices of a lossless material real or Hermitian.
    """
    size, rows, ports, structure = len(setup.kx), len(maps.mass), setup.ports, setup.structure
    even, odd = maps.scratch, maps.whole_odd
    below, above = setup.admittance[0], setup.admittance[1]
    skew = np.zeros(rows)
    combine(even, 1.0, maps.evens[-1], 0.0, odd, structure)
    for i in range(size):
        skew[i] = (below[i].real - above[i].real) / 2
        even[i, i] += (below[i].real + above[i].real) / 2
        odd[i, i] += (below[i].real + above[i].real) / 2

    # Solve [[even, skew], [skew, odd]] through the Schur complement of `even`.
    invert(even, 1.0, even, 0.0, even, structure)
    mirror(even, structure)
    for i in range(size):
        for j in range(size):
            odd[i, j] -= skew[i] * skew[j] * even[i, j]
    invert(odd, 1.0, odd, 0.0, odd, structure)
    mirror(odd, structure)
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
def _outer_fields(setup: Setup, responses: Matrix, fields: Complexes) -> None:
    """Set the first and last face's fields, letting power leave through the ports by Woodbury's identity."""
    ports, columns, is_hermitian = setup.ports, len(setup.drives), setup.structure == HERMITIAN
    coupling = allocate(1, padded(len(ports), fields), padded(len(ports), fields), fields)[0]
    loads = np.zeros((len(coupling), padded(columns, fields)), np.complex128)
    coupling.fill(0)
    for port in range(len(coupling)):
        coupling[port, port] = 1
    for port in range(len(ports)):
        face, order = ports[port, 0], ports[port, 1]
        impedance = -1j * (1 / setup.admittance[face, order].imag)
        for other in range(len(ports)):
            coupling[port, other] = responses[face, order, other]
        coupling[port, port] += impedance
        for column in range(columns):
            loads[port, column] = impedance * setup.drives[column, face, order]
    structure = GENERAL if is_hermitian else setup.structure
    invert(coupling, 1.0, coupling, 0.0, coupling, structure)
    mirror(coupling, structure)
    strengths = product(coupling, loads)
    for port in range(len(ports) if is_hermitian else 0):  # that product solved the transposed equations
        strengths[port, 0] = 0
        for other in range(len(ports)):
            strengths[port, 0] += coupling[port, other] * loads[other, 0]
        for column in range(1, columns):
            strengths[port, column] = strengths[port, column].conjugate()
    for face in range(2):
        for i in range(len(setup.kx)):
            for column in range(columns):
                total = 0j
                for port in range(len(ports)):
                    total += responses[face, i, port] * strengths[port, column]
                fields[-face, i, column] = total


@kernel
def slab_parts(fields: Complexes, slabs: int, sign: float) -> Complexes:
    """Return the even (sign 1) or odd (sign -1) part of the fields in each of equal slabs, side by side."""
    step, (_, rows, columns) = (len(fields) - 1) // slabs, fields.shape
    parts: Complexes = allocate(1, rows, padded(columns * slabs, fields), fields)[0]
    parts.fill(0)
    for slab in range(slabs):
        lower, upper = fields[slab * step], fields[(slab + 1) * step]
        for column in range(columns):
            for i in range(rows):
                parts[i, columns * slab + column] = 0.5 * (lower[i, column] + sign * upper[i, column])
    return parts


@kernel
def _inner_fields(maps: Maps, structure: int, fields: Complexes) -> None:
    """Undo each doubling: the field midway through a slab follows from the even part on its faces."""
    columns = fields.shape[2]
    for level in range(len(maps.odd_inverses) - 1, -1, -1):
        step = 2 << level
        slabs = (len(fields) - 1) // step
        mirror(maps.evens[level + 1], structure)
        mirror(maps.odd_inverses[level], structure)
        even = slab_parts(fields, slabs, 1.0)
        drop = product(maps.odd_inverses[level], product(maps.evens[level + 1], even))
        for slab in range(slabs):
            middle = fields[slab * step + step // 2]
            for column in range(columns):
                for i in range(len(middle)):
                    middle[i, column] = even[i, columns * slab + column] - drop[i, columns * slab + column]


@kernel
def _checked_amplitudes(maps: Maps, setup: Setup, fields: Complexes) -> Complexes:
    """Return the wanted amplitudes, or none if the fields fail to balance the flux between sublayers.

    One sublayer has no pole, so this catches whatever a pole or a small pivot did to the thicker slabs.
    """
    mirror(maps.evens[0], setup.structure)
    mirror(maps.odd, setup.structure)
    last, columns = len(fields) - 1, len(setup.drives)
    even = product(maps.evens[0], slab_parts(fields, last, 1.0))
    odd = product(maps.odd, slab_parts(fields, last, -1.0))
    amplitudes, excess = np.zeros(columns - 1, np.complex128), 0.0
    forward_residuals = np.empty((last + 1, len(setup.kx)), np.complex128)
    for column in range(columns):
        is_conjugated, amplitude = column > 0 and setup.structure == HERMITIAN, 0j
        for face in range(last + 1):
            above, side = columns * face + column, face // last
            for i in range(len(setup.kx)):
                value = fields[face, i, column].conjugate() if is_conjugated else fields[face, i, column]
                residual = 0j
                if face in (0, last):
                    residual = setup.drives[column, side, i] - setup.admittance[side, i] * value
                    residual = residual.conjugate() if is_conjugated else residual
                if face < last:
                    residual -= even[i, above] + odd[i, above]
                if face > 0:
                    residual -= even[i, above - columns] - odd[i, above - columns]
                excess += residual.real**2 + residual.imag**2
                if column == 0:
                    forward_residuals[face, i] = residual
                amplitude += value * forward_residuals[face, i]
        for side in range(2 if column else 0):
            for i in range(len(setup.kx)):
                amplitude += setup.drives[column, side, i] * fields[-side, i, 0]
            amplitudes[column - 1] = amplitude
    return amplitudes if excess < _MAX_RESIDUAL**2 else amplitudes[:0]


@inlined
def solve_fields(maps: Maps, setup: Setup) -> tuple[Complexes, Complexes]:
    """Return the wanted amplitudes, or none if they are in doubt, and the fields. It uses up `whole_odd`."""
    fields = np.zeros(((1 << len(maps.odd_inverses)) + 1, len(maps.mass), len(setup.drives)), np.complex128)
    _outer_fields(setup, _port_responses(maps, setup), fields)
    _inner_fields(maps, setup.structure, fields)
    return _checked_amplitudes(maps, setup, fields), fields
