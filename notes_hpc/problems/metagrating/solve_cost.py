"""Forecasts of one grating solve's time and memory, which need no compiled code."""

from notes_hpc.problems.metagrating.stack import Stack

KEPT_SLICES_BYTES = 1e9  # the slices beyond this are built again whenever they are needed

_MATRICES_OF_A_SLICE, _MATRICES_OF_A_CONICAL_SLICE = 20, 56  # at most, in all but very thick layers


def _absorbs(stack: Stack) -> bool:
    return bool(stack.index.imag or stack.index_between_ridges.imag)


def slice_bytes(size: int, *, is_real: bool, is_conical: bool) -> int:
    """Return the memory that the matrices of one slice take, for that many orders in all."""
    matrices = _MATRICES_OF_A_CONICAL_SLICE if is_conical else _MATRICES_OF_A_SLICE
    return matrices * size**2 * (8 if is_real else 16)


def memory_bytes(stack: Stack, slices: int) -> int:
    """Return the memory that a solve needs at its peak."""
    size, is_conical = 2 * stack.orders + 1, bool(stack.azimuth_deg % 180)
    is_real = not (_absorbs(stack) or stack.incidence_deg or is_conical)
    one_slice = slice_bytes(size, is_real=is_real, is_conical=is_conical)
    face_matrix = 16 * (2 * size if is_conical else size) ** 2
    return int(one_slice + min((slices - 1) * one_slice, KEPT_SLICES_BYTES) + (2 * slices + 5) * face_matrix)


def seconds(stack: Stack, slices: int, *, by_meent: bool) -> float:
    """Return the CPU time of a solve without a gradient, on a usual server."""
    index, gap, is_conical = stack.index, stack.index_between_ridges, bool(stack.azimuth_deg % 180)
    is_hard_metal = (index.imag >= index.real or gap.imag >= gap.real) and (
        is_conical or stack.polarisation == "TM"
    )
    if by_meent:
        slowdown = 120.0 if is_conical else 30.0
    elif is_conical:
        slowdown = 14.0
    else:
        slowdown = (2.5 if _absorbs(stack) else 1) * (2.5 if stack.incidence_deg else 1) * min(slices, 1.5)
    size = 2 * stack.orders + 1
    return (
        slices
        * slowdown
        * (3 if is_hard_metal and not by_meent else 1)
        * (3e-5 + 3e-8 * size**2 + 4e-10 * size**3)
    )
