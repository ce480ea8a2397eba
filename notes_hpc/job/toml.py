"""TOML as people type it. A refusal quotes the line, and names the slip if it is a common one."""

import io
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from notes_hpc.errors import InputError
from notes_hpc.settings import brief, read_file

MAX_BYTES = 4 * 10**6

_DECIMAL_POINTS = "write decimals with a point, and thousands with no separator"
# By what stands at the place where the parser gave up.
_SLIPS = {
    r",\d|[ ']?\d{3}\b": _DECIMAL_POINTS,
    r"(?i:true|false)\b": "write true and false in lower case",
    r";": "separate values with commas, and start comments with #",
    r"[A-Za-z]": "put text in quotes, give numbers without units, and start titles and comments with #",
    r"```": "leave out the code fence",
}
_LIST_OF_INTEGERS = re.compile(r"^[^#\n]*?\[(\s*-?\d+(?:,\s*-?\d+)+),?\s*\]", re.MULTILINE)


def read_toml(path: Path, what: str) -> dict[str, Any]:
    content = read_file(path, what, MAX_BYTES)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"the {what} {path} is not UTF-8 text: save it again as UTF-8") from None
    return parse_toml(text, f"the {what} {path}")


def parse_toml(text: str, source: str) -> dict[str, Any]:
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid TOML: {_explain(str(error), text)}") from None
    for entries in _LIST_OF_INTEGERS.findall(text):
        # [50, 52,5, 55] is valid, but is not the four values that its writer sees.
        numbers = list(map(int, entries.split(",")))
        if re.search(r",\d", entries) and re.search(r",\s", entries) and numbers != sorted(numbers):
            raise InputError(
                f"{source} has the list {brief(entries.strip())}, which may hold decimal commas:"
                f" {_DECIMAL_POINTS}, or put a space after every comma"
            )
    return values


def _explain(complaint: str, text: str) -> str:
    if not (place := re.search(r"line (\d+), column (\d+)\)$", complaint)):
        return complaint
    line = text.split("\n")[int(place[1]) - 1]
    rest = line[int(place[2]) - 1 :]
    if "\\" in line and re.search("'\\\\'|hex|Unicode", complaint):
        advice = "write paths with forward slashes, or in single quotes"
    elif not rest[:1].isascii():
        advice = f"retype the {unicodedata.name(rest[0], 'odd character').lower()} in plain characters"
    else:
        advice = next((advice for slip, advice in _SLIPS.items() if re.match(slip, rest)), "")
    return f"{complaint}: {brief(line)}" + f": {advice}" * bool(advice)
