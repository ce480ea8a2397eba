"""How the PETSc solver treats a grid, and what that costs. Planning a job imports nothing heavier."""

from notes_hpc.problems.base import Cost
from notes_hpc.problems.elasticity.direct import cost as direct_cost

# The coarsest grid must still resolve a design's members: with a tiny one, CG takes ten times the steps.
_MIN_COARSE_ELEMENTS = 8192
_MIN_COARSE_SIDE_ELEMENTS = 24
# A fixed size, not the memory at hand, so that a result does not depend on the machine.
MAX_FALLBACK_ELEMENTS = 1536 * 1024


def level_count(width: int, height: int) -> int:
    """Choose how many multigrid levels a grid gets."""
    levels = 1
    while True:
        width, height = (width + 1) // 2, (height + 1) // 2
        if width * height < _MIN_COARSE_ELEMENTS or min(width, height) < _MIN_COARSE_SIDE_ELEMENTS:
            return levels
        levels += 1


def forecast(width: int, height: int, ranks: int, cases: int = 1) -> Cost:
    """Forecast the time for a connected design, and the memory for one that needs the direct solver too."""
    elements = width * height
    coarse_elements = elements // 4 ** (level_count(width, height) - 1)
    # Every rank holds the whole design and factorises the whole coarse grid.
    seconds = 1e-3 + 1.5e-6 * elements / ranks + 1e-8 * elements + 6e-6 * coarse_elements
    seconds += (cases - 1) * (1e-6 * elements / ranks + 1e-6 * coarse_elements)
    each_rank_bytes = (
        140 + direct_cost.CASE_BYTES_PER_NODE * (cases - 1)
    ) * elements + 4000 * coarse_elements
    shared_bytes = 1000 * (width + 1) * (height + 1)
    if elements <= MAX_FALLBACK_ELEMENTS:  # it starts once the matrices are freed
        shared_bytes = max(shared_bytes, direct_cost.forecast(width, height).memory_bytes)
    return Cost(seconds, shared_bytes + ranks * each_rank_bytes, ranks)
