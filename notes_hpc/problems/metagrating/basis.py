"""A stack in the Hartley basis cas(2 pi m x), m = -orders..orders, with lengths in units of 1/k0.

The magnetic field u(z) obeys `mass u'' = stiffness u` in the layer, and on each face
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


@lru_cache(maxsize=256)
def basis_of(stack: Stack) -> Basis:
    orders = np.arange(-stack.orders, stack.orders + 1)
    kx = orders.astype(np.float64) * (stack.wavelength_nm / stack.period_nm)
    outside = np.array([[stack.substrate_index], [stack.cover_index]], dtype=float) ** 2
    kz = np.sqrt(outside - kx**2 + 0j)
    admittance = -1j * np.where(kz == 0, _GRAZING_KZ, kz) / outside
    power = kz[1, stack.orders + stack.target_order].real / outside[1, 0] * stack.substrate_index
    probe = (orders == stack.target_order) * (1 - 1j) / 2 + (orders == -stack.target_order) * (1 + 1j) / 2
    permittivity = complex(stack.index) ** 2
    return Basis(
        kx=kx,
        depth=2 * np.pi * stack.thickness_nm / stack.wavelength_nm,
        permittivity=permittivity if permittivity.imag else permittivity.real,
        admittance=admittance,
        ports=np.argwhere(admittance.imag).copy(),
        drive=np.array([2 * admittance[0] * (orders == 0), np.sqrt(power) * probe]),
    )
