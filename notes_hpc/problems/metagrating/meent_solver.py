"""The same grating solved by meent, as an independent check."""

from functools import lru_cache
from typing import Any

import meent
import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.stack import Stack


@lru_cache(maxsize=8)
def _simulation(stack: Stack) -> Any:
    return meent.call_mee(
        backend=0,
        pol=1,
        n_top=stack.substrate_index,
        n_bot=stack.cover_index,
        fto=[stack.orders],
        wavelength=float(stack.wavelength_nm),
        period=[float(stack.period_nm)],
        thickness=[float(stack.thickness_nm)],
        fourier_type=1,
    )


def solve(stack: Stack, design: Floats) -> tuple[float, float]:
    """The efficiency of a binary design, and the power in all reflected and transmitted orders.

    That total is 1 for a lossless material, unless meent has gone wrong, as it can at small angles. Any
    absorption rids it of that fault, and the total then only has to stay under 1.
    """
    simulation = _simulation(stack)
    simulation.ucell = np.where(design > 0.5, complex(stack.index).conjugate(), 1.0)[None, None]
    result = simulation.conv_solve().res
    return float(result.de_ti[0, stack.orders + stack.target_order]), float(
        result.de_ti.sum() + result.de_ri.sum()
    )
