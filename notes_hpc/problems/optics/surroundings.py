"""What a patterned layer sees of its surroundings: a condition on each face, and the waves that leave.

Uniform layers couple no two plane waves, so all of this is diagonal, for a pattern in one direction or two.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.problems.optics.light import REFLECTED, TRANSMITTED, P, S, normal_wavenumber
from notes_hpc.problems.optics.uniform_layers import Side, blocked_wave, outgoing_wave


class Surroundings(NamedTuple):
    """On each face, a wave's value u obeys `outward flux + admittance u = source`.

    It then leaves with the amplitude `readout u + direct`, whose square is its share of the incident power.
    The phase is that of its component along s, at x = y = 0 on the boundary of its half-space, against the
    incident wave's on the boundary of the substrate. Arrays have the shape (side, polarisation, wave).
    """

    admittance: Complexes
    source: Complexes
    readout: Complexes
    direct: Complexes

    def for_electric_field(self) -> Self:
        """Return the same conditions with E along p, and not H along s, as the value of a p-polarised wave.

        The outward flux of the tangential E is then i (Hy, -Hx) on the upper face, and minus that below.
        """
        admittance, source, readout, direct = (array.copy() for array in self)
        impedance = 1 / self.admittance[:, P]
        admittance[:, P] = -impedance
        source[:, P] *= -1j * impedance
        readout[:, P] *= np.array([[1j], [-1j]]) * impedance
        direct[:, P] += self.readout[:, P] * self.source[:, P] * impedance
        return type(self)(admittance, source, readout, direct)


def surroundings_of(
    sides: tuple[Side, Side], transverse_squared: Floats, incident: int, polarisation: int
) -> Surroundings:
    """Return the conditions for waves of the given kx^2 + ky^2, of which number `incident` is lit.

    The sides are the substrate's, which must be lossless, and the cover's. Nothing leaves through a cover
    that absorbs.
    """
    admittance, source, readout, direct = np.zeros((4, 2, 2, len(transverse_squared)), complex)
    substrate, lit = sides[REFLECTED], transverse_squared[[incident]]
    index, kz = math.sqrt(substrate.permittivity.real), normal_wavenumber(substrate.permittivity, lit)[0].real
    per_incident_power = 1 / kz if polarisation == S else index / (kz / index)
    for face, kind in np.ndindex(2, 2):
        side = sides[face]
        wave = outgoing_wave(side, transverse_squared, kind)
        outer, transmission = side.outer_admittance(transverse_squared, kind), wave.far_scale / wave.near[0]
        admittance[face, kind] = wave.near[1] / wave.near[0]
        if not any(film.permittivity.imag for film in side.films):
            # Power is conserved. Rounding alone would give every evanescent wave a little.
            admittance[face, kind].imag = outer.imag * abs(transmission) ** 2
        if not side.permittivity.imag:
            readout[face, kind] = np.sqrt(abs(outer.imag) * per_incident_power) * transmission
        if face != TRANSMITTED and kind == polarisation:
            source[face, kind, incident] = 2 * outer[incident] * transmission[incident]
            inward, outward = blocked_wave(side, lit, kind)[1][:, 0]
            direct[face, kind, incident] = outward / inward
    return Surroundings(admittance, source, readout, direct)
