"""The cells and the Fourier orders that suit a grating, when its job does not state them."""

import math
from collections.abc import Callable, Iterable, Sequence

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optics.convergence import GROWTH, LEAST_TRUNCATIONS, Converged, converge

MAX_ORDERS = 3000
USUAL_CELLS = 256
_MAX_METAL_ORDERS = 900  # a metal of low loss needs the far slower solve by eigenmodes
_SHORT_PERIOD_WAVELENGTHS = 2.1
_ORDERS_FOR_EDGES, _ORDERS_PER_PROPAGATING = 22, 3
_LEAST_SLICES, _SLICES_PER_WAVELENGTH = 4, 4
_USUAL_OPTICAL_THICKNESS = 1.5  # in wavelengths: errors in the modes' phases add up through a thicker layer


def stretch_of(stack: Stack) -> float:
    """Give how many times the period is longer than the short ones of steep deflectors, at least 1."""
    return max(1.0, stack.period_nm / (_SHORT_PERIOD_WAVELENGTHS * stack.wavelength_nm))


def default_cells(stack: Stack) -> int:
    """Give 256 cells for a short period, and twice as many each time that the period doubles."""
    return int(USUAL_CELLS * 2 ** math.ceil(math.log2(stretch_of(stack))))


def is_metal(stack: Stack) -> bool:
    """Say whether the ridges or the gaps have a negative permittivity."""
    return any(index.imag >= index.real for index in (stack.index, stack.index_between_ridges))


def most_orders(stacks: Iterable[Stack]) -> int:
    """Give the finest truncation that is tried in search of a converged efficiency."""
    return _MAX_METAL_ORDERS if any(map(is_metal, stacks)) else MAX_ORDERS


def search_orders(stack: Stack) -> int:
    """Give the truncation at which a search explores, and from which a converged efficiency is sought."""
    # A metal beside the layer only reflects, but one within it has a skin that the orders must resolve.
    around = (
        stack.substrate_index,
        stack.cover_index,
        *(one.index for one in stack.layers_before + stack.layers_after),
    )
    index = max(abs(stack.index), abs(stack.index_between_ridges), *(one.real for one in around))
    propagating = index * stack.period_nm / stack.wavelength_nm
    optical_thickness = stack.index.real * stack.thickness_nm / stack.wavelength_nm
    for_thickness = min(2, max(1, optical_thickness / _USUAL_OPTICAL_THICKNESS) ** (1 / 3))
    orders: float = for_thickness * (_ORDERS_FOR_EDGES + _ORDERS_PER_PROPAGATING * propagating)
    return 4 * math.ceil(orders / 4) - 1  # then 2 orders + 1 all but fills the solver's tiles of 8


def taper_slices(stack: Stack) -> int:
    """Give the number of steps that stand for a sloping wall, at the search's truncation."""
    index: float = max(stack.index.real, stack.index_between_ridges.real)
    return max(
        _LEAST_SLICES, math.ceil(_SLICES_PER_WAVELENGTH * index * stack.thickness_nm / stack.wavelength_nm)
    )


def converge_orders(
    solve: Callable[[int], Complexes],
    scores_of: Callable[[Complexes], Floats],
    stacks: Sequence[Stack],
    *,
    is_tapered: bool,
) -> Converged:
    """Raise the orders from those of the stacks until the scores of what `solve` gives have converged."""
    is_erratic = any(
        is_metal(stack) and (stack.polarisation == "TM" or stack.azimuth_deg % 180) for stack in stacks
    )
    return converge(
        solve, scores_of, stacks[0].orders, most_orders(stacks), is_erratic=is_erratic, is_slow=is_tapered
    )


def needed_orders(first: int) -> int:
    """Give the least truncation at which an efficiency can be shown to have converged, from `first` on."""
    return math.ceil(first * GROWTH ** (LEAST_TRUNCATIONS - 1)) + 1


def check_reach(first: int, limit: int) -> None:
    """Refuse a grating whose efficiency cannot be shown to converge between these truncations."""
    if (needed := needed_orders(first)) > limit:
        raise InputError(
            f"orders = 'auto' would need at least {needed:,} orders to converge, and its limit here is"
            f" {limit:,}: the period is too long for this index. Give orders a number to accept the error"
        )
