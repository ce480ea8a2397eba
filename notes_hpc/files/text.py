"""Bytes as text, text as rows of cells, and a cell as a number."""

import csv
import math
import re
from pathlib import Path

from charset_normalizer import from_bytes

from notes_hpc.errors import InputError
from notes_hpc.files.limits import MAX_TEXT_LINES, check_file_size

NUMBER = re.compile(r"[+-]?(\d+\.?|\d*[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)

# Left to choose among all its code pages, the library takes a short table of numbers for Chinese or Urdu.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


def decode(content: bytes) -> str:
    """Return the text of a file that was saved in Unicode or in a Windows code page."""
    return str(from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf).best())


def read_lines(path: Path, limit_mib: int) -> list[str]:
    """Return the lines of a text file of at most `limit_mib`, with typeset minus signs made plain."""
    check_file_size(path, limit_mib)
    text = decode(path.read_bytes())
    if max(text.count("\n"), text.count("\r")) > MAX_TEXT_LINES:
        raise InputError(f"it has more than {MAX_TEXT_LINES:,} lines")
    return text.replace("\N{MINUS SIGN}", "-").splitlines()


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split a line into cells. A space as the delimiter stands for any run of white space."""
    if delimiter == " ":  # a unit in brackets belongs to the name before it
        line = re.sub(r" (?=[(\[])", "", " ".join(line.split()))
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"it is not a table of text: {error}") from None


def count_values(cells: list[str], value: re.Pattern[str] = NUMBER) -> int:
    """Count the cells that hold a value, or return 0 if most hold something else, as in a title."""
    count = sum(bool(value.fullmatch(cell)) for cell in cells)
    return count if 2 * count >= sum(map(bool, cells)) else 0


def find_delimiter(lines: list[str], value: re.Pattern[str] = NUMBER) -> str:
    """Return the delimiter that splits a sample of the lines into the most values."""
    sample = [line[:2000] for line in lines[:: len(lines) // 50 + 1]]
    return max(";\t| ,", key=lambda mark: sum(count_values(split_cells(one, mark), value) for one in sample))


def to_number(cell: str, place: str) -> float:
    """Read a number with a decimal point or comma. `place` names the cell in the error if it is not one."""
    if not NUMBER.fullmatch(cell):
        raise InputError(f"{place} is {cell[:40]!r}, which is not a number" if cell else f"{place} is empty")
    return float(cell.replace(",", "."))
