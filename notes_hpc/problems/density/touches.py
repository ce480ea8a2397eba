"""Kernels that add and remove the solid of a padded, flattened grid by touches of a round brush.

A touch is named by the cell at the corner of the brush. It is complete when its free cells are solid.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from notes_hpc.arrays import Booleans, Floats, Integers
from notes_hpc.numerics.compiling import compiled

_STEP_COST = 0.02  # of a path through solid, where a step through void costs 1 more
_NECK_HARM = 10.0  # a neck is worth making only as the first step in cutting a member that does little


class Brush(NamedTuple):
    """A brush on one grid."""

    cells: Integers  # offsets from a touch
    steps: Integers  # offsets to the touches that are joined to one
    lengths: Floats  # of the steps
    is_free: Booleans  # by cell: it may be solid. A touch leaves its other cells alone
    is_allowed: Booleans  # by touch


@compiled
def sums_under(brush: Brush, values: Floats) -> Floats:
    """Add up the values under each touch."""
    sums = np.zeros(len(values))
    for offset in brush.cells:
        for touch in range(len(values) - offset):
            sums[touch] += values[np.uint64(touch + offset)]
    return sums


@compiled
def sums_over(brush: Brush, by_touch: Floats) -> Floats:
    """Add up, for each cell, the values of the touches that cover it."""
    sums = np.zeros(len(by_touch))
    for offset in brush.cells:
        for touch in range(len(by_touch) - offset):
            sums[np.uint64(touch + offset)] += by_touch[touch]
    return sums


@compiled
def missing_under(brush: Brush, design: Booleans) -> Floats:
    """Count the cells that each touch would add to a design."""
    return sums_under(brush, (brush.is_free & ~design).astype(np.float64))


@compiled
def _paint(brush: Brush, design: Booleans, touch: int) -> None:
    for offset in brush.cells:
        design[touch + offset] = brush.is_free[touch + offset]


@compiled
def cover(brush: Brush, design: Booleans, bare: Booleans) -> None:
    """Paint an allowed touch over each `bare` cell, adding as little else as it can."""
    for cell in np.flatnonzero(bare):
        if not bare[cell]:
            continue
        best, chosen = -np.inf, 0
        for touch in cell - brush.cells:
            if brush.is_allowed[touch]:
                worth = bare[touch + brush.cells].sum() + 1.5 * design[touch + brush.cells].sum()
                if worth > best:
                    best, chosen = worth, touch
        _paint(brush, design, chosen)
        bare[chosen + brush.cells] = False


@compiled
def join(brush: Brush, design: Booleans, field: Floats, starts: Integers, members: Integers) -> bool:
    """Paint the cheapest paths that join groups of touches, and say whether all could be reached.

    Group g is `members[starts[g] : starts[g + 1]]`. Each group is already joined within itself.
    """
    costs = _STEP_COST + 1 - sums_under(brush, field) / len(brush.cells)
    distances, origins = np.full(len(design), np.inf), np.full(len(design), -1)
    waiting = np.full(len(design), -1)
    for group in range(len(starts) - 1):
        for touch in members[starts[group] : starts[group + 1]]:
            waiting[touch] = group
    heap, group = [(0.0, 0)], 0
    is_joined = np.zeros(len(starts) - 1, np.bool_)
    while True:
        is_joined[group] = True
        if is_joined.all():
            return True
        for touch in members[starts[group] : starts[group + 1]]:
            distances[touch], origins[touch], waiting[touch] = costs[touch], -1, -1
            heapq.heappush(heap, (costs[touch], touch))
        for other in np.flatnonzero(~is_joined):  # groups may share touches
            for touch in members[starts[other] : starts[other + 1]]:
                waiting[touch] = other
        group = -1
        while heap and group < 0:
            distance, touch = heapq.heappop(heap)
            if distance != distances[touch]:
                continue
            group = waiting[touch]
            for step in range(len(brush.steps)):
                after = touch + brush.steps[step]
                further = distance + costs[after] * brush.lengths[step]
                if brush.is_allowed[after] and further < distances[after]:
                    distances[after], origins[after] = further, touch
                    heapq.heappush(heap, (further, after))
        if group < 0:
            return False
        while touch >= 0:
            _paint(brush, design, touch)
            previous, origins[touch], distances[touch] = origins[touch], -1, 0.0
            heapq.heappush(heap, (0.0, touch))
            touch = previous


@compiled
def grow(brush: Brush, design: Booleans, field: Floats, room: int, least: float) -> None:
    """Add up to `room` cells, always by the touch beside the solid whose new cells are best on average.

    It stops once that average of the field is under `least`.
    """
    missing, worth = missing_under(brush, design), sums_under(brush, field * ~design)
    is_near = brush.is_allowed & (2 * missing <= len(brush.cells))
    for touch in np.flatnonzero(brush.is_allowed & (missing == 0)):
        for step in brush.steps:
            is_near[touch + step] = brush.is_allowed[touch + step]
    heap: list[tuple[Any, Any, Any]] = [
        (-worth[one] / missing[one], missing[one], one) for one in np.flatnonzero(is_near & (missing > 0))
    ]
    heapq.heapify(heap)
    is_changed, changed = np.zeros_like(design), [0][:0]
    while heap and room > 0 and -heap[0][0] >= least:
        _, count, touch = heapq.heappop(heap)
        if count != missing[touch] or count > room:
            continue
        for cell in touch + brush.cells:
            if design[cell] or not brush.is_free[cell]:
                continue
            design[cell] = True
            room -= 1
            for offset in brush.cells:
                other = cell - offset
                missing[other] -= 1
                worth[other] -= field[cell]
                if not brush.is_allowed[other]:
                    continue
                is_near[other] |= 2 * missing[other] <= len(brush.cells)
                changed.append(other)
                for step in range(0 if missing[other] else len(brush.steps)):
                    beside = other + brush.steps[step]
                    if brush.is_allowed[beside] and not is_near[beside]:
                        is_near[beside] = True
                        changed.append(beside)
        for other in changed:
            if is_near[other] and missing[other] and not is_changed[other]:
                is_changed[other] = True
                heapq.heappush(heap, (-worth[other] / missing[other], missing[other], other))
        for other in changed:
            is_changed[other] = False
        changed.clear()


@compiled
def _lost_with(
    brush: Brush, cell: int, is_complete: Booleans, covers: Floats, tally: Integers, lost: Integers
) -> int:
    """List in `lost` the cells that no complete touch would cover without `cell`, and count them."""
    count = 0
    for change in (1, -1):
        for offset in brush.cells:
            if is_complete[cell - offset]:
                for other in brush.cells:
                    covered = cell - offset + other
                    tally[covered] += change
                    if change > 0 and tally[covered] == covers[covered] and brush.is_free[covered]:
                        lost[count] = covered
                        count += 1
    return count


@compiled
def _leaves_neck(brush: Brush, cell: int, is_complete: Booleans, marks: Integers) -> bool:
    """Say whether the complete touches around those on a cell are joined only through them."""
    around = [0][:0]
    for offset in brush.cells:
        marks[cell - offset] = -1
    for offset in brush.cells:
        for step in range(len(brush.steps) if is_complete[cell - offset] else 0):
            beside = cell - offset + brush.steps[step]
            if is_complete[beside] and not marks[beside]:
                marks[beside] = 1
                around.append(beside)
    waiting, reached = around[:1], 0
    while len(waiting) > 0:
        touch = waiting.pop()
        if marks[touch] == 1:
            marks[touch] = 2
            reached += 1
            for step in brush.steps:
                if marks[touch + step] == 1:
                    waiting.append(touch + step)
    for touch in around:
        marks[touch] = 0
    for offset in brush.cells:
        marks[cell - offset] = 0
    return reached < len(around)


@compiled
def trim(
    brush: Brush, design: Booleans, is_pinned: Booleans, edge: Integers, worth: Floats, cells: int
) -> None:
    """Remove about this many cells, from the `edge` cells of least worth, with all that depends on each."""
    is_complete = brush.is_allowed & (missing_under(brush, design) == 0)
    covers, tally = sums_over(brush, 1.0 * is_complete), np.zeros(len(design), np.int64)
    lost, harms = np.empty(len(brush.cells) ** 2, np.int64), np.full(len(edge), np.inf)
    sizes, necks = np.zeros(len(edge), np.int64), np.zeros(len(edge), np.bool_)
    for number, cell in enumerate(edge):
        sizes[number] = _lost_with(brush, cell, is_complete, covers, tally, lost)
        if 0 < sizes[number] <= len(brush.cells):
            harms[number] = 0
            for other in lost[: sizes[number]]:
                harms[number] += np.inf if is_pinned[other] else worth[other] / sizes[number]
            necks[number] = _leaves_neck(brush, cell, is_complete, tally)
            harms[number] *= _NECK_HARM if necks[number] else 1
    for number in np.argsort(harms, kind="mergesort"):
        if cells <= 0 or harms[number] == np.inf:
            return
        count = _lost_with(brush, edge[number], is_complete, covers, tally, lost)
        if not 0 < count <= sizes[number] or is_pinned[lost[:count]].any():
            continue
        if not necks[number] and _leaves_neck(brush, edge[number], is_complete, tally):
            continue
        design[lost[:count]] = False
        cells -= count
        for touch in edge[number] - brush.cells:
            if is_complete[touch]:
                is_complete[touch] = False
                covers[touch + brush.cells] -= 1


@compiled
def extend(brush: Brush, design: Booleans, worth: Floats, room: int) -> None:
    """Add up to `room` cells by touches that are at least half solid, those of the most worth first."""
    missing, totals = missing_under(brush, design), sums_under(brush, worth * ~design)
    near = np.flatnonzero(brush.is_allowed & (missing > 0) & (missing <= max(len(brush.cells) // 2, 1)))
    for touch in near[np.argsort(-totals[near] / missing[near], kind="mergesort")]:
        if room <= 0:
            return
        count = 0
        for offset in brush.cells:
            count += brush.is_free[touch + offset] and not design[touch + offset]
        if count == missing[touch] <= room:
            _paint(brush, design, touch)
            room -= count
