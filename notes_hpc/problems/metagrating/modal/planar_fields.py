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
    leaf,
    mirror,
    padded,
    product,
)
from notes_hpc.problems.metagrating.modal.doubling import Maps

# A corrected amplitude errs by the product of two fields' residuals, and the gradient by either one.
_MAX_RESIDUAL = 1e-7
_MAX_PASSES = 5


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
def _port_responses(maps: Maps, setup: Setup, skew: Floats) -> Matrix:
    """Return the field on both faces for a unit source at each port, were no power to leave.

    Leaving out the admittance's imaginary part keeps the matrices of a lossless material real or Hermitian.
    This sets `skew`, and leaves two inverses in `scratch` and `whole_odd`.
    """
    size, rows, ports, structure = len(setup.kx), len(maps.mass), setup.ports, setup.structure
    even, odd = maps.scratch, maps.whole_odd
    below, above = setup.admittance[0], setup.admittance[1]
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


@inlined
def _inverse_coupling(setup: Setup, responses: Matrix, loads: Complexes) -> Matrix:
    """Return the matrix of Woodbury's identity that lets power leave, and set the drives' loads on it."""
    ports = setup.ports
    coupling: Matrix = allocate(1, len(loads), len(loads), loads)[0]
    coupling.fill(0)
    for port in range(len(coupling)):
        coupling[port, port] = 1
    for port in range(len(ports)):
        face, order = ports[port, 0], ports[port, 1]
        impedance = -1j * (1 / setup.admittance[face, order].imag)
        for other in range(len(ports)):
            coupling[port, other] = responses[face, order, other]
        coupling[port, port] += impedance
        for column in range(len(setup.drives)):
            loads[port, column] = impedance * setup.drives[column, face, order]
    structure = GENERAL if setup.structure == HERMITIAN else setup.structure
    invert(coupling, 1.0, coupling, 0.0, coupling, structure)
    mirror(coupling, structure)
    return coupling


@inlined
def _add_port_fields(
    setup: Setup, responses: Matrix, coupling: Matrix, loads: Complexes, fields: Complexes
) -> None:
    """Add to the first and last face what the loads on the ports give."""
    ports, columns = len(setup.ports), len(setup.drives)
    strengths = product(coupling, loads)
    for port in range(ports if setup.structure == HERMITIAN else 0):  # those solve the transposed equations
        strengths[port, 0] = 0
        for other in range(ports):
            strengths[port, 0] += coupling[port, other] * loads[other, 0]
        for column in range(1, columns):
            strengths[port, column] = strengths[port, column].conjugate()
    for face in range(2):
        for i in range(len(setup.kx)):
            for column in range(columns):
                total = 0j
                for port in range(ports):
                    total += responses[face, i, port] * strengths[port, column]
                fields[-face, i, column] += total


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


@leaf
def _add_to_faces(fields: Complexes, first: int, step: int, scale: float, values: Complexes) -> None:
    """Add a multiple of `values`, which lie side by side, to every step-th face that they reach."""
    faces, rows, columns = fields.shape
    for slab in range((faces - 1) // step):
        face = fields[first + slab * step]
        for column in range(columns):
            for i in range(rows):
                face[i, column] += scale * values[i, columns * slab + column]


@inlined
def _spread(maps: Maps, fields: Complexes) -> None:
    """Undo each doubling: the field midway through a slab follows from the even part on its faces.

    On entry the inner faces hold zero, or what `_condense` left there.
    """
    for level in range(len(maps.odd_inverses) - 1, -1, -1):
        step = 2 << level
        slabs = (len(fields) - 1) // step
        even = slab_parts(fields, slabs, 1.0)
        _add_middles(even, fields, step)
        _add_to_faces(fields, step // 2, step, 1.0, even)
        drop = product(maps.odd_inverses[level], product(maps.evens[level + 1], even))
        _add_to_faces(fields, step // 2, step, -1.0, drop)


@leaf
def _add_middles(values: Complexes, fields: Complexes, step: int) -> None:
    """Add the fields midway through each slab of `step` sublayers to `values`, which lie side by side."""
    faces, rows, columns = fields.shape
    for slab in range((faces - 1) // step):
        for column in range(columns):
            for i in range(rows):
                values[i, columns * slab + column] += fields[slab * step + step // 2, i, column]


@inlined
def _condense(maps: Maps, setup: Setup, skew: Floats, sources: Complexes, loads: Complexes) -> None:
    """Turn sources on every face into what `_add_port_fields` and `_spread` complete to their field."""
    last, columns = len(sources) - 1, len(setup.drives)
    for level in range(len(maps.odd_inverses)):
        step = 2 << level
        middles = slab_parts(sources, last // step, 1.0)
        middles.fill(0)
        _add_middles(middles, sources, step)
        held = product(maps.odd_inverses[level], middles)
        passed = product(maps.evens[level + 1], held)
        for first in range(0, 2 * step, step):
            _add_to_faces(sources, first, step, 0.5, middles)
            _add_to_faces(sources, first, step, -0.5, passed)
        _add_to_faces(sources, step // 2, step, -1.0, middles)
        _add_to_faces(sources, step // 2, step, 0.5, held)

    even, odd = slab_parts(sources, 1, 1.0), slab_parts(sources, 1, -1.0)
    _subtract_skewed(odd, skew, product(maps.scratch, even))
    odd = product(maps.whole_odd, odd)
    _subtract_skewed(even, skew, odd)
    even = product(maps.scratch, even)
    for column in range(columns):
        for i in range(len(skew)):
            sources[0, i, column] = even[i, column] + odd[i, column]
            sources[last, i, column] = even[i, column] - odd[i, column]
        for port in range(len(setup.ports)):
            value = -sources[-setup.ports[port, 0], setup.ports[port, 1], column]
            loads[port, column] = value.conjugate() if column and setup.structure == HERMITIAN else value


@leaf
def _subtract_skewed(out: Complexes, skew: Floats, values: Complexes) -> None:
    for i in range(len(out)):
        for column in range(out.shape[1]):
            out[i, column] -= skew[i] * values[i, column]


@inlined
def _set_residuals(maps: Maps, setup: Setup, fields: Complexes, residuals: Complexes) -> float:
    """Set the flux that fails to balance on each face, and return the sum of its squares.

    One sublayer has no pole, so this catches whatever a pole or a small pivot did to the thicker slabs.
    """
    last, columns, excess = len(fields) - 1, len(setup.drives), 0.0
    even = product(maps.evens[0], slab_parts(fields, last, 1.0))
    odd = product(maps.odd, slab_parts(fields, last, -1.0))
    for column in range(columns):
        is_conjugated = column > 0 and setup.structure == HERMITIAN
        for face in range(last + 1):
            above, side = columns * face + column, face // last
            for i in range(len(setup.kx)):
                residual = 0j
                if face == 0 or face == last:
                    drive, admittance = setup.drives[column, side, i], setup.admittance[side, i]
                    if is_conjugated:
                        drive, admittance = drive.conjugate(), admittance.conjugate()
                    residual = drive - admittance * fields[face, i, column]
                if face < last:
                    residual -= even[i, above] + odd[i, above]
                if face > 0:
                    residual -= even[i, above - columns] - odd[i, above - columns]
                excess += residual.real**2 + residual.imag**2
                residuals[face, i, column] = residual
    return excess


@kernel
def _amplitudes(setup: Setup, fields: Complexes, residuals: Complexes) -> Complexes:
    """Return the wanted amplitudes, each corrected by its adjoint field times the forward residual."""
    amplitudes = np.empty(len(setup.drives) - 1, np.complex128)
    for column in range(1, len(setup.drives)):
        amplitude = 0j
        for face in range(len(fields)):
            for i in range(len(setup.kx)):
                value = fields[face, i, column]
                amplitude += (value.conjugate() if setup.structure == HERMITIAN else value) * residuals[
                    face, i, 0
                ]
        for side in range(2):
            for i in range(len(setup.kx)):
                amplitude += setup.drives[column, side, i] * fields[-side, i, 0]
        amplitudes[column - 1] = amplitude
    return amplitudes


@inlined
def solve_fields(maps: Maps, setup: Setup) -> tuple[Complexes, Complexes]:
    """Return the wanted amplitudes, or none if refinement fails, and the fields. It uses up `whole_odd`."""
    shape = (1 << len(maps.odd_inverses)) + 1, len(maps.mass), len(setup.drives)
    fields, step, skew = np.zeros(shape, np.complex128), np.zeros(shape, np.complex128), np.zeros(shape[1])
    loads = allocate(1, padded(len(setup.ports), step[0]), padded(shape[2], step[0]), step[0])[0]
    loads.fill(0)
    responses = _port_responses(maps, setup, skew)
    coupling = _inverse_coupling(setup, responses, loads)
    for _ in range(_MAX_PASSES):
        _add_port_fields(setup, responses, coupling, loads, step)
        _spread(maps, step)
        for face in range(shape[0]):
            for i in range(shape[1]):
                for column in range(shape[2]):
                    fields[face, i, column] += step[face, i, column]
                    step[face, i, column] = 0
        if _set_residuals(maps, setup, fields, step) < _MAX_RESIDUAL**2:
            return _amplitudes(setup, fields, step), fields
        _condense(maps, setup, skew, step, loads)
    return loads[0, :0], fields
