"""Everything but the pattern that one grating solve depends on."""

from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.optics.light import Polarisation, incident_wavevector
from notes_hpc.problems.optics.uniform_layers import UniformLayer


class Stack(NamedTuple):
    """A layer of ridges among uniform layers, the plane wave that lights it, and the solver's truncation.

    The light meets the substrate, `layers_before`, the ridges, `layers_after` and the cover, in that order.
    An index is n + ik, where k > 0 absorbs. Positive orders and angles point towards increasing x.
    """

    wavelength_nm: float
    period_nm: float
    thickness_nm: float
    index: complex  # type: ignore[assignment]  # of the ridges
    substrate_index: float
    cover_index: complex
    target_order: int  # the transmitted order that `modal.efficiency` gives
    orders: int  # the field keeps Fourier orders -orders..orders
    polarisation: Polarisation = "TM"
    gap_index: complex | None = None  # None is the cover's
    layers_before: tuple[UniformLayer, ...] = ()
    layers_after: tuple[UniformLayer, ...] = ()
    incidence_deg: float = 0.0  # in the substrate
    azimuth_deg: float = 0.0  # of the plane of incidence, from x

    @property
    def index_between_ridges(self) -> complex:
        """The gaps' index, whether it is their own or the cover's."""
        return self.cover_index if self.gap_index is None else self.gap_index

    @property
    def is_lossless(self) -> bool:
        """Whether no material absorbs, so that the orders' efficiencies sum to 1."""
        layers = (layer.index for layer in self.layers_before + self.layers_after)
        return not any(
            (n * n).imag for n in (self.index, self.index_between_ridges, self.cover_index, *layers)
        )

    def wavevectors(self, reference_index: float = 1.0) -> tuple[Floats, float]:
        """Return kx of each order and their common ky, in units of the wavenumber in a reference medium."""
        index = self.substrate_index / reference_index
        kx, ky = incident_wavevector(index, self.incidence_deg, self.azimuth_deg)
        spacing = self.wavelength_nm / reference_index / self.period_nm
        return kx + spacing * np.arange(-self.orders, self.orders + 1.0), ky
