"""A block of numbers in a text file, as spreadsheets, NumPy, pandas and MATLAB save it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.files.limits import MAX_TEXT_MIB, check_values
from notes_hpc.files.options import ReadOptions
from notes_hpc.files.text import NUMBER, count_values, find_delimiter, read_lines, split_cells, to_number
from notes_hpc.files.variables import Variables

SUFFIXES = (".csv", ".tsv", ".txt", ".dat")

# What programs write where a value is missing. Such a cell is neither a label nor a comment.
_MISSING = r"[+-]?(nan|inf(inity)?)|#?n/?[av]|#[\w/]+[!?]"
_VALUE = re.compile(f"{NUMBER.pattern}|true|false|{_MISSING}", re.IGNORECASE)
_COMMENT = re.compile(rf"\s*(?!({_MISSING})(\W|$))[#%]", re.IGNORECASE)
_NUMBERED = re.compile(r"(\D*)(\d{1,9}(?:\.\d+)?)\W*")
_SHORT_HEADERS = (["", "0"], ["", "0", "1"])  # of pandas, over its index and one or two columns
_TRUTH = {"true": "1", "false": "0"}

type _Rows = dict[int, list[str]]  # cells, by line number


def read_sheet(path: Path, expected: int, options: ReadOptions) -> Variables:
    """Read one unnamed array or, under a header, one for each name. Names such as c0 and c1 share one.

    `expected` is the job's number of cells along the first axis of a design.
    """
    lines = read_lines(path, MAX_TEXT_MIB)
    kept = {n: line for n, line in enumerate(lines, 1) if line.strip(' \t,;"') and not _COMMENT.match(line)}
    delimiter = _delimiter(list(kept.values()), options.decimal)
    rows = {n: cells for n, line in kept.items() if any(cells := split_cells(line, delimiter))}
    header, body = _split_header(rows)
    width = len(header)
    check_values(width * len(body))
    grid = np.array([[*cells, *[""] * width][:width] for cells in body.values()], dtype=object)
    filled = [any(map(_VALUE.fullmatch, cells)) for cells in grid.T]
    has_index = width > 1 and not header[0] and (any(header) or _is_index(grid[:, 0]))
    places = defaultdict(list)
    for place, label in enumerate(header):
        numbered = _NUMBERED.fullmatch(label)
        # Among the values, an empty column, or a word in the only row, is a missing cell and not a label.
        is_gap = not label and any(filled[:place]) and (len(grid) == 1 or not any(grid[:, place]))
        if (filled[place] or numbered or is_gap) and label != "index" and (place or not has_index):
            places[re.sub(r"[\W_]+$", "", numbered[1]) if numbered else label].append(place)
    arrays = {}
    for name, group in places.items():
        columns = np.column_stack([_numbers(grid[:, place], body, place) for place in group])
        arrays[name] = columns[:, _numbered_order([header[place] for place in group])]

    # Empty lines and margins are only ignored where the job's number of cells shows that none is missing.
    widest = max(map(len, places.values()), default=0)
    layout = options.layout or (
        "columns" if len(body) == expected != max(map(len, body.values())) else "rows"
    )
    cells_run_down = widest == 1 or layout == "columns"
    if expected != len(body) and (cells_run_down or expected != widest):
        _check_no_empty_line(list(body), lines)
    if not (any(header) or widest == expected or cells_run_down):
        for n, cells in body.items():
            if not cells[0] or len(cells) > width:
                raise _missing_cell(f"column {width + 1 if cells[0] else 1} of line {n}")
    if cells_run_down and (has_index or not filled[0] or header[0] == "index"):
        arrays = {name: array[_numbered_order(grid[:, 0])] for name, array in arrays.items()}
    return Variables(arrays, [])


def _split_header(rows: _Rows) -> tuple[list[str], _Rows]:
    """Return a label for each column, which may be empty, and the rows of values."""
    start = next((n for n, cells in rows.items() if count_values(cells, _VALUE)), None)
    if start is None:
        raise InputError("it has no rows of numbers")
    body = {n: cells for n, cells in rows.items() if n >= start}
    above = [cells for n, cells in rows.items() if n < start][-2:]  # units may follow the header
    first = _trimmed(body[start])
    if len(body) > 1 and (first in _SHORT_HEADERS or _is_index(first if first[0] else first[1:])):
        above = [body.pop(start)]  # pandas numbers the columns that have no name
    width, padded_width = (max(len(cut(cells)) for cells in body.values()) for cut in (_trimmed, list))
    for labels in map(_trimmed, above):
        is_short = len(labels) == width - 1 > 1 and all(map(_NUMBERED.fullmatch, labels))
        if is_short and _is_index([row[0] for row in body.values()]):
            return ["", *labels], body  # R and aligned text leave out the label over an index
        if width <= len(labels) <= padded_width:
            return labels, body
    return [""] * width, body


def _delimiter(lines: list[str], decimal: str | None) -> str:
    """Find the delimiter. A comma is not one if the file is a single column of cells such as 0,25."""
    delimiter = find_delimiter(lines, _VALUE)
    if delimiter != "," or decimal:
        return ";" if (delimiter, decimal) == (",", "comma") else delimiter
    fractions = set()
    for line in lines:
        if cell := re.fullmatch(r"\s*[+-]?(?:[01]|\d(?=,\d+[eE]))(?:,(\d+(?:[eE][+-]?\d+)?))?\s*", line):
            fractions.add(cell[1] or "")
        elif count_values(split_cells(line, ","), _VALUE):
            return ","
    if fractions <= {"", "0"} or max(map(len, fractions)) > 1 or ("" in fractions and "1" not in fractions):
        return ";"
    if "1,1" in map(str.strip, lines) and fractions <= {"0", "1"}:  # no cell is 1.1
        return ","
    raise InputError(
        "its lines could be one column with decimal commas or two columns of whole numbers:"
        " give `decimal` as comma or point"
    )


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: next(place for place in range(len(cells), 0, -1) if cells[place - 1])]


def _is_index(cells: Any) -> bool:
    """Whether the cells are the numbers that count them, from 0 or 1, and so too varied to be a design."""
    return len(cells) > 2 and any(set(cells) == set(map(str, range(n, n + len(cells)))) for n in (0, 1))


def _numbered_order(labels: Iterable[str]) -> Any:
    """Return the index that sorts labels such as c0, c1, c10, c2 by number. Other labels keep their order."""
    matches = [_NUMBERED.fullmatch(label) for label in labels]
    numbers = [float(match[2]) for match in matches if match and matches[0] and match[1] == matches[0][1]]
    return np.argsort(numbers) if len(set(numbers)) == len(matches) else slice(None)


def _numbers(cells: NDArray[Any], lines: Iterable[int], place: int) -> Floats:
    with suppress(ValueError):
        return cells.astype(np.float64)
    spelt = zip(lines, (_TRUTH.get(cell.lower(), cell) for cell in cells), strict=True)
    return np.array([to_number(cell, f"column {place + 1} of line {n}") for n, cell in spelt])


def _check_no_empty_line(numbers: list[int], lines: list[str]) -> None:
    kept = set(numbers)
    empty = [n for n in range(numbers[0], numbers[-1]) if n not in kept and not _COMMENT.match(lines[n - 1])]
    if len(empty) == len(numbers) - 1 > 1:  # the file is double-spaced
        empty = []
    outside = (n for n in (numbers[0] - 1, numbers[-1] + 1) if 1 <= n <= len(lines))
    if empty := empty + [n for n in outside if re.fullmatch(r'[\t,;"]+', lines[n - 1])]:
        raise _missing_cell(f"line {empty[0]}")


def _missing_cell(place: str) -> InputError:
    return InputError(f"{place} is empty, and may be a missing cell: fill it or remove it")
