"""The same grating solved by meent, as an independent check."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import meent
import numpy as np
from meent.on_numpy.emsolver.convolution_matrix import to_conv_mat_vector

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optics.light import power_adds_up
from notes_hpc.problems.optics.uniform_layers import UniformLayer

_TRACE_OF_ABSORPTION = 1e-13j
_OPAQUE_DECAY = 40  # e-foldings


def efficiencies(stack: Stack, ridges: Sequence[Floats]) -> tuple[Floats, bool]:
    """Return every order's efficiency as (side, order), NaN if meent fails, and whether they add up.

    `ridges` holds, for each equal slice from the substrate up, rows of [start, end] in periods. They may
    overlap or wrap. meent is given the Fourier matrices of those exact edges.
    """
    powers = np.full((2, 2 * stack.orders + 1), math.nan)
    # At small angles meent can go wrong for a lossless material, but not with a trace of absorption.
    for index in (stack.index, stack.index + _TRACE_OF_ABSORPTION):
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            result = solved(stack._replace(index=index), ridges)[1]
            powers = np.array([result.de_ri[0], result.de_ti[0]])
            if power_adds_up(powers.sum(), is_lossless=stack.is_lossless):
                return np.where(powers < 1e-30, 0.0, powers), True
    return powers, False


def solved(stack: Stack, ridges: Sequence[Floats]) -> tuple[Any, Any]:
    """Return meent's own simulation, once solved, and its result. Its time goes as exp(+i omega t)."""
    simulation, before, after = _simulation(stack, len(ridges))
    patterned = _matrices(stack, [_steps(stack, rows) for rows in ridges])
    matrices = [np.concatenate(layers) for layers in zip(before, patterned, after, strict=True)]
    return simulation, simulation.solve_for_conv(simulation.wavelength, *matrices).res


@lru_cache(maxsize=4)
def _simulation(stack: Stack, slices: int) -> tuple[Any, Any, Any]:
    """Return the simulation, and the Fourier matrices of the uniform layers before and after the ridges."""
    before, after, cover = stack.layers_before, stack.layers_after, complex(stack.cover_index)
    if cover.imag:  # meent picks the growing wave in a half-space that absorbs, so give it an opaque layer
        after = (*after, UniformLayer(cover, _OPAQUE_DECAY * stack.wavelength_nm / (2 * np.pi * cover.imag)))
    patterned = [UniformLayer(stack.index, stack.thickness_nm / slices)] * slices
    is_planar = stack.azimuth_deg % 180 == 0
    simulation = meent.call_mee(
        backend=0,
        pol=int(stack.polarisation == "TM"),
        n_top=stack.substrate_index,
        n_bot=abs(cover),
        theta=math.radians(-stack.incidence_deg if stack.azimuth_deg % 360 == 180 else stack.incidence_deg),
        phi=None if is_planar else math.radians(stack.azimuth_deg),
        fto=[stack.orders],
        wavelength=float(stack.wavelength_nm),
        period=[float(stack.period_nm)],
        thickness=[float(layer.thickness_nm) for layer in (*before, *patterned, *after)],
        ucell=np.ones((1, 1, 1)),  # one row selects the 1-D solvers, where vector shapes would select the 2-D
        fourier_type=1,
    )
    uniform = ([(np.array([layer.index]), np.ones(1)) for layer in layers] for layers in (before, after))
    return simulation, *(_matrices(stack, steps) for steps in uniform)


def _steps(stack: Stack, ridges: Floats) -> tuple[Any, Floats]:
    """Return the index of each stretch of one period, and where it ends."""
    starts, ends = np.reshape(ridges, (-1, 2)).T
    edges = np.unique(np.concatenate([starts % 1, ends % 1, [0.0, 1.0]]))
    middles = (edges[:-1] + edges[1:])[:, None] / 2
    is_ridge = ((middles - starts) % 1 < ends - starts).any(axis=1)
    return np.where(is_ridge, stack.index, stack.index_between_ridges), edges[1:]


def _matrices(stack: Stack, layers: Sequence[tuple[Any, Floats]]) -> Any:
    """meent absorbs by n - ik."""
    shapes = [(indices.conj()[None] + 0j, ends[:, None], np.ones((1, 1))) for indices, ends in layers]
    return to_conv_mat_vector(shapes, stack.orders, 0)
