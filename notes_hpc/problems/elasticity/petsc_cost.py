"""How the PETSc solver treats a grid, and what that costs. Planning a job imports nothing heavier."""

from notes_hpc.problems.base import Cost

# The coarsest grid must still resolve a design's members: with a tiny one, CG takes ten times the steps.
_MIN_COARSE_ELEMENTS = 8192
_MIN_COARSE_SIDE_ELEMENTS = 24
# A fixed size, not the memory at hand, so that a result does not depend on the machine.
MAX_FALLBACK_ELEMENTS = 1536 * 1024


def level_count(width: int, height: int) -> int:
    levels = 1
    while True:
        width, height = (width + 1) // 2, (height + 1) // 2
        if width * height < _MIN_COARSE_ELEMENTS or min(width, height) < _MIN_COARSE_SIDE_ELEMENTS:
            return levels
        levels += 1


def forecast(width: int, height: int, ranks: int) -> Cost:
    elements = width * height
    return Cost(seconds=1.3e-6 * elements / ranks, memory_bytes=1000 * elements, ranks=ranks)
