"""The text sheet beside an exported design. People read it, and later commands read it back."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from notes_hpc.files.designs import EXPORT_TITLE
from notes_hpc.problems.base import Problem
from notes_hpc.problems.exports import Sheet
from notes_hpc.problems.kinds import rebuild, rebuild_as_given
from notes_hpc.report.study import input_copies
from notes_hpc.results.record import Attributes
from notes_hpc.results.store import Store
from notes_hpc.settings import digest

SUFFIX = "txt"

_RUN, _SETTINGS, _EXPORT = "The run, with the design as it was scored", "Its settings", "This export"
_OWN_DIGEST = b"  digest of the lines above: "


class Record(NamedTuple):
    """What a sheet says about its export. Sheets of version 0.1.0 give only the run and its settings."""

    path: Path
    row: dict[str, str]  # the run's columns, as text
    settings: dict[str, Any]
    physics: str = ""  # the built-in kind that exported a user's subclass
    best_among: Mapping[str, Any] | None = None  # the `--only` under which it was best, or None if named
    options: Mapping[str, Any] = {}
    digests: Mapping[str, str] = {}  # of each file as it was written, by format

    @property
    def run_id(self) -> str:
        """The run that was exported."""
        return self.row.get("run", "")

    def problem(self, *, as_given: bool = False) -> Problem | None:
        """Give the built-in problem of the device. With `as_given`, its materials hold at any wavelength."""
        kind = self.physics or self.settings["problem.kind"]
        if as_given:  # by default an export lies in its store, which has a copy of each material table
            problem = rebuild_as_given(
                kind, self.settings, input_copies(Store(self.path.absolute().parent.parent))
            )
        else:
            problem = rebuild(kind, self.settings)
        return problem and problem.with_scalars({name: float(self.row[name]) for name in problem.scalars})


def as_sheet(facts: Sheet, run: Attributes, files: Mapping[str, bytes], **export: Any) -> bytes:
    """Write a problem's facts, the run, and what `Record` needs, which `export` gives by its field names."""
    export["digests"] = {suffix: digest(content) for suffix, content in files.items()}
    sections = facts | {_RUN: {name: value for name, value in run["row"].items() if value not in (None, "")}}
    for heading, values in (_SETTINGS, run["settings"]), (_EXPORT, export):
        sections[heading] = {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
    parts = (
        f"{heading}\n"
        + "".join(f"  {name}: {value}".replace("\n", " ") + "\n" for name, value in lines.items())
        for heading, lines in sections.items()
    )
    text = b"\n".join([EXPORT_TITLE, *map(str.encode, parts)])
    return text + _OWN_DIGEST + digest(text).encode() + b"\n"


def read_sheet(beside: Path) -> Record | None:
    """Read the sheet that has the same name as an exported file. Give None if `export` wrote none there."""
    path = beside.with_suffix(f".{SUFFIX}")
    with suppress(OSError, ValueError, KeyError, TypeError), path.open("rb") as file:
        if file.read(len(EXPORT_TITLE)) != EXPORT_TITLE:
            return None
        content = EXPORT_TITLE + file.read()
        text, _, stated_digest = content.partition(_OWN_DIGEST)
        sections = {
            heading: dict(
                line.strip().split(": ", 1) for line in lines if line.startswith("  ") and ": " in line
            )
            for heading, *lines in (part.split("\n") for part in text.decode().split("\n\n"))
        }
        settings, export = (
            {name: json.loads(value) for name, value in sections.get(heading, {}).items()}
            for heading in (_SETTINGS, _EXPORT)
        )
        if stated_digest.strip() == digest(text).encode():
            export["digests"][SUFFIX] = digest(content)
        return Record(path, sections[_RUN], settings, **export) if "problem.kind" in settings else None
    return None
