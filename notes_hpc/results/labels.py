"""Settings that hold lists and tables, as columns and text that a person can read."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

type Labels = Mapping[str, Any]
type _Steps = tuple[str | int, ...]

_BARE_KEY = re.compile(r"[\w-]+", re.ASCII)
_MAX_DIFFERING_PARTS = 4  # beyond these, two values are other things rather than variations of one


def as_toml(value: object) -> str:
    """On one line, as `--set` takes it."""
    if isinstance(value, dict):
        pairs = (
            f"{key if _BARE_KEY.fullmatch(key) else as_toml(key)} = {as_toml(part)}"
            for key, part in value.items()
            if part is not None
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def split_nested(tables: Sequence[Labels]) -> list[dict[str, Any]]:
    """A nested setting that differs in only a few parts gives way to them, as `problem.loads.0.force`."""
    parts: dict[str, list[_Steps]] = {}
    for key in {key for table in tables for key, value in table.items() if _holds_tables(value)}:
        found = list(_parts([table[key] for table in tables if key in table]))
        if sum(differs for _, differs in found) <= _MAX_DIFFERING_PARTS:
            parts[key] = [steps for steps, _ in found]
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
    """The way to each part, and whether it differs. What is the same in all of them stays whole."""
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
