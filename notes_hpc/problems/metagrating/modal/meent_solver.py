"""The same grating solved by meent, as an independent check."""

from functools import lru_cache
from typing import Any

import meent
import numpy as np
from meent.on_numpy.emsolver.convolution_matrix import to_conv_mat_vector

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.problems.metagrating.stack import Stack


@lru_cache(maxsize=8)
def _simulation(stack: Stack) -> Any:
    return meent.call_mee(
        backend=0,
        pol=int(stack.polarisation == "TM"),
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
    simulation.ucell = _indices(stack, design)[None]
    return _powers(stack, simulation.conv_solve().res)


def solve_widths(stack: Stack, widths: Floats) -> tuple[float, float]:
    """The same for edges that lie anywhere."""
    # meent's own entry for vector shapes would solve a 2-D grating, so give its 1-D solver their matrices.
    simulation, indices = _simulation(stack), _indices(stack, np.resize([1.0, 0.0], len(widths)))
    simulation.ucell = indices[None]
    matrices = to_conv_mat_vector([(indices, widths.cumsum()[:, None], np.ones((1, 1)))], stack.orders, 0)
    return _powers(stack, simulation.solve_for_conv(simulation.wavelength, *matrices).res)


def _indices(stack: Stack, fills: Floats) -> Complexes:
    """One row. meent's time runs the other way, so it absorbs by n - ik."""
    return np.where(fills > 0.5, complex(stack.index).conjugate(), stack.cover_index)[None]


def _powers(stack: Stack, result: Any) -> tuple[float, float]:
    total = result.de_ti.sum() + result.de_ri.sum()
    return float(result.de_ti[0, stack.orders + stack.target_order]), float(total)
