"""A store's designs as files. No code from the store, or from a user's own problem, is run."""

import io
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic_core import to_jsonable_python

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.files.picture import as_picture
from notes_hpc.numerics.threads import one_thread
from notes_hpc.postprocess import sheet
from notes_hpc.postprocess.export_folder import ExportFolder
from notes_hpc.problems.base import Problem
from notes_hpc.problems.density.export.options import LayoutOptions
from notes_hpc.problems.exports import Exported, ExportOptions
from notes_hpc.problems.kinds import built_in, built_in_classes
from notes_hpc.problems.ranking import FEASIBILITY_COLUMNS, violation_of
from notes_hpc.report.study import Condition, Study
from notes_hpc.results.captions import qualifiers
from notes_hpc.results.reader import Results
from notes_hpc.results.record import Attributes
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


_PLAIN_FORMATS: dict[str, Callable[[Floats], bytes]] = {"npy": _as_npy, "csv": _as_csv, "png": as_picture}


def all_formats() -> list[str]:
    """List every format that `export` can write, for any problem."""
    own = (name for problem in built_in_classes().values() for name in problem.export_options.formats)
    return list(dict.fromkeys([*_PLAIN_FORMATS, *own, sheet.SUFFIX]))


def export(
    folder: str | Path,
    out: str | Path | None = None,
    *,
    runs: Sequence[str] = (),
    only: Mapping[str, Any] | None = None,
    formats: Sequence[str] = (),
    **options: Any,
) -> "pd.DataFrame":
    """Write the named runs, or else each condition's best, as files in `out`, and give a row for each."""
    import pandas as pd

    study = Study(Store.open(folder), only or {})
    chosen = choose_runs(study, runs)
    wanted = {name.strip(" .").lower() for names in formats for name in names.split(",")}
    _check_choices([_offer(condition) for condition, _ in chosen], wanted, options)
    target = ExportFolder(expand_home(out or Path(folder, "export")), all_formats())
    best_among = None if runs else to_jsonable_python(only or {}, fallback=str)

    # Every run's files are made before the first is written, so that a refusal leaves no partial set.
    rows, replaced, superseded = [], [], []
    contents: dict[str, bytes] = {}
    for condition, run in chosen:
        row = run["row"]
        try:
            problem = study.device(condition, run)
        except InputError:  # the run's indices still describe the device, without its materials' names
            problem = condition.physics and condition.physics.with_scalars(row)
        rivals = {other["row"]["run"] for group in condition.all_groups for other in group.runs} - {
            row["run"]
        }
        if not runs:
            superseded += [
                old for old in target.records if old.run_id in rivals and old.best_among == best_among
            ]
        earlier = [old for old in target.records if old.run_id == row["run"]]
        replaced += earlier
        # A run has one sheet, so the formats that are already there are written again to agree with it.
        present = {name for old in earlier for name in target.files_of(old)}
        own = _options(_offer(condition), options, earlier, wanted)
        with one_thread(), within(f"run {row['run']}"):
            made = _export(Results(study.store).design(row["run"]), problem, wanted and wanted | present, own)
        if made.warning:
            say(f"{condition.label}: {made.warning}")
        if violation := violation_of(row):
            verdict = (
                f"run {row['run']} found no feasible design, and this one's violation is {violation:.3g}"
            )
            say(f"{condition.label}: {verdict}")
            made = made._replace(sheet={"NOT FEASIBLE": {"warning": verdict}, **made.sheet})
        if problem and not built_in(condition.kind):  # the subclass's own objective would need its code
            renamed = {"as_exported": f"{problem.objective_name}_as_exported"}
            note = f"the scores above are the built-in {condition.physics_kind}'s, and not this class's own"
            made = made._replace(
                columns={renamed.get(name, name): value for name, value in made.columns.items()},
                sheet=made.sheet | {"Your own problem": {condition.kind: note}},
            )
        record = {"physics": condition.physics_kind, "best_among": best_among}
        record["options"] = own.model_dump(mode="json", exclude_unset=True)
        files = made.files | {sheet.SUFFIX: sheet.as_sheet(made.sheet, run, made.files, **record)}
        label = re.sub(r"[^A-Za-z0-9_.=]+", "_", condition.label)[:_MAX_LABEL_CHARACTERS].lstrip(".")
        stem = f"{label}_{row['run']}"
        contents |= {f"{stem}.{suffix}": content for suffix, content in files.items()}
        names = {"condition": condition.label, "run": row["run"], "objective": row["objective"]}
        names |= {name: value for name, value in qualifiers(row).items() if name.startswith("objective")}
        names |= {name: row[name] for name in FEASIBILITY_COLUMNS if "constraints" in run}
        rows.append(names | made.columns | {"files": f"{target.path / stem}.{{{','.join(files)}}}"})
    target.write(contents, replaced, superseded)
    return pd.DataFrame(rows, columns=sorted({key: None for row in rows for key in row}, key="files".__eq__))


def choose_runs(study: Study, names: Sequence[str]) -> list[tuple[Condition, Attributes]]:
    """Give the runs whose ids start with `names`, or else each condition's best, with their conditions."""
    if not study.all_conditions:
        raise InputError(f"{study.store.root} has no finished run")
    named = {
        run["row"]["run"]: (condition, run) for condition, run in (_named(study, name) for name in names)
    }
    return list(named.values()) or [(condition, condition.best_run) for condition in study.all_conditions]


def _named(study: Study, name: str) -> tuple[Condition, Attributes]:
    groups = study.groups + study.infeasible
    finished = {run["row"]["run"]: (group.condition, run) for group in groups for run in group.runs}
    matches = [name] if name in finished else [run_id for run_id in finished if run_id.startswith(name)]
    if len(matches) != 1:
        raise InputError(
            f"{len(matches) or 'no'} finished runs have an id that starts with {name!r}:"
            " `notes-hpc table` lists the ids"
        )
    return finished[matches[0]]


def _offer(condition: Condition) -> type[ExportOptions]:
    if condition.physics:
        return condition.physics.export_options
    return ExportOptions if built_in(condition.kind) else LayoutOptions


def _check_choices(offers: list[type[ExportOptions]], formats: set[str], options: dict[str, Any]) -> None:
    known = {sheet.SUFFIX, *_PLAIN_FORMATS, *(name for offer in offers for name in offer.formats)}
    if strangers := sorted(formats - known):
        raise unknown("format for these runs", strangers[0], known)
    used = [offer for offer in offers if not formats or formats & set(offer.formats)]
    for name in options:
        if not any(name in offer.model_fields for offer in used):
            raise InputError(f"--{name.replace('_', '-')} applies to none of the files to be written")


def _options(
    offer: type[ExportOptions],
    given: Mapping[str, Any],
    earlier: list[sheet.Record],
    formats: Collection[str],
) -> ExportOptions:
    """Check a problem's options. An earlier export's still hold where only its own files depend on them."""
    kept = {
        name: value
        for record in earlier
        for name, value in record.options.items()
        if formats and name in offer.model_fields and set(offer.affects(name).formats).isdisjoint(formats)
    }
    return offer(**kept | {name: value for name, value in given.items() if name in offer.model_fields})


def _export(design: Floats, problem: Problem | None, formats: set[str], options: ExportOptions) -> Exported:
    unfit = set() if design.ndim <= 2 else {"csv", "png"}
    if design.min() < 0 or design.max() > 1:
        unfit |= {"png", *(() if problem else options.formats)}
    if design.ndim > 3:
        unfit |= set(options.formats)
    if refused := sorted(formats & unfit):
        raise InputError(f"this design does not fit {refused[0]}: use npy")
    chosen = (formats or {*_PLAIN_FORMATS, *options.formats}) - unfit
    files = {name: write(design) for name, write in _PLAIN_FORMATS.items() if name in chosen}
    own = [name for name in options.formats if name in chosen]
    made = Exported({}, {}, {})
    if problem:
        made = problem.export_files(design, own, options)
    elif own and isinstance(options, LayoutOptions):
        from notes_hpc.problems.density.export.layout import export_layout

        made = export_layout(design, own, options)
    return made._replace(files=made.files | files)
