"""What a direct solve takes, known without building the solver."""

import math

from notes_hpc.problems.base import Cost

MAX_BANDED_ELEMENTS = 12  # across a grid whose matrix is factorised as a band
CASE_BYTES_PER_NODE = 48  # its loads, twice, and its displacements


def forecast(width: int, height: int, cases: int = 1) -> Cost:
    """Forecast the time for a design that is half void, and the memory for one with no void."""
    elements, side = width * height, min(width, height)
    seconds = 5e-5 + elements * (1e-7 + 6e-10 * side + 3e-8 * (cases - 1))
    node_bytes = 900 + 220 * math.log2(side) + CASE_BYTES_PER_NODE * (cases - 1)
    return Cost(seconds, memory_bytes=int((width + 1) * (height + 1) * node_bytes))
