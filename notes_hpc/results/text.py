"""Tables and status as text."""

import csv
import io
import math
import re
from typing import TYPE_CHECKING

from notes_hpc.results.labels import footnotes
from notes_hpc.results.status import Status

if TYPE_CHECKING:
    import pandas as pd

_STATES = ("done", "running", "stopped", "pending", "failed")
_IDS_SHOWN = 3
_FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # the last four are full-width


def duration(seconds: float) -> str:
    """Write a time as hours, minutes and seconds, such as `1:02:03`."""
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def seconds_text(seconds: float | None) -> str:
    """Write a duration in seconds, minutes or hours."""
    if seconds is None or math.isnan(seconds):
        return "unknown"
    size, unit = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:,.0f} {unit}" if seconds / size >= 100 else f"{seconds / size:.3g} {unit}"


def as_csv(table: "pd.DataFrame") -> str:
    """Write a table as CSV at full precision, such that a spreadsheet takes no label for a formula."""

    def as_text(value: object) -> object:
        """A spreadsheet would run a label that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and _FORMULA_START.match(value) else value

    columns = []
    for name, values in table.items():
        cells = values.to_numpy(object, na_value="").tolist()
        columns.append([as_text(name), *(cells if values.dtype.kind in "ifb" else map(as_text, cells))])
    content = io.StringIO()
    csv.writer(content).writerows(zip(*columns, strict=True))  # twice as fast as DataFrame.to_csv
    # The writer quotes only the line breaks that it uses itself, and a bare CR would start a row.
    quoted_and_not = content.getvalue().split('"')
    quoted_and_not[::2] = (text.replace("\r\n", "\n") for text in quoted_and_not[::2])
    return '"'.join(quoted_and_not)


def with_footnotes(table: "pd.DataFrame") -> tuple["pd.DataFrame", list[str]]:
    """Replace a table's long nested settings by numbers, and return the lines that explain them too."""
    numbered, lines = {}, []
    for name, values in table.select_dtypes(exclude=["number", "bool"]).items():
        nested = [text for text in values.unique() if isinstance(text, str) and text.startswith(("[", "{"))]
        marks, explanations = footnotes(name, nested)
        if marks:
            numbered[name] = values.map(marks).fillna(values)
            lines += explanations
    return table.assign(**numbered), lines


def as_columns(table: "pd.DataFrame") -> str:
    """Write a table as aligned text. `DataFrame.to_string` would take seconds for ten thousand rows."""
    table, explanations = with_footnotes(table)
    columns, slots = [], []
    for name, values in table.dropna(axis=1, how="all").items():
        cells = values.to_numpy(object, na_value="").tolist()
        columns.append([name, *(f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in cells)])
        slots.append(f"%{'' if values.dtype.kind in 'if' else '-'}{max(map(len, columns[-1]))}s")
    layout = "  ".join(slots)
    rows = [(layout % row).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join([*rows, "", *explanations]).rstrip() or "no runs yet"


def describe(status: Status) -> str:
    """Write a store's status as lines for a terminal."""
    lines = []
    for job in status.jobs:
        counts = ", ".join(f"{job.counts[state]:,} {state}" for state in _STATES)
        lines.append(f"{job.name}: {job.counts.total():,} runs: {counts}")
        if job.core_seconds_left:
            left = job.seconds_left
            pace = f"about {duration(left)} at this pace" if left else "no driver is running"
            lines.append(f"  left: {seconds_text(job.core_seconds_left)} of CPU time; {pace}")
    for reason, run_ids in status.failures.items():
        more = f" and {len(run_ids) - _IDS_SHOWN:,} more" if len(run_ids) > _IDS_SHOWN else ""
        lines += [f"failed: {reason}", f"  {', '.join(run_ids[:_IDS_SHOWN])}{more}"]
    lines += map(str, status.damaged)
    return "\n".join(lines) or "no runs yet"
