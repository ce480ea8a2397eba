"""Everything but the pattern that one solve of a metasurface depends on."""

import math
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats, Integers
from notes_hpc.problems.optics.light import Polarisation, incident_wavevector
from notes_hpc.problems.optics.uniform_layers import UniformLayer


class Stack(NamedTuple):
    """A patterned layer among uniform ones, the plane wave that lights it, and the solver's truncation.

    The light meets the substrate, `layers_before`, the pattern, `layers_after` and the cover, in that order.
    An index is n + ik, where k > 0 absorbs.
    """

    wavelength_nm: float
    period_nm: tuple[float, float]
    thickness_nm: float
    index: complex  # type: ignore[assignment]  # of the solid cells
    substrate_index: float
    cover_index: complex
    terms: int
    mirror: str = ""  # the axes whose flip leaves the pattern unchanged
    polarisation: Polarisation = "TM"
    gap_index: complex | None = None  # None is the cover's
    layers_before: tuple[UniformLayer, ...] = ()
    layers_after: tuple[UniformLayer, ...] = ()
    incidence_deg: float = 0.0  # in the substrate
    azimuth_deg: float = 0.0  # of the plane of incidence, from x

    @property
    def pattern_indices(self) -> tuple[complex, complex]:
        """The index of a void cell, and that of a solid one."""
        return self.cover_index if self.gap_index is None else self.gap_index, self.index

    @property
    def is_lossless(self) -> bool:
        """Whether no material absorbs, so that the orders' efficiencies sum to 1."""
        layers = (layer.index for layer in self.layers_before + self.layers_after)
        return not any((n * n).imag for n in (*self.pattern_indices, self.cover_index, *layers))

    @property
    def has_metal(self) -> bool:
        """Whether the solid or the void has a negative permittivity."""
        return any(index.imag >= index.real for index in self.pattern_indices)

    @property
    def incident(self) -> tuple[float, float]:
        """The incident wave's kx and ky, over the vacuum's wavenumber."""
        return incident_wavevector(self.substrate_index, self.incidence_deg, self.azimuth_deg)

    @property
    def parities(self) -> tuple[int, int]:
        """Whether Ez is even (1) or odd (-1) along each axis; 0 if the pattern or the light has no mirror."""
        if self.azimuth_deg % 90:
            return 0, 0
        field_axis = int(bool(self.azimuth_deg % 180) == (self.polarisation == "TM"))
        x, y = (
            (-1 if axis == field_axis else 1) if name in self.mirror and not self.incident[axis] else 0
            for axis, name in enumerate("xy")
        )
        return x, y

    def wavevectors(self, orders: Integers) -> tuple[Floats, Floats]:
        """Give kx and ky of (count, 2) orders, over the vacuum's wavenumber."""
        kx, ky = (self.incident + orders * self.wavelength_nm / np.array(self.period_nm)).T
        return kx, ky


def kept_orders(period_nm: tuple[float, float], terms: int) -> Integers:
    """List the (count, 2) orders within the circle that holds about `terms`, from the lowest frequency up.

    So the first is (0, 0), and a finer truncation's list begins with a coarser one's.
    """
    aspect = period_nm[0] / period_nm[1]
    reach_x, reach_y = (int(math.sqrt(terms / math.pi * ratio)) for ratio in (aspect, 1 / aspect))
    orders = np.mgrid[-reach_x : reach_x + 1, -reach_y : reach_y + 1].reshape(2, -1).T
    areas = math.pi * (orders[:, 0] ** 2 / aspect + orders[:, 1] ** 2 * aspect)
    return np.asarray(orders[np.argsort(areas, kind="stable")[: np.count_nonzero(areas <= terms)]], np.int64)
