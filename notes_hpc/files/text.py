"""A text file as lines, and a line as cells."""

import csv
import json
from pathlib import Path

from notes_hpc.errors import InputError
from notes_hpc.files.limits import MAX_TEXT_LINES, check_file_size


def read_lines(path: Path, limit_mib: int) -> list[str]:
    check_file_size(path, limit_mib)
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), errors="replace")
    if max(text.count("\n"), text.count("\r")) > MAX_TEXT_LINES:
        raise InputError(f"it has more than {MAX_TEXT_LINES:,} lines")
    return text.replace("\N{MINUS SIGN}", "-").splitlines()


def split_cells(line: str, delimiter: str) -> list[str]:
    """A space as the delimiter stands for any run of white space."""
    if delimiter == " ":
        line = " ".join(line.split())
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"it is not a table of text: {error}") from None
