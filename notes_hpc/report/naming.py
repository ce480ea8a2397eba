"""Short labels that tell tables of settings apart."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from notes_hpc.results.labels import as_toml, footnotes, is_resolved, split_nested
from notes_hpc.results.summary import short_name

type Labels = dict[str, Any]

_ALWAYS_NAMED = "decoder.model"  # a named decoder is never the unspoken one beside those trained here
VERSIONS = ("problem.source_digest", "problem.revision")  # runs of other code never pass for one sweep
_MAX_KEYS_SPELT_OUT = 2
_MAX_VALUE_CHARACTERS = 300


def readable(tables: Sequence[Labels]) -> tuple[list[Labels], list[str]]:
    """Shorten nested settings, and return the new tables with their footnotes.

    A nested setting is replaced by the parts of it that differ, or by a number that a footnote explains.
    """
    split, lines = split_nested(tables), []
    for key in dict.fromkeys(key for table in split for key in table):
        nested = [table for table in split if isinstance(table.get(key), list | dict)]
        marks, explanations = footnotes(short_name(key), {as_toml(table[key]) for table in nested})
        if len(marks) > 1:
            lines += explanations
            for table in nested:
                table[key] = marks[as_toml(table[key])]
    return split, lines


def describe(settings: Labels, keys: Iterable[str]) -> str:
    """Write out these keys of a table of settings, as `key=value, key=value`."""

    def plain(value: object) -> str:
        if isinstance(value, list | dict):
            return textwrap.shorten(as_toml(value), _MAX_VALUE_CHARACTERS, placeholder=" ...")
        return f"{value:.12g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{short_name(key)}={plain(settings[key])}" for key in keys if key in settings)


def _is_derived(key: str) -> bool:
    return is_resolved(key) or key.endswith(("digest", "revision"))


def distinguishing_keys(tables: Sequence[Labels]) -> list[str]:
    """Return the settings that tell these tables apart.

    A setting that is derived, or that some tables merely lack, is included only if two tables would otherwise
    look alike.
    """

    def distinct(keys: list[str]) -> int:
        return len({repr([table.get(key) for key in keys]) for table in tables})

    def distinguishes(key: str) -> bool:
        values = {repr(table[key]) for table in tables if key in table}
        return key == _ALWAYS_NAMED or (len(values) > 1 and (key in VERSIONS or not _is_derived(key)))

    varied = [key for key in dict.fromkeys(key for table in tables for key in table) if distinct([key]) > 1]
    chosen = [key for key in varied if distinguishes(key)]
    for key in sorted(varied, key=_is_derived):
        if distinct([*chosen, key]) > distinct(chosen):
            chosen.append(key)
    return chosen


class Naming:
    """Labels for tables of settings.

    An ablation varies many settings, one at a time, so its labels name only what departs from the usual
    value.
    """

    def __init__(self, tables: Iterable[Labels]) -> None:
        distinct = list({repr(table): table for table in tables}.values())
        self._keys = distinguishing_keys(distinct)
        self.usual: Labels = {}  # what a label leaves unsaid
        for key in dict.fromkeys(key for table in distinct for key in table):
            values = [table[key] for table in distinct if key in table]
            [(commonest, count)] = Counter(map(repr, values)).most_common(1)
            is_usual = len(self._keys) > _MAX_KEYS_SPELT_OUT and len(values) / 2 < count < len(values)
            if is_usual or (key not in self._keys and count == len(values)):
                self.usual[key] = next(value for value in values if repr(value) == commonest)
        if len(set(map(self.label, distinct))) < len(distinct):
            self.usual = {key: value for key, value in self.usual.items() if key not in self._keys}

    def label(self, table: Labels) -> str:
        """Return the text that tells this table from the others."""
        unusual = [key for key in self._keys if key not in self.usual or self.usual[key] != table.get(key)]
        return describe(table, unusual)

    def describe_usual(self) -> str:
        """Write out the settings that the labels leave out."""
        hidden = (".kind", ".method", "revision", "digest")
        keys = [
            k for k, value in self.usual.items() if not k.endswith(hidden) and value not in ("", None, [])
        ]
        return describe(self.usual, keys)
