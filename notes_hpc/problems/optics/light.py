"""Plane waves: their wavevectors, polarisations and directions.

Light travels towards +z, from the substrate to the cover, and time goes as exp(-i omega t). A wavevector is
in units of 2 pi / wavelength, so its length is the medium's index.
"""

import math
from typing import Literal

import numpy as np

from notes_hpc.arrays import Complexes, Floats

type Polarisation = Literal["TM", "TE"]  # p or s

REFLECTED, TRANSMITTED = 0, 1  # the sides, as array indices
P, S = 0, 1  # the polarisations, as array indices

# Stands in for kz = 0, where an order that grazes both sides of a uniform layer has no unique amplitude.
# One ulp in kx moves kz 10,000 times further.
_GRAZING_KZ = 1e-12j
_ENERGY_TOLERANCE = 1e-7


def _cosine_and_sine(angle_deg: float) -> tuple[float, float]:
    """Return both, exactly at multiples of 90 degrees, where they decide which solver applies."""
    cosine, sine = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    return (cosine, sine) if angle_deg % 90 else (float(round(cosine)), float(round(sine)))


def incident_wavevector(index: float, incidence_deg: float, azimuth_deg: float) -> tuple[float, float]:
    """Return (kx, ky) of a wave in a medium of that index. The azimuth is measured from x towards y."""
    along, (cosine, sine) = index * _cosine_and_sine(incidence_deg)[1], _cosine_and_sine(azimuth_deg)
    return along * cosine, along * sine


def normal_wavenumber(permittivity: complex, transverse_squared: Floats) -> Complexes:
    """Return kz of the waves that travel or decay towards +z, given kx^2 + ky^2. It is never exactly 0."""
    kz = np.sqrt(permittivity - transverse_squared + 0j)
    return np.where(kz == 0, _GRAZING_KZ, kz)


def power_adds_up(total: float, *, is_lossless: bool) -> bool:
    """Return whether the orders' total efficiency is one that a solver can be trusted with."""
    return bool((1 - _ENERGY_TOLERANCE if is_lossless else 0) <= total <= 1 + _ENERGY_TOLERANCE)


def direction_deg(kx: Floats, ky: Floats | float, index: float) -> tuple[Floats, Floats]:
    """Return each wave's angle from the normal and its azimuth, as `incident_wavevector` takes them.

    The azimuth is in (-90, 90], so the angle has the sign of kx. It is NaN for an evanescent wave.
    """
    cosine, sine = plane_of_incidence(kx, ky, 0.0)
    along = (kx * cosine + ky * sine) / index
    angle = np.arcsin(np.where(abs(along) <= 1, along, np.nan))
    return np.degrees(angle), np.degrees(np.arctan2(sine, cosine)) + 0.0


def plane_of_incidence(kx: Floats, ky: Floats | float, azimuth_deg: float) -> tuple[Floats, Floats]:
    """Return the x and y parts of each wave's unit vector p, which lies along (kx, ky) or against it.

    It points towards +x, or else +y, and s is z x p. A wave along the normal takes the given azimuth.
    """
    is_normal, (cosine, sine) = (kx == 0) & (ky == 0), _cosine_and_sine(azimuth_deg)
    x, y = np.where(is_normal, cosine, kx), np.where(is_normal, sine, ky)
    length = np.hypot(x, y) * np.sign(np.where(x == 0, y, x))
    return x / length, y / length
