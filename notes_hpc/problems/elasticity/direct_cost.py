"""What a direct solve takes, known without building the solver."""

import math

from notes_hpc.problems.base import Cost


def forecast(width: int, height: int) -> Cost:
    """Time for a design that is half void, and memory for one with none."""
    elements, side = width * height, min(width, height)
    seconds = 5e-5 + elements * (1e-7 + 6e-10 * side)
    return Cost(seconds, memory_bytes=int((width + 1) * (height + 1) * (900 + 220 * math.log2(side))))
