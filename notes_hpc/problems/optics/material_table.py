"""Tables of n and k against wavelength, as people and spreadsheets save them."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.files.text import NUMBER, count_values, find_delimiter, split_cells, to_number
from notes_hpc.files.variables import read_variables
from notes_hpc.problems.optics.dispersion import Dispersion, tabulated

MAX_TABLE_VALUES = 2**20

_COMMENT_MARKS = "#%!/"
_ASSUMED = "?"  # ends the label of the wavelengths in a table that has no header
_GIVE_HEADER = "name the columns and the unit (nm, um or m), as in the header 'wavelength (nm), n, k'"
_UNITS = {1: r"\b(nm|nanomet\w+)\b", 1e3: r"(\bum|[µμ]m|\bmicro[nm]\w*)\b", 1e9: r"\b(m|met(er|re)s?)\b"}
# How a column's label starts. The second pattern counts only if no label matches the first.
_LABELS = {
    "k": (r"(k|κ|kappa)\b|(.*\W)?im(ag\w*)?\b", r"ext(inction|\b)|\D*\bk\)?$"),
    "n": (r"n(\b|²)", r".*\(n\)$|re(al)?\b|refractive index|index(,? n| of refraction|$)"),
    "wavelength": (r"wave ?length|(wl|wvl|lambda|λ)\b", r".*(\bnm|\bum|[µμ]m)\b"),
}
_SCALED = re.compile(r"(?<![a-wyz\d])\d|[%*^²⁻]|\b(cm|ppm|log|db)\b")  # but the 2 of SiO2 is no factor
_OTHER_QUANTITY = re.compile(
    r"\b(m?ev|[gt]?hz|energy|frequency|wave ?numbers?|1/cm|cm\W+1|e1\W*e2|eps(ilon)?\d?|permittivity)\b|ε"
)

type _Rows = dict[int, list[str]]  # cells, by line number


def parse_table(lines: list[str]) -> Dispersion:
    """Return the curves in the lines of a table. n and k may be separate blocks, each under its header."""
    points: dict[str, list[Floats]] = defaultdict(list)
    units_nm: dict[str, float] = {}
    for labels, rows in _blocks([line.lower() for line in lines]):
        columns = _columns(labels, rows)
        label, wavelengths = labels[_places(labels)["wavelength"][0]], columns.pop("wavelength")
        if label.endswith(_ASSUMED) and not ((columns["n"] > 0) & (columns["n"] < 10)).all():
            raise InputError(f"its second column could be a permittivity: {_GIVE_HEADER}")
        units_nm[label] = units_nm.get(label) or _unit_nm(label, wavelengths)
        for name, values in columns.items():
            points[name].append(np.stack([wavelengths * units_nm[label], values]))
    if "n" not in points:
        raise InputError(f"found no rows of wavelength and n: {_GIVE_HEADER}")
    return {name: tabulated(*np.hstack(blocks)) for name, blocks in points.items()}


def array_lines(path: Path) -> list[str]:
    """Return a NumPy or MATLAB file as the lines of a text table, so that one set of rules reads both."""
    arrays, unread = read_variables(path, MAX_TABLE_VALUES)
    lists = {name: array.squeeze() for name, array in arrays.items() if array.size > 1}
    names = [*lists, *(arrays.keys() - lists.keys()), *unread]
    places = _places([name.lower().replace("_", " ") for name in names])
    known = [names[place] for found in places.values() for place in found]
    if unread := [name for name in known if name not in lists]:
        raise InputError(f"{unread[0]} must be a list of real numbers, one for each wavelength")
    if len(lists) == 1 and (matrix := lists[names[0]]).ndim == 2:
        header, rows = [], matrix.T if len(matrix) <= 3 < matrix.shape[1] else matrix
    elif len(shapes := {lists[name].shape for name in known}) == 1 and len(shape := shapes.pop()) == 1:
        header = known + [name for name in lists if name not in known and lists[name].shape == shape]
        rows = np.column_stack([lists[name] for name in header])
    else:
        raise InputError("expected lists of one length, named wavelength_nm, n and optionally k")
    return [";".join(map(str, row)) for row in [header, *rows.astype(np.float64).tolist()]]


def _places(labels: list[str]) -> dict[str, list[int]]:
    """Return the columns that could hold each quantity."""
    places: dict[str, list[int]] = {}
    free = dict(enumerate(labels))
    for name, patterns in _LABELS.items():
        for pattern in patterns:
            if name not in places and (found := [at for at in free if re.match(pattern, free[at])]):
                places[name], free = found, {at: free[at] for at in free if at not in found}
    return places


def _blocks(lines: list[str]) -> list[tuple[list[str], _Rows]]:
    """Return each header with the rows of numbers under it."""
    delimiter = find_delimiter([line.partition("#")[0] for line in lines])
    blocks: list[tuple[list[str], _Rows]] = []
    titles: _Rows = {}
    footer = 0  # the number of a line of text below the last block's rows
    for number, line in enumerate(lines, start=1):
        is_comment = line.lstrip().startswith(tuple(_COMMENT_MARKS))
        text = line.lstrip(_COMMENT_MARKS + " ") if is_comment else line.partition("#")[0]
        cells = [cell.replace("_", " ") for cell in split_cells(text, delimiter)]
        is_data = not is_comment and count_values(cells) >= 2
        if not is_data and {"wavelength"} < _places(cells).keys():
            blocks.append((cells, {}))
            footer = 0
        elif not blocks and is_data:
            blocks.append((_assumed_labels(number, cells, titles), {number: cells}))
        elif not blocks:
            titles[number] = cells
        elif is_comment or not any(cells):
            continue
        elif any(map(NUMBER.fullmatch, cells)):
            if footer:  # it may be a header that was not understood, over another quantity
                raise InputError(f"line {footer} interrupts the table: remove it, or {_GIVE_HEADER}")
            blocks[-1][1][number] = cells
        elif blocks[-1][1]:
            footer = number
        else:  # a row of units under the header
            labels = blocks[-1][0]
            labels[: len(cells)] = (" ".join(pair).strip() for pair in zip(labels, cells, strict=False))
    return [(labels, rows) for labels, rows in blocks if rows]


def _assumed_labels(line: int, first: list[str], titles: _Rows) -> list[str]:
    """Label a table without a header as wavelength, n and k, unless something suggests other columns."""
    filled = [place for place, cell in enumerate(first) if cell]
    texts = {number: " ".join(cells).strip() for number, cells in titles.items() if any(cells)}
    doubts = [n for n in [*texts][-1:] if "n" in titles[n] or sum(map(bool, titles[n])) == len(filled)]
    doubts += [number for number, text in texts.items() if _OTHER_QUANTITY.search(text)]
    if doubts or len(filled) > 3:
        raise InputError(f"cannot tell the columns on line {[*doubts, line][0]}: {_GIVE_HEADER}")
    unit = "".join(text for text in texts.values() if any(re.fullmatch(u, text) for u in _UNITS.values()))
    return [""] * filled[0] + [f"wavelength {unit}{_ASSUMED}", "n", "k"][: filled[-1] - filled[0] + 1]


def _columns(labels: list[str], rows: _Rows) -> dict[str, Floats]:
    """Return the wavelengths, and n or k or both. A column of k that is wholly empty is left out."""
    places = _places(labels)
    first, last = places["wavelength"][0], max(map(max, places.values()))
    further = zip(labels[last + 1 :], rows[min(rows)][last + 1 :], strict=False)
    if "k" not in places and (unread := [label for label, cell in further if NUMBER.fullmatch(cell)]):
        raise InputError(f"is {unread[0]!r} the absorption? Name it k, or remove the column")
    for number, cells in rows.items():
        if labels[first].endswith(_ASSUMED) and any(cells[:first]):
            raise InputError(f"the wavelength on line {min(rows)} is empty")
        if any(cells[len(labels) :]):
            raise InputError(f"line {number} has more columns than the {len(labels)} above it")
    columns = {}
    for name, (place, *others) in places.items():
        if others:
            raise InputError(f"it has several columns for {name}: keep one")
        if _SCALED.search(labels[place]) or _OTHER_QUANTITY.search(labels[place]):
            raise InputError(f"{labels[place]!r} seems scaled, or another quantity: give plain {name}")
        texts = {number: "".join(row[place : place + 1]) for number, row in rows.items()}
        if name != "k" or any(texts.values()):
            columns[name] = np.array([to_number(cell, f"{name} on line {n}") for n, cell in texts.items()])
    if {".", ","} <= set("".join(cell for row in rows.values() for cell in filter(NUMBER.fullmatch, row))):
        raise InputError("numbers use both '.' and ',': use one decimal mark and no thousands separator")
    return columns


def _unit_nm(label: str, wavelengths: Floats) -> float:
    """Return the size of the unit that the label gives, or else the only one that the values allow."""
    units = [size for size, names in _UNITS.items() if re.search(names, label)]
    low, high = float(wavelengths.min()), float(wavelengths.max())
    if not units and len(re.findall(r"\w+", label.replace("wave l", "wavel"))) == 1:
        # Without a header, values that suit micrometres could as well be photon energies in eV.
        in_um = not label.endswith(_ASSUMED) and 0.1 <= low <= high <= 30
        in_um |= label == "wl" and low < 100 and high > 1e-3  # as refractiveindex.info saves any range
        fits = {1: 100 <= low <= high <= 3000, 1e3: in_um, 1e9: 1e-9 <= low <= high <= 1e-3}
        units = [size for size in fits if fits[size]]
    if len(units) != 1:
        raise InputError(f"cannot tell the unit of its wavelengths, {low:g} to {high:g}: {_GIVE_HEADER}")
    return units[0]
