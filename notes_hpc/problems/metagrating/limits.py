"""The design nearest to a given one in which no ridge and no gap is too narrow, around the period.

Values index pairs: 0 for a gap and 1 for a ridge.
"""

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.numerics.compiling import compiled
from notes_hpc.numerics.dense import kernel


@compiled
def within_limits(logits: Floats, ridge_cells: int, gap_cells: int) -> Floats:
    """Threshold a batch, flipping the fewest cells that will do, and of those the least certain."""
    least = gap_cells, ridge_cells
    designs = np.empty(logits.shape)
    for row in range(len(logits)):
        for cell in range(logits.shape[1]):
            designs[row, cell] = logits[row, cell] > 0
        _repair(designs[row], logits[row], least)
    return designs


@kernel
def _repair(design: Floats, logits: Floats, least: tuple[int, int]) -> None:
    cells = len(design)
    edges = [cell for cell in range(cells) if design[cell] != design[cell - 1]]
    is_legal, anchor, anchor_value = True, -1, 0
    for place in range(len(edges)):
        start = edges[place - 1]
        length, value = (edges[place] - start) % cells, int(design[start])
        is_legal &= length >= least[value]
        # A neighbour never gains by reaching further into this run than its own least width.
        if length >= least[value] + 2 * least[1 - value]:
            anchor, anchor_value = (start + least[1 - value]) % cells, value
    if is_legal:
        return

    # What it costs to give one value to the first so many cells, over two periods.
    costs = np.zeros((2, 2 * cells + 1))
    for place in range(2 * cells):
        cell = place if place < cells else place - cells
        flip = 1 + (1 - 1 / (1 + abs(logits[cell]))) / cells  # all the certainties weigh less than one flip
        for value in range(2):
            costs[value, place + 1] = costs[value, place] + flip * (design[cell] != value)
    totals = np.empty((2, cells + 1))
    if anchor < 0:  # the last cell lies in some run of least width, so try each
        best = np.inf
        for value in range(2):
            for start in range(cells - least[value], cells):
                total, _ = _cheapest(totals, costs, start, value, least)
                if total < best:
                    best, anchor, anchor_value = total, start, value
    _, tail = _cheapest(totals, costs, anchor, anchor_value, least)

    design.fill(anchor_value)
    end, value = (cells, anchor_value) if tail < 0 else (tail, 1 - anchor_value)
    while end:
        step = costs[value, anchor + end] - costs[value, anchor + end - 1]
        is_new_run = totals[value, end] != totals[value, end - 1] + step
        for _ in range(least[value] if is_new_run else 1):
            end -= 1
            design[(anchor + end) % cells] = value
        value = 1 - value if is_new_run else value


@kernel
def _cheapest(
    totals: Floats, costs: Floats, start: int, first: int, least: tuple[int, int]
) -> tuple[float, int]:
    """The least cost of a period that has a run of `first`, of least width or more, from `start` on.

    Also where its closing cells of `first` begin, if they are no whole run, or else -1.
    `totals` gets that of each beginning of it, by the value and the end of its last run.
    """
    cells = totals.shape[1] - 1
    totals[:, : least[first] + 1] = np.inf
    totals[first, least[first]] = costs[first, start + least[first]] - costs[first, start]
    for end in range(least[first] + 1, cells + 1):
        for value in range(2):
            so_far = costs[value, start + end]
            total = totals[value, end - 1] + (so_far - costs[value, start + end - 1])
            begin = end - least[value]
            if begin > 0:
                total = min(total, totals[1 - value, begin] + (so_far - costs[value, start + begin]))
            totals[value, end] = total

    # A last run of `first` may be short, since it joins the first one.
    best, tail = totals[first, cells], -1
    for begin in range(cells - least[first] + 1, cells + 1):
        total = totals[1 - first, begin] + (costs[first, start + cells] - costs[first, start + begin])
        if total < best:
            best, tail = total, begin
    return best, tail
