"""The cells and Fourier terms that suit a metasurface, and what a solve with them costs."""

import math
from collections.abc import Callable, Sequence

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.errors import InputError
from notes_hpc.numerics.memory import require_memory
from notes_hpc.problems.metasurface.stack import Stack
from notes_hpc.problems.optics.convergence import GROWTH, LEAST_TRUNCATIONS, Converged, converge

MAX_TERMS, MAX_CELLS = 100_000, 1024
_MOST_AUTO_FUNCTIONS = 3600  # a solve with as many takes many seconds, and a few GB
_CELLS_PER_WAVELENGTH = 26  # in the denser material
_ORDERS_FOR_EDGES, _ORDERS_PER_PROPAGATING, _LEAST_ORDERS = 3.6, 2, 3
_MATRICES = 22  # that a solve and its gradient hold at once


def _densest_index(stack: Stack) -> float:
    around = (stack.cover_index, *(one.index for one in stack.layers_before + stack.layers_after))
    return max(*map(abs, stack.pattern_indices), stack.substrate_index, *(one.real for one in around))


def default_cells(stack: Stack) -> tuple[int, int]:
    """Give nearly square cells that are small beside the wavelength in the densest material."""
    per_nm = _CELLS_PER_WAVELENGTH * _densest_index(stack) / stack.wavelength_nm
    x, y = (min(max(round(per_nm * period_nm), 16), MAX_CELLS) for period_nm in stack.period_nm)
    return x, y


def search_terms(stack: Stack) -> int:
    """Give the truncation at which a search explores, and from which a converged efficiency is sought."""
    propagating = _densest_index(stack) * math.sqrt(math.prod(stack.period_nm)) / stack.wavelength_nm
    radius = _ORDERS_FOR_EDGES + _ORDERS_PER_PROPAGATING * propagating
    aspect = max(stack.period_nm) / min(stack.period_nm)
    return 10 * math.ceil(math.pi * max(radius**2, _LEAST_ORDERS**2 * aspect) / 10)


def _functions_per_term(stack: Stack) -> float:
    return 2 / math.prod(1 + abs(parity) for parity in stack.parities)


def _is_real(stack: Stack) -> bool:
    return not (stack.incidence_deg or any(index.imag for index in stack.pattern_indices))


def solve_seconds(stack: Stack) -> float:
    """Forecast one solve's time, roughly."""
    size = stack.terms * _functions_per_term(stack)
    slowdown = 20 if stack.has_metal else 1 if _is_real(stack) else 3.5
    return 1e-3 + slowdown * (7e-8 * size**2 + 2.2e-10 * size**3)


def solve_bytes(stack: Stack) -> int:
    """Forecast the memory of one solve with its gradient."""
    return int(_MATRICES * (8 if _is_real(stack) else 16) * (stack.terms * _functions_per_term(stack)) ** 2)


def check_memory(stacks: Sequence[Stack]) -> None:
    """Refuse a truncation that this machine cannot hold."""
    require_memory(
        max(map(solve_bytes, stacks)), f"terms = {stacks[0].terms}", "use fewer terms, or a mirror"
    )


def most_terms(stacks: Sequence[Stack]) -> int:
    """Give the finest truncation that is tried in search of a converged efficiency."""
    # Complex matrices take over three times as long, which two thirds of the functions make up for.
    return int(
        _MOST_AUTO_FUNCTIONS / max(_functions_per_term(one) * (1 if _is_real(one) else 1.5) for one in stacks)
    )


def _least_converged_terms(stacks: Sequence[Stack]) -> int:
    return math.ceil(stacks[0].terms * GROWTH ** (LEAST_TRUNCATIONS - 1)) + 1


def can_converge(stacks: Sequence[Stack]) -> bool:
    """Say whether enough finer truncations than the stacks' own are allowed to show convergence."""
    return _least_converged_terms(stacks) <= most_terms(stacks)


def check_reach(stacks: Sequence[Stack]) -> None:
    """Refuse a device whose efficiency cannot be shown to converge."""
    if not can_converge(stacks):
        needed = _least_converged_terms(stacks)
        raise InputError(
            f"terms = 'auto' would need at least {needed:,} terms to converge, and its limit here is"
            f" {most_terms(stacks):,}: the periods are too long for this index. State a mirror, or give terms"
            " a number to accept the error"
        )


def converge_terms(
    solve: Callable[[int], Complexes], scores_of: Callable[[Complexes], Floats], stacks: Sequence[Stack]
) -> Converged:
    """Raise the terms from those of the stacks until the scores of what `solve` gives have converged."""
    is_erratic = any(stack.has_metal for stack in stacks)
    return converge(solve, scores_of, stacks[0].terms, most_terms(stacks), is_erratic=is_erratic)
