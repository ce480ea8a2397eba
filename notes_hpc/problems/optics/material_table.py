"""Tables of n and k against wavelength, as people and spreadsheets save them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.files import variables
from notes_hpc.files.text import read_lines, split_cells

MAX_TABLE_MIB = 16
MAX_TABLE_VALUES = 2**20

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_COMMENT_MARKS = "#%!/"
_EXAMPLE_HEADER = "'wavelength (nm), n, k'"
_ALIASES = {
    "wavelength": re.compile(r"wave ?length.*|(wl|wvl|lambda|λ)\b.*|.*\b(nm|um)\b.*"),
    "n": re.compile(r"n\b.*|(?!im).*\(n\)|re\(.*|real.*|(refractive )?index(,? n)?|index of refraction"),
    "k": re.compile(r"(k|κ|kappa)\b.*|.*\bk\)?|im\(.*|imag.*|ext(inction|\b).*"),
}
_PERMITTIVITY = re.compile(r"eps|ε|permittiv|dielectric")
# In a title, as ellipsometers write one, these suggest other columns than wavelength, n and k.
_OTHER_COLUMNS = re.compile(
    r"\b(m?ev|[gt]?hz|energy|frequency|wave ?numbers?|1/cm|cm\W+1|e1\W*e2|eps(ilon)?\d?|permittivity)\b|ε"
)


class _Unit(NamedTuple):
    nanometres: float
    names: str
    beyond_doubt: tuple[float, float]  # a table within this range could hardly be in another unit


_UNITS = (
    _Unit(1.0, "nm|nanomet(er|re)s?", (100, 3000)),
    _Unit(1e3, "um|microns?|micromet(er|re)s?", (0.1, 30)),
    _Unit(1e9, "m|met(er|re)s?", (1e-9, 1e-3)),
)


class Curve(NamedTuple):
    wavelengths_nm: Floats  # ascending
    values: Floats


class _Row(NamedTuple):
    line: int
    cells: list[str]
    is_comment: bool

    @property
    def numbers(self) -> int:
        return 0 if self.is_comment else sum(bool(_NUMBER.fullmatch(cell)) for cell in self.cells)

    @property
    def is_data(self) -> bool:
        return self.numbers >= 2 and 2 * self.numbers >= sum(map(bool, self.cells))


class _Columns(NamedTuple):
    places: dict[str, int]
    wavelength_label: str
    width: int  # cells in a row


def read_table(path: Path) -> dict[str, Curve]:
    """The curve of "n", and of "k" if the table has one. A file is parsed again only when it changes."""
    try:
        status = path.stat()
        return _read(path, status.st_mtime_ns, status.st_size)
    except (OSError, InputError) as error:
        raise InputError(f"material table {path}: {getattr(error, 'strerror', error)}") from None


@lru_cache(maxsize=32)
def _read(path: Path, modified_ns: int, size_bytes: int) -> dict[str, Curve]:
    is_text = path.suffix.lower() not in variables.SUFFIXES
    # A micro sign in a legacy code page arrives as U+FFFD.
    lines = [
        re.sub("[µμ\ufffd]m", "um", line.lower())
        for line in (read_lines(path, MAX_TABLE_MIB) if is_text else _lines_of_arrays(path))
    ]
    splits = ([*_split(lines, delimiter)] for delimiter in ";\t|, ")
    rows = max(splits, key=lambda rows: sum(row.numbers for row in rows if row.is_data))
    points: dict[str, dict[float, float]] = {"n": {}, "k": {}}
    for columns, block in _blocks(rows):
        values = _parse(block, columns)
        wavelengths = values.pop("wavelength")
        wavelengths_nm = (wavelengths * _nanometres(columns.wavelength_label, wavelengths)).round(9)
        for name in values:
            for row, wavelength_nm, value in zip(block, wavelengths_nm, values[name], strict=True):
                if points[name].setdefault(wavelength_nm, value) != value:
                    raise InputError(
                        f"line {row.line} gives a second, different {name} at {wavelength_nm:g} nm"
                    )
    if not points["n"]:
        raise InputError(
            f"found no rows of wavelength and n; expected text with the columns {_EXAMPLE_HEADER}"
        )
    return {name: Curve(*np.array(sorted(points[name].items())).T.copy()) for name in points if points[name]}


def _lines_of_arrays(path: Path) -> list[str]:
    """A NumPy or MATLAB file as the text table that it stands for, so that one set of rules reads both."""
    found = variables.read_variables(path, MAX_TABLE_VALUES)

    def is_known(name: str) -> bool:
        return any(aliases.fullmatch(name.lower().replace("_", " ")) for aliases in _ALIASES.values())

    arrays = {name: array.squeeze() for name, array in found.arrays.items() if array.size > 1}
    if unread := [name for name in [*found.unread, *found.arrays] if is_known(name) and name not in arrays]:
        raise InputError(f"{unread[0]} must be a list of real numbers, one for each wavelength")
    if len(arrays) == 1 and (matrix := next(iter(arrays.values()))).ndim == 2:
        header, rows = [], matrix.T if len(matrix) <= 3 < matrix.shape[1] else matrix
    else:
        names = sorted(arrays, key=is_known, reverse=True)
        shapes = {arrays[name].shape for name in names if is_known(name)}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
            raise InputError("expected lists of one length, named wavelength_nm, n and optionally k")
        names = [name for name in names if arrays[name].shape == shape]
        header, rows = [";".join(names)], np.column_stack([arrays[name] for name in names])
    return header + [";".join(map(repr, row)) for row in rows.astype(np.float64).tolist()]


def _split(lines: list[str], delimiter: str) -> Iterator[_Row]:
    for number, line in enumerate(lines, start=1):
        is_comment = line.lstrip().startswith(tuple(_COMMENT_MARKS))
        text = line.lstrip(_COMMENT_MARKS + " ") if is_comment else line.partition("#")[0]
        if delimiter == " ":  # columns lined up by eye, where a unit in brackets belongs to the name before
            text = re.sub(r"\s+([(\[])", r"\1", text)
        cells = split_cells(text, delimiter)
        if any(cells):
            yield _Row(number, cells, is_comment)


def _header(row: _Row) -> _Columns | None:
    labels = [cell.replace("_", " ") for cell in row.cells]
    places = {}
    for name, aliases in _ALIASES.items():
        matches = [place for place, label in enumerate(labels) if aliases.fullmatch(label)]
        places[name] = [place for place in matches if labels[place].startswith(name)] or matches
    if not places["wavelength"] or not (places["n"] or places["k"]):
        return None
    for name, matches in places.items():
        if len(matches) > 1:
            raise InputError(f"line {row.line} has several columns for {name}: keep one")
    found = {name: matches[0] for name, matches in places.items() if matches}
    for place in found.values():
        if _PERMITTIVITY.search(labels[place]):
            raise InputError(f"line {row.line}: {labels[place]!r} is a permittivity; give its root, n and k")
    if "k" not in found and (unread := [label for label in labels[max(found.values()) + 1 :] if label]):
        raise InputError(f"line {row.line}: is {unread[0]!r} the absorption? Name it k, or remove the column")
    return _Columns(found, labels[found["wavelength"]], len(labels))


def _blocks(rows: list[_Row]) -> list[tuple[_Columns, list[_Row]]]:
    """The data under each header. refractiveindex.info, for one, gives n and k as separate blocks."""
    blocks: list[tuple[_Columns, list[_Row]]] = []
    for place, row in enumerate(rows):
        if not row.is_data and (header := _header(row)):
            blocks.append((header, []))
        elif not blocks:
            if row.is_data:
                blocks.append((_columns_by_position(row, rows[:place]), [row]))
        elif row.numbers:
            blocks[-1][1].append(row)
        elif not row.is_comment and not blocks[-1][1]:  # a row of units under the header
            places, label, width = blocks[-1][0]
            unit = row.cells[places["wavelength"] :][:1]
            blocks[-1] = _Columns(places, " ".join([label, *unit]), width), []
    return [(columns, block) for columns, block in blocks if block]


def _columns_by_position(first: _Row, above: list[_Row]) -> _Columns:
    places = [place for place, cell in enumerate(first.cells) if cell]
    # Names that are not understood may well be photon energy or permittivity.
    named = [row for row in above[-1:] if "n" in row.cells or sum(map(bool, row.cells)) == len(places)]
    named += [row for row in above if _OTHER_COLUMNS.search(" ".join(row.cells).replace("_", " "))]
    if named or len(places) > 3:
        line = (named or [first])[0].line
        raise InputError(f"cannot tell the columns on line {line}: name them as in {_EXAMPLE_HEADER}")
    return _Columns(dict(zip(_ALIASES, places, strict=False)), "", places[-1] + 1)


def _parse(block: list[_Row], columns: _Columns) -> dict[str, Floats]:
    values: dict[str, list[float]] = {name: [] for name in columns.places}
    decimal_marks: set[str] = set()
    for row in block:
        if any(row.cells[columns.width :]):
            raise InputError(f"line {row.line} has more columns than the {columns.width} above it")
        if not columns.wavelength_label and any(row.cells[: columns.places["wavelength"]]):
            raise InputError(f"the wavelength on line {block[0].line} is empty")
        for name, place in columns.places.items():
            cell = row.cells[place] if place < len(row.cells) else ""
            if not _NUMBER.fullmatch(cell):
                raise InputError(f"{name} on line {row.line} is {cell!r}, which is not a number")
            decimal_marks |= set(cell) & set(".,")
            if len(decimal_marks) > 1:
                raise InputError(
                    f"numbers use both '.' and ',' ({cell!r} on line {row.line}): "
                    "save them with one decimal mark and no thousands separator"
                )
            values[name].append(float(cell.replace(",", ".")))
    return {name: np.array(column) for name, column in values.items()}


def _nanometres(label: str, wavelengths: Floats) -> float:
    """The size of the table's unit of wavelength."""
    units = [unit for unit in _UNITS if re.search(rf"\b({unit.names})\b", label)]
    low, high = wavelengths.min(), wavelengths.max()
    if len(re.findall(r"\w+", label.replace("wave length", "wavelength"))) <= 1 and not units:
        units = [unit for unit in _UNITS if unit.beyond_doubt[0] <= low and high <= unit.beyond_doubt[1]]
    if len(units) != 1:
        raise InputError(
            f"cannot tell the unit of its wavelengths, {low:g} to {high:g}: "
            f"give nm, um or m in a header such as {_EXAMPLE_HEADER}"
        )
    return units[0].nanometres
