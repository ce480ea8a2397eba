"""Everything but the pattern that one grating solve depends on."""

from typing import Literal, NamedTuple

type Polarisation = Literal["TM", "TE"]  # H along the ridges, or E


class Stack(NamedTuple):
    """Ridges of `index` with the cover between them, lit at normal incidence from the substrate.

    A positive `target_order` leaves into the cover towards increasing x.
    """

    wavelength_nm: float
    period_nm: float
    thickness_nm: float
    index: complex  # type: ignore[assignment]  # n + ik, where k > 0 absorbs
    substrate_index: float
    cover_index: float
    target_order: int
    orders: int  # the field keeps Fourier orders -orders..orders
    polarisation: Polarisation = "TM"
