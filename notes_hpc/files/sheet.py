"""A block of numbers in a text file, as spreadsheets, NumPy, pandas and MATLAB save it."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.files.layout import Layout
from notes_hpc.files.limits import MAX_TEXT_MIB, check_values
from notes_hpc.files.text import read_lines, split_cells
from notes_hpc.files.variables import Variables

SUFFIXES = (".csv", ".tsv", ".txt", ".dat")

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|true|false", re.IGNORECASE)
# What programs write where a value is missing. Such a cell is neither a label nor a comment.
_MISSING = r"[+-]?(nan|inf(inity)?)|#?n/?[av]|#[\w/]+[!?]"
_VALUE = re.compile(f"{_NUMBER.pattern}|{_MISSING}", re.IGNORECASE)
_COMMENT = re.compile(rf"\s*(?!({_MISSING})(\W|$))[#%]", re.IGNORECASE)
_MAY_BE_CELL = "and may be a missing cell: fill it or remove it"
_TRUTH = {"true": "1", "false": "0"}

type Rows = dict[int, list[str]]  # by line number


def read_sheet(path: Path, cells_expected: int, layout: Layout | None) -> Variables:
    """One unnamed array or, under a header, one for each name. Numbered names, as in c0, c1, share one."""
    lines = read_lines(path, MAX_TEXT_MIB)
    rows = _rows(lines)
    start = next((line for line, cells in rows.items() if _is_data(cells)), None)
    if start is None:
        raise InputError("it has no rows of numbers")
    body = {line: cells for line, cells in rows.items() if line >= start}
    above = [cells for line, cells in rows.items() if line < start]
    width, padded_width = max(map(_filled_width, body.values())), max(map(len, body.values()))
    headers = (cells for cells in above[-2:] if width <= _filled_width(cells) <= padded_width)
    header = next(headers, [])  # units may follow it
    width = max(width, _filled_width(header))
    check_values(width * len(body))
    if len(body) > 1 and _is_numbered_header(first := body[start][: _filled_width(body[start])]):
        header = ["" if cell else "index" for cell in first]
        del body[start]

    header += [""] * width
    grid = np.array([cells[:width] + [""] * (width - len(cells)) for cells in body.values()], dtype=object)
    columns = defaultdict(list)
    for place, cells in enumerate(grid.T):
        name = re.sub(r"[\W_]*\d+\W*$", "", header[place])
        is_label = not header[place] and place == 0 and width > 1 and (any(header) or _counts_up(cells))
        is_numbered = name != header[place]
        is_wanted = _is_filled(cells, place, grid) if any(cells) or not name else is_numbered
        if is_wanted and not is_label and header[place] != "index":
            columns[name].append(_numbers(cells, list(body), place))

    # Empty margins and lines are only ignored where the job's own number of cells shows that none is missing.
    widest = max(map(len, columns.values()), default=0)
    if cells_expected not in (widest, len(body)) or (layout == "columns" and len(body) != cells_expected):
        _check_unbroken(list(body), lines)
    is_in_columns = widest == 1 or (len(body) == cells_expected != padded_width and layout != "rows")
    if not (any(header) or widest == cells_expected or is_in_columns):
        _check_no_margins(body, width)
    return Variables({name: np.column_stack(values) for name, values in columns.items()}, [])


def _rows(lines: list[str]) -> Rows:
    kept = {
        number: line
        for number, line in enumerate(lines, start=1)
        if line.strip(' \t,;"') and not _COMMENT.match(line)
    }
    last = next(reversed(kept.values()), "")
    sample = next((line for line in reversed(kept.values()) if re.search(r"\d", line)), last).strip(" ")
    delimiter = next((mark for mark in ";\t|" if mark in sample), " ")
    if delimiter == " " and any("," in line and _is_data(split_cells(line, ",")) for line in kept.values()):
        delimiter = " " if _has_decimal_commas(list(kept.values())) else ","
    rows = {number: split_cells(line, delimiter) for number, line in kept.items()}
    return {number: cells for number, cells in rows.items() if any(cells)}


def _filled_width(cells: list[str]) -> int:
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1]), 0)


def _check_unbroken(numbers: list[int], lines: list[str]) -> None:
    """A blank line among the values may be a cell that is missing, as may empty cells just outside them."""
    kept = set(numbers)
    blank = [n for n in range(numbers[0], numbers[-1]) if n not in kept and not _COMMENT.match(lines[n - 1])]
    if len(blank) == len(numbers) - 1 > 1:  # double-spaced
        blank = []
    outside = (n for n in (numbers[0] - 1, numbers[-1] + 1) if 1 <= n <= len(lines))
    if blank := blank + [n for n in outside if re.fullmatch(r'[\t,;"]+', lines[n - 1])]:
        raise InputError(f"line {blank[0]} is empty, {_MAY_BE_CELL}")


def _check_no_margins(body: Rows, width: int) -> None:
    for line, cells in body.items():
        if not cells[0] or len(cells) > width:
            raise InputError(f"column {width + 1 if cells[0] else 1} of line {line} is empty, {_MAY_BE_CELL}")


def _has_decimal_commas(lines: list[str]) -> bool:
    """Whether lines such as `0,25` are one column. Two columns of whole cells would hold only 0, 1 and -1."""
    fractions = set()
    for line in lines:
        if parts := re.fullmatch(r"\s*[+-]?\d+(?:,(\d+(?:[eE][+-]?\d+)?))?\s*", line):
            fractions.add(parts[1])
        elif _is_data(split_cells(line, ",")):
            return False
    return bool(fractions - {"0", "1", None}) or fractions <= {"0", None}


def _is_data(cells: list[str]) -> bool:
    """Mostly numbers, since a row may start with a label."""
    filled = [cell for cell in cells if cell]
    return bool(filled) and 2 * sum(bool(_VALUE.fullmatch(cell)) for cell in filled) >= len(filled)


def _counts_up(cells: Any) -> bool:
    return len(cells) > 2 and any(
        all(cell == str(number) for number, cell in enumerate(cells, first)) for first in (0, 1)
    )


def _is_numbered_header(cells: list[str]) -> bool:
    """As pandas writes for unnamed columns, after an empty cell if it also wrote its index."""
    return (
        _counts_up(cells)
        or cells == ["", "0"]
        or cells == ["", "0", "1"]
        or (not cells[0] and _counts_up(cells[1:]))
    )


def _is_filled(cells: NDArray[Any], place: int, grid: NDArray[Any]) -> bool:
    """Whether a column is meant to hold numbers. In a single row, only the first cell can be a label."""
    if any(_VALUE.fullmatch(cell) for cell in cells):
        return True
    is_margin = not any(_VALUE.fullmatch(cell) for cell in grid[0, :place])
    return not is_margin and (len(grid) == 1 or not any(cells))


def _numbers(cells: NDArray[Any], lines: list[int], place: int) -> Floats:
    with suppress(ValueError):
        return cells.astype(np.float64)
    for line, cell in zip(lines, cells, strict=True):
        if not _NUMBER.fullmatch(cell):
            found = f"is {cell[:40]!r}, which is not a number" if cell else "is empty"
            raise InputError(f"column {place + 1} of line {line} {found}")
    return np.array([float(_TRUTH.get(cell.lower(), cell).replace(",", ".")) for cell in cells])
