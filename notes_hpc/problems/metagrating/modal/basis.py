"""A stack in the Hartley basis cas(2 pi m x), m = -orders..orders, in the units of its cover.

Lengths are in 1/k of the cover and permittivities are relative to it, so the cover and the gaps act as air.
The field along the ridges, u(z), obeys `mass u'' = stiffness u` in the layer, and on each face
`outward flux + admittance u = source`, where the flux is `mass u'`. Time goes as exp(-i omega t).
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Complexes, Floats, Integers
from notes_hpc.problems.metagrating.stack import Stack

# Stands in for kz = 0, where an order that grazes both sides of a uniform layer has no unique amplitude.
# One ulp in kx moves kz 10,000 times further.
_GRAZING_KZ = 1e-12j


class Basis(NamedTuple):
    kx: Floats
    depth: float
    permittivity: complex  # a float if lossless, which selects real arithmetic
    admittance: Complexes  # (face, order), the substrate's face first
    ports: Integers  # the (face, order) of each propagating wave
    # (face, order). The first row is the incident wave's source. The efficiency is |second row . u|^2 on
    # the cover's face, so by reciprocity that row is the source of the adjoint field.
    drive: Complexes
    is_te: bool


@lru_cache(maxsize=256)
def basis_of(stack: Stack) -> Basis:
    orders = np.arange(-stack.orders, stack.orders + 1)
    wavelength_nm, is_te = stack.wavelength_nm / stack.cover_index, stack.polarisation == "TE"
    kx = orders.astype(np.float64) * (wavelength_nm / stack.period_nm)
    substrate = stack.substrate_index / stack.cover_index
    outside = np.array([[substrate], [1.0]]) ** 2
    kz = np.sqrt(outside - kx**2 + 0j)
    admittance = -1j * np.where(kz == 0, _GRAZING_KZ, kz) / (1 if is_te else outside)
    power = kz[1, stack.orders + stack.target_order].real * (1 / substrate if is_te else substrate)
    probe = (orders == stack.target_order) * (1 - 1j) / 2 + (orders == -stack.target_order) * (1 + 1j) / 2
    permittivity = complex(stack.index / stack.cover_index) ** 2
    return Basis(
        kx=kx,
        depth=2 * np.pi * stack.thickness_nm / wavelength_nm,
        permittivity=permittivity if permittivity.imag else permittivity.real,
        admittance=admittance,
        ports=np.argwhere(admittance.imag).copy(),
        drive=np.array([2 * admittance[0] * (orders == 0), np.sqrt(power) * probe]),
        is_te=is_te,
    )
