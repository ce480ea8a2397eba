"""A solved device's propagating orders, as a table."""

from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.arrays import Complexes, Floats, Integers
from notes_hpc.problems.optics.light import Polarisation, direction_deg
from notes_hpc.problems.optics.tables import SIDES

if TYPE_CHECKING:
    import pandas as pd


def order_table(
    amplitudes: Complexes,
    orders: Integers,
    wavevectors: tuple[Floats, Floats | float],
    indices: tuple[complex, complex],
    polarisation: Polarisation,
) -> "pd.DataFrame":
    """Give a row for each order that carries power away, reflected ones first.

    `amplitudes` are (side, p or s, order), `orders` are (order, x or y), `wavevectors` are each order's kx
    and ky over the vacuum's wavenumber, and `indices` are those of the substrate and the cover.
    """
    import pandas as pd

    parts = []
    for side, index, by_polarisation in zip(SIDES, indices, amplitudes, strict=True):
        own, crossed = by_polarisation if polarisation == "TM" else by_polarisation[::-1]
        angle_deg, azimuth_deg = direction_deg(*wavevectors, index.real)
        columns = {
            "side": side,
            "order_x": orders[:, 0],
            "order_y": orders[:, 1],
            "efficiency": abs(own) ** 2 + abs(crossed) ** 2,
            "angle_deg": angle_deg,
            "azimuth_deg": azimuth_deg,
            "phase_deg": np.angle(own, deg=True),
            "efficiency_crossed": abs(crossed) ** 2,
        }
        parts.append(pd.DataFrame(columns)[(abs(angle_deg) < 90) & (not index.imag)])
    return pd.concat(parts, ignore_index=True)
