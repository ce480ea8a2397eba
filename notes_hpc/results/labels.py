"""Settings that hold lists and tables, as columns and text that a person can read."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import Item

type Labels = Mapping[str, Any]
type _Steps = tuple[str | int, ...]

_MAX_VALUE_CHARACTERS = 40
_MAX_DIFFERING_PARTS = 4  # beyond these, two values are other things rather than variations of one


def as_toml(value: object) -> str:
    """Write a value as TOML on one line, as `--set` takes it. Keys whose value is None are left out."""
    text = _as_item(value).as_string()
    # tomlkit writes the escape character in a way that only TOML 1.1 has, and tomllib reads 1.0.
    return re.sub(r"\\.", lambda escape: r"\u001b" if escape[0] == r"\e" else escape[0], text)


def as_cell(value: object) -> object:
    """Give a setting as a table holds it: a list or a table as TOML, and anything else as it is."""
    return as_toml(value) if isinstance(value, list | dict) else value


def _as_item(value: Any) -> Item:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _as_item(part) for key, part in value.items() if part is not None})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_as_item, value))
        return array
    item: Item = tomlkit.item("none" if value is None else value)  # TOML has no null for a list to hold
    return item


def footnotes(name: str, texts: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """If any of a setting's values is long, give each a mark such as `#1`, and a line that explains it."""
    is_long = max(map(len, texts), default=0) > _MAX_VALUE_CHARACTERS
    # Sorted, so that a mark means the same in the summary, the report and the names of exported files.
    marks = {text: f"#{number}" for number, text in enumerate(sorted(texts), start=1) if is_long}
    return marks, [f"{name} {mark} = {text}" for text, mark in marks.items()]


def is_resolved(key: str) -> bool:
    """Say whether a label holds what a setting came to, or a part of that, and not what the job gave."""
    return "_resolved." in f"{key}."


def split_nested(tables: Sequence[Labels]) -> list[dict[str, Any]]:
    """Replace a nested setting that differs in only a few parts by those, as `problem.loads.0.force`."""
    parts: dict[str, list[_Steps]] = {}
    for key in {key for table in tables for key, value in table.items() if _holds_tables(value)}:
        found = list(_parts([table[key] for table in tables if key in table]))
        if sum(differs for _, differs in found) <= _MAX_DIFFERING_PARTS:
            parts[key] = [steps for steps, _ in found]
    if not parts:
        return list(map(dict, tables))
    return [
        {
            ".".join(map(str, (key, *steps))): _part(value, steps)
            for key, value in table.items()
            for steps in parts.get(key, [()])
        }
        for table in tables
    ]


def _holds_tables(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_tables, value)))


def _parts(values: list[Any], steps: _Steps = ()) -> Iterator[tuple[_Steps, bool]]:
    """Give the steps to each part, and whether it differs. What all the values have alike stays whole."""
    differs = any(value != values[0] for value in values)
    names = _names(values[0])
    if differs and _holds_tables(values[0]) and all(_names(value) == names for value in values):
        for name in names:
            yield from _parts([value[name] for value in values], (*steps, name))
    else:
        yield steps, differs


def _names(value: object) -> list[Any]:
    return list(value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ())


def _part(value: Any, steps: _Steps) -> Any:
    for step in steps:
        value = value[step]
    return value
