"""TOML as people type it. A refusal quotes the line, and names the slip if it is a common one."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from notes_hpc.errors import InputError
from notes_hpc.files.text import decode
from notes_hpc.settings import DoubtfulInteger, brief, read_file

MAX_BYTES = 4 * 10**6

# By what stands at the place where the parser gave up.
_SLIPS = {
    r",\d|[ ']?\d{3}\b": "write decimals with a point, and thousands with no separator",
    r"(?i:true|false)\b": "write true and false in lower case",
    r";": "separate values with commas, and start comments with #",
    r"[A-Za-z]": "put text in quotes, give numbers without units, and start titles and comments with #",
    r"```": "leave out the code fence",
}
_LIST_OF_INTEGERS = re.compile(r"#.*|\[(\s*-?\d{1,18}(?:,\s*-?\d{1,18})+),?\s*\]")  # skips comments


def read_toml(path: Path, what: str) -> dict[str, Any]:
    """Read a TOML file, with any line ends. `what` names the kind of file in errors."""
    text = decode(read_file(path, what, MAX_BYTES))
    return parse_toml(re.sub("\r\n?", "\n", text), f"the {what} {path}")


def parse_toml(text: str, source: str) -> dict[str, Any]:
    """Parse TOML text. The numbers of a list such as [50, 52,5] become `DoubtfulInteger`."""
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid TOML: {_explain(str(error), text)}") from None
    doubtful = set()
    for entries in _LIST_OF_INTEGERS.findall(text):
        if re.search(r",\d", entries) and re.search(r",\s", entries):
            numbers = [int(number) for number in entries.split(",")]
            if numbers != sorted(numbers) or re.search(r",\d\b", entries):
                doubtful.add(repr(numbers))
    return {key: _marked(value, doubtful) for key, value in values.items()} if doubtful else values


def _marked(value: Any, doubtful: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _marked(part, doubtful) for key, part in value.items()}
    if not isinstance(value, list):
        return value
    if repr(value) in doubtful:
        return list(map(DoubtfulInteger, value))
    return [_marked(part, doubtful) for part in value]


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
    return f"{complaint}: {brief(line)}" + (f": {advice}" if advice else "")
