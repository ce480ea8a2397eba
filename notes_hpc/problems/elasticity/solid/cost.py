"""How the solver for solids treats a grid, and what that costs. Planning a job imports nothing heavier."""

import math

from notes_hpc.problems.base import Cost

# The coarsest grid should resolve a design's members, so it is the finest whose factorisation is cheap.
_SMALL_FLOPS = 1e8
_FLOPS_PER_ELEMENT = 1e4
# A fixed size, not the memory at hand, so that a result does not depend on the machine.
MAX_FALLBACK_FLOPS = 4e10


def coarsened(elements: tuple[int, ...], halvings: int) -> tuple[int, ...]:
    """Give the elements along each axis after some halvings. The last of them may overhang the solid."""
    return tuple(-(-count >> halvings) for count in elements)


def band_shape(elements: tuple[int, ...]) -> tuple[int, int]:
    """Give a grid's unknowns, and the width of its matrix's band when the longest axis varies slowest."""
    columns, rows, planes = sorted(count + 1 for count in elements)
    return 3 * planes * rows * columns, 3 * (rows * columns + columns + 2)


def factorisation_flops(elements: tuple[int, ...]) -> int:
    """Count the operations in a Cholesky factorisation of a grid's band."""
    unknowns, width = band_shape(elements)
    return unknowns * width**2


def halving_count(elements: tuple[int, ...]) -> int:
    """Choose how many times a grid is halved to reach the coarsest. With none, the solve is direct."""
    halvings, affordable = 0, max(_SMALL_FLOPS, _FLOPS_PER_ELEMENT * math.prod(elements))
    while factorisation_flops(coarsened(elements, halvings)) > affordable:
        halvings += 1
    return halvings


def forecast(elements: tuple[int, ...], ranks: int, cases: int, *, direct: bool) -> Cost:
    """Forecast one solve of a connected design. Every rank holds and filters the whole design."""
    nodes = math.prod(count + 1 for count in elements)
    coarsest = coarsened(elements, 0 if direct else halving_count(elements))
    seconds = 1e-3 + factorisation_flops(coarsest) / 2e10 + cases * nodes * (1e-6 / ranks + 3e-7)
    factorised = elements if factorisation_flops(elements) <= MAX_FALLBACK_FLOPS else coarsest
    each_rank_bytes = (100 + 48 * cases) * nodes + 8 * math.prod(band_shape(factorised))
    each_rank_bytes += 8 * 576 * math.prod(factorised)
    return Cost(seconds, 250 * nodes + ranks * each_rank_bytes, ranks)
