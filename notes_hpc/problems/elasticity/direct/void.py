"""Which elements a solve can leave out, and a displacement field across them that bounds the error."""

import numpy as np
from numpy.typing import NDArray

from notes_hpc.arrays import Booleans, Floats, Integers
from notes_hpc.numerics.compiling import compiled

type _States = NDArray[np.int8]

_SKIPPED, _ADRIFT, _JOINED = 0, 1, 2


@compiled
def _flood(states: _States, pending: Integers, row: int, column: int) -> None:
    """Join every element that edges connect to this one, a run of a row at a time."""
    height, width = states.shape
    pending[0], count = row * width + column, 1
    while count:
        count -= 1
        row, left = divmod(pending[count], width)
        if states[row, left] != _ADRIFT:
            continue
        right = left
        while left > 0 and states[row, left - 1] == _ADRIFT:
            left -= 1
        while right < width and states[row, right] == _ADRIFT:
            states[row, right] = _JOINED
            right += 1
        for beside in range(row - 1, row + 2, 2):
            if 0 <= beside < height:
                in_run = False
                for column in range(left, right):
                    adrift = states[beside, column] == _ADRIFT
                    if adrift and not in_run:
                        pending[count] = beside * width + column
                        count += 1
                    in_run = adrift


@compiled
def _tether(states: _States, row: int, column: int) -> None:
    """Keep the shortest path of elements from this one to a joined one."""
    height, width = states.shape
    for distance in range(1, height + width):
        for end_row in range(max(0, row - distance), min(height, row + distance + 1)):
            across = distance - abs(end_row - row)
            for end_column in (column - across, column + across):
                if 0 <= end_column < width and states[end_row, end_column] == _JOINED:
                    for step in range(min(row, end_row), max(row, end_row) + 1):
                        states[step, column] = max(states[step, column], _ADRIFT)
                    for step in range(min(column, end_column), max(column, end_column) + 1):
                        states[end_row, step] = max(states[end_row, step], _ADRIFT)
                    return


@compiled
def kept_moduli(young: Floats, limit: float, loaded: Integers) -> Floats:
    """Zero the moduli at or below `limit` that one connected body can do without.

    The body holds the `loaded` elements, which are (row, column) pairs. It also keeps lines of void to its
    islands and across its hinges, either of which would otherwise make the matrix singular.
    """
    height, width = young.shape
    states = np.empty((height, width), dtype=np.int8)
    for row in range(height):
        for column in range(width):
            states[row, column] = _ADRIFT if young[row, column] > limit else _SKIPPED
    for index in range(len(loaded)):
        states[loaded[index, 0], loaded[index, 1]] = _ADRIFT
    pending = np.empty(2 * young.size, dtype=np.int64)
    _flood(states, pending, loaded[0, 0], loaded[0, 1])
    for row in range(height):
        for column in range(width):
            if states[row, column] == _ADRIFT:
                _tether(states, row, column)
                _flood(states, pending, row, column)
    kept = np.empty_like(young)
    for row in range(height):
        for column in range(width):
            kept[row, column] = young[row, column] if states[row, column] else 0.0
    return kept


@compiled
def _fill_line(values: Floats, known: Booleans, start: int, step: int, count: int) -> None:
    """Interpolate both components along a line of nodes whose ends are known."""
    at, last = np.uint64, 0
    for place in range(1, count):
        if known[at(start + place * step)]:
            if place - last > 1:
                before, after = 2 * (start + last * step), 2 * (start + place * step)
                x, y = values[at(before)], values[at(before + 1)]
                share = 1 / (place - last)
                x_step, y_step = (values[at(after)] - x) * share, (values[at(after + 1)] - y) * share
                for node in range(start + (last + 1) * step, start + place * step, step):
                    x, y = x + x_step, y + y_step
                    values[at(2 * node)], values[at(2 * node + 1)], known[at(node)] = x, y, True
            last = place


@compiled
def _fill_corner(displacements: Floats, known: Booleans, row: int, column: int) -> None:
    """Under a rigid motion, x is the same along a row and y along a column: copy the nearest of each."""
    rows, columns = known.shape
    for index in range(known.size):
        source = abs(row - index // columns), abs(column - index % columns)
        if known[source]:
            displacements[row, column, 0] = displacements[source][0]
            break
    for index in range(known.size):
        source = abs(row - index % rows), abs(column - index // rows)
        if known[source]:
            displacements[row, column, 1] = displacements[source][1]
            break


@compiled
def fill_void(displacements: Floats, kept: Floats) -> None:
    """Interpolate the nodes that no kept element touches, along ever finer grid lines.

    That reproduces rigid motions, so the void gets strains of about the size of the body's.
    """
    height, width = kept.shape
    known = np.zeros((height + 1, width + 1), dtype=np.bool_)
    for row in range(height):
        for down in range(2):
            for across in range(2):
                for column in range(width):
                    known[row + down, np.uint64(column + across)] |= kept[row, column] > 0
    corners = ((0, 0), (0, width), (height, 0), (height, width))
    for row, column in corners:
        _fill_corner(displacements, known, row, column)
    for row, column in corners:
        known[row, column] = True

    values, flags = displacements.reshape(-1), known.reshape(-1)
    for column in (0, width):
        _fill_line(values, flags, column, width + 1, height + 1)
    for row in (0, height):
        _fill_line(values, flags, row * (width + 1), 1, width + 1)
    spacing = 1 << int(np.log2(max(height, width)))
    while spacing:
        for column in range(spacing, width, 2 * spacing):
            _fill_line(values, flags, column, width + 1, height + 1)
        for row in range(spacing, height if spacing > 1 else 0, 2 * spacing):
            _fill_line(values, flags, row * (width + 1), 1, width + 1)
        spacing //= 2
