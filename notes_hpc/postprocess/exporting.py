"""A store's designs as files. No code from the store, or from a user's own problem, is run."""

import io
import json
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.files.designs import EXPORT_TITLE
from notes_hpc.files.picture import as_picture
from notes_hpc.numerics.threads import one_thread
from notes_hpc.problems.base import Problem
from notes_hpc.problems.exports import Exported, ExportOptions, Sheet
from notes_hpc.problems.kinds import built_in
from notes_hpc.report.study import Condition, Study
from notes_hpc.results.captions import qualifiers
from notes_hpc.results.reader import Attributes, Results
from notes_hpc.results.store import Store
from notes_hpc.runtime.progress import say
from notes_hpc.settings import expand_home, unknown, within

if TYPE_CHECKING:
    import pandas as pd

_MAX_LABEL_CHARACTERS = 80


def _as_npy(design: Floats) -> bytes:
    np.save(content := io.BytesIO(), design)
    return content.getvalue()


def _as_csv(design: Floats) -> bytes:
    """A list of cells is one column, since a spreadsheet has more rows than columns."""
    rows = design.reshape(len(design), -1).tolist()
    return "".join(",".join(repr(cell).removesuffix(".0") for cell in row) + "\n" for row in rows).encode()


PLAIN_FORMATS: dict[str, Callable[[Floats], bytes]] = {"npy": _as_npy, "csv": _as_csv, "png": as_picture}


def export(
    folder: str | Path,
    out: str | Path | None = None,
    *,
    runs: Sequence[str] = (),
    only: Mapping[str, Any] | None = None,
    formats: Sequence[str] = (),
    **options: Any,
) -> "pd.DataFrame":
    """Write the named runs, or else each condition's best, and give a row for each."""
    import pandas as pd

    study = Study(Store.open(folder), only or {})
    if not study.conditions:
        raise InputError(f"{folder} has no finished run to export")
    chosen = [_named(study, name) for name in runs] or [(each, _best(each)) for each in study.conditions]
    problems = {condition: _problem(condition) for condition, _ in chosen}
    wanted = {name.strip(" .").lower() for names in formats for name in names.split(",")}
    _check_choices([problem.export_options for problem in problems.values() if problem], wanted, options)

    # Every run's files are made before the first is written, so that a refusal leaves no partial set.
    out = expand_home(out or Path(folder, "export"))
    rows = []
    contents: dict[Path, bytes] = {}
    for condition, run in chosen:
        row = run["row"]
        with one_thread(), within(f"run {row['run']}"):
            made = _export(Results(study.store).design(row["run"]), problems[condition], wanted, options)
        label = re.sub(r"[^A-Za-z0-9_.=]+", "_", condition.label)[:_MAX_LABEL_CHARACTERS].lstrip(".")
        stem = f"{label}_{row['run']}"
        files = made.files | {"txt": _as_sheet(made.sheet | _origin(run))}
        contents |= {out / f"{stem}.{suffix}": content for suffix, content in files.items()}
        names = {"condition": condition.label, "run": row["run"], "objective": row["objective"]}
        names |= {name: value for name, value in qualifiers(row).items() if name.startswith("objective")}
        rows.append(names | made.columns | {"files": f"{out / stem}.{{{','.join(files)}}}"})
    for path, content in contents.items():
        Store(out).write(path, content, out / f".{uuid.uuid4().hex}")
    return pd.DataFrame(rows, columns=sorted({key: None for row in rows for key in row}, key="files".__eq__))


def _best(condition: Condition) -> Attributes:
    leaders = (arm.runs[0] for arm in condition.arms)
    return max(leaders, key=lambda run: condition.sign * run["row"]["objective"])


def _named(study: Study, name: str) -> tuple[Condition, Attributes]:
    finished = {run["row"]["run"]: (arm.condition, run) for arm in study.arms for run in arm.runs}
    matches = [name] if name in finished else [run_id for run_id in finished if run_id.startswith(name)]
    if len(matches) != 1:
        raise InputError(
            f"{len(matches) or 'no'} finished runs have an id that starts with {name!r}:"
            " `notes-hpc table` lists the ids"
        )
    return finished[matches[0]]


def _problem(condition: Condition) -> Problem | None:
    if built_in(condition.kind) and not condition.problem:
        say(f"{condition.label} was solved by another version, so only its cells are exported")
    return condition.problem


def _check_choices(offers: list[type[ExportOptions]], formats: set[str], options: dict[str, Any]) -> None:
    known = {"txt", *PLAIN_FORMATS, *(name for offer in offers for name in offer.formats)}
    if strangers := sorted(formats - known):
        raise unknown("format for these runs", strangers[0], known)
    used = [offer for offer in offers if not formats or formats & set(offer.formats)]
    for name in options:
        if not any(name in offer.model_fields for offer in used):
            raise InputError(f"--{name.replace('_', '-')} applies to none of the files to be written")


def _export(design: Floats, problem: Problem | None, formats: set[str], options: dict[str, Any]) -> Exported:
    plain = {name for name in PLAIN_FORMATS if name == "npy" or design.ndim <= 2}
    if design.min() < 0 or design.max() > 1:
        plain.discard("png")
    if unfit := sorted((formats & PLAIN_FORMATS.keys()) - plain):
        raise InputError(f"this design does not fit {unfit[0]}: use npy")
    files = {
        name: write(design) for name, write in PLAIN_FORMATS.items() if name in plain & (formats or plain)
    }
    if problem is None:
        return Exported(files, {}, {})
    offer = problem.export_options
    own = offer(**{name: options[name] for name in options if name in offer.model_fields})
    made = problem.export_files(
        design, [name for name in offer.formats if not formats or name in formats], own
    )
    return made._replace(files=made.files | files)


def _origin(run: Attributes) -> Sheet:
    row = {name: value for name, value in run["row"].items() if value not in (None, "")}
    settings = {name: json.dumps(value, ensure_ascii=False) for name, value in run["settings"].items()}
    return {"The run, with the design as it was scored": row, "Its settings": dict(settings)}


def _as_sheet(sheet: Sheet) -> bytes:
    parts = (
        f"{heading}\n" + "".join(f"  {name}: {value}\n" for name, value in facts.items())
        for heading, facts in sheet.items()
    )
    return b"\n".join([EXPORT_TITLE, *map(str.encode, parts)])
