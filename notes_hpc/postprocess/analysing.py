"""How fixed devices, from a store or from files, respond over a sweep. No code from a store is run."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError, StorageError
from notes_hpc.files.designs import read_designs
from notes_hpc.job.file import Job, JobSource, load_job
from notes_hpc.numerics.threads import one_thread
from notes_hpc.postprocess.evaluating import job_problems, listed_files
from notes_hpc.postprocess.exporting import choose_runs
from notes_hpc.postprocess.sheet import read_sheet
from notes_hpc.problems.analysis import Analysis, Sweep
from notes_hpc.problems.base import Problem
from notes_hpc.problems.kinds import kind_name
from notes_hpc.report.naming import Labels, describe, distinguishing_keys
from notes_hpc.report.study import Study
from notes_hpc.results.labels import as_cell, split_nested
from notes_hpc.results.reader import Results
from notes_hpc.results.store import Store
from notes_hpc.runtime.progress import say, showing
from notes_hpc.settings import brief, expand_home, files_located_by, within

if TYPE_CHECKING:
    import pandas as pd

MAX_POINTS = 100_000  # over all devices
MAX_PLOTS = 24

type Over = Mapping[str, Any] | Sequence[str]


class _Device(NamedTuple):
    name: str  # of its plot's files
    columns: Labels  # that tell it from the others
    analysis: Analysis
    locate: Callable[[str], Path]  # finds the files that its materials name


def analyse(
    source: str | Path,
    over: Over = (),
    *,
    runs: Sequence[str] = (),
    only: Mapping[str, Any] | None = None,
    job: JobSource | None = None,
    overrides: dict[str, Any] | None = None,
    out: str | Path | None = None,
    **reading: Any,
) -> "pd.DataFrame":
    """Solve fixed devices at every point of a sweep, and give a row for each diffraction order at each.

    `source` is a store, whose named `runs` or best runs are taken, or a design file or a folder of them.
    A file needs a `job`, unless `export` wrote it and its sheet lies beside it. `over` gives each variable
    a list of values or "START:STOP:COUNT". Plots go to the folder `out`. `reading` is for `read_designs`.
    """
    import pandas as pd

    sweep, source = read_sweep(over), expand_home(source)
    if not source.exists():
        raise InputError(f"there is no store or file {source}")
    if job is None and source.is_dir() and not any(map(read_sheet, source.glob("*.txt"))):
        devices = list(_stored_devices(Store.open(source), runs, only or {}, overrides))
    elif runs or only:
        raise InputError("--run and --only choose among a store's runs, which take no --job")
    else:
        files = listed_files([source])
        devices = [device for file in files for device in _file_devices(file, job, overrides, reading)]
    sweeps = [device.analysis.completed(sweep) for device in devices]
    _check_count(count := sum(math.prod(map(len, own.values())) for own in sweeps))

    tables = []
    with one_thread(), showing("points", count) as progress:
        for device, own in zip(devices, sweeps, strict=True):
            with files_located_by(device.locate):
                tables.append(device.analysis.table(own, progress.advance))
    if out is not None:
        if len(devices) > MAX_PLOTS:
            say(f"only the first {MAX_PLOTS} of {len(devices):,} devices are plotted")
        for device, table, own in itertools.islice(zip(devices, tables, sweeps, strict=True), MAX_PLOTS):
            _write_plot(expand_home(out), device, table, own)
    named = (
        pd.concat([pd.DataFrame(device.columns, table.index), table], axis=1)
        for device, table in zip(devices, tables, strict=True)
    )
    return pd.concat(named, ignore_index=True)


def read_sweep(over: Over) -> Sweep:
    """Read a mapping, or texts such as `a=1:2:11` and `b=TM,TE`, as a list of values for each variable."""
    if not isinstance(over, Mapping):
        over = [over] if isinstance(over, str) else over
    pairs = over.items() if isinstance(over, Mapping) else (text.partition("=")[::2] for text in over)
    sweep: dict[str, list[float | str]] = {}
    for given_name, values in pairs:
        if (name := given_name.strip().removeprefix("problem.")) in sweep:
            raise InputError(f"--over gives {name} twice")
        with within(f"--over {name}"):
            sweep[name] = list(dict.fromkeys(_values(values)))
    _check_count(math.prod(map(len, sweep.values())))
    return sweep


def _values(given: Any) -> list[float | str]:
    refusal = InputError(f"give START:STOP:COUNT, or values with commas between them, not {brief(given)}")
    if isinstance(given, str) and ":" in given:
        given = dict(itertools.zip_longest(("start", "stop", "count"), given.split(":")))
    try:
        if isinstance(given, Mapping):
            start, stop, count = float(given["start"]), float(given["stop"]), int(given["count"])
            _check_count(count)
            if len(given) != 3 or (count < 2 and start != stop) or not math.isfinite(stop - start):
                raise refusal
            given = [float(f"{value:.12g}") for value in np.linspace(start, stop, count)]
        elif isinstance(given, str):
            parts = [part.strip() for part in given.strip("[] ").split(",")]
            given = [part.upper() if part.isalpha() else float(part) for part in parts]
        _check_count(len(given := [given] if isinstance(given, Real) else given))
        values = [value.upper() if isinstance(value, str) else float(value) for value in given]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError):
        raise refusal from None
    if not values or not all(isinstance(value, str) or math.isfinite(value) for value in values):
        raise refusal
    return values


def _check_count(count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(f"the analysis has {count:,} points; the limit is {MAX_POINTS:,}")


def _stored_devices(
    store: Store, runs: Sequence[str], only: Mapping[str, Any], overrides: dict[str, Any] | None
) -> Iterator[_Device]:
    study = Study(store, only)
    chosen = choose_runs(study, runs)
    if not runs:  # a store may hold other kinds of problem too
        chosen = [pair for pair in chosen if _has_analysis(pair[0].physics)] or chosen
    for condition, run in chosen:
        run_id = run["row"]["run"]
        with within(f"run {run_id}"):
            made = study.device(condition, run)
            if not made:
                raise InputError(f"{condition.kind} has no analysis: only gratings have diffraction orders")
            job = _job_of(made, overrides)
            columns = {"condition": condition.label, "run": run_id} if len(chosen) > 1 else {"run": run_id}
            design = Results(store).design(run_id)
            for name, labels, problem in _conditions(job, made):
                yield _Device(run_id + name, columns | labels, _checked(problem, design), job.locate)


def _file_devices(
    file: Path, source: JobSource | None, overrides: dict[str, Any] | None, reading: Mapping[str, Any]
) -> Iterator[_Device]:
    record = read_sheet(file)
    try:
        made = record.problem(as_given=source is None) if record else None
    except InputError as error:
        raise InputError(f"{file}: {error}. Name its job with --job") from None
    if source is not None:
        job = load_job(source, overrides)
    elif made:
        job = _job_of(made, overrides)
    else:
        raise InputError(f"{file} has no sheet that describes its device: name a job with --job")
    with within(str(file)):
        conditions = list(_conditions(job, made))
    for name, labels, problem in conditions:
        columns, stem = {"file": str(file)}, file.name.replace(".", "_")
        with files_located_by(job.locate):
            if file.suffix.lower().lstrip(".") in problem.export_options.formats:
                with within(str(file)):
                    yield _Device(stem + name, columns | labels, _checked(problem, file), job.locate)
                continue
            designs = read_designs(file, problem.shape, any_size=problem.any_grid, **reading).designs
            _check_count(len(designs))
            on_grid = problem.with_shape(designs.shape[1:])
            for number, design in enumerate(designs):
                place = {"design": number} if len(designs) > 1 else {}
                own_name = f"{stem}{name}_{number}" if place else stem + name
                yield _Device(own_name, columns | place | labels, _checked(on_grid, design), job.locate)


def _job_of(problem: Problem, overrides: dict[str, Any] | None) -> Job:
    settings = problem.model_dump(mode="json", exclude_none=True)
    return load_job({"problem": {"kind": kind_name(type(problem)), **settings}}, overrides)


def _conditions(job: Job, made: Problem | None) -> Iterator[tuple[str, Labels, Problem]]:
    """Give each of the job's problems for the device that was `made`, with a suffix and its own columns."""
    problems = job_problems(job)
    tables = split_nested([labels for labels, _ in problems])
    varied = distinguishing_keys(tables)
    for number, (labels, (_, problem)) in enumerate(zip(tables, problems, strict=True), start=1):
        with files_located_by(job.locate):
            device = problem.for_device_of(made) if made else problem
        if device is None:
            raise InputError(
                "the device sends nothing into the target under this light: use --over to reach it"
            )
        columns = {name: as_cell(labels.get(name)) for name in varied}
        yield f"_condition{number}" if varied else "", columns, device


def _has_analysis(problem: Problem | None) -> bool:
    return problem is not None and type(problem).analysis is not Problem.analysis


def _checked(problem: Problem, design: Floats | Path) -> Analysis:
    if not (analysis := problem.analysis(design)):
        raise InputError(f"{type(problem).__name__} has no analysis: only gratings have diffraction orders")
    return analysis


def _write_plot(folder: Path, device: _Device, table: "pd.DataFrame", sweep: Sweep) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    from notes_hpc.report import drawing

    with matplotlib.rc_context(drawing.STYLE):
        figure = Figure(figsize=(drawing.WIDTH_INCHES, 3), layout="constrained")
        device.analysis.plot(figure, table, sweep)
        fixed = {name: values[0] for name, values in sweep.items() if len(values) == 1}
        figure.suptitle(drawing.wrap(describe(title := device.columns | fixed, title), 140))
        files = drawing.render(figure)
    stem = "_".join([device.name, *sweep])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for suffix in "png", "pdf":
            (folder / f"{stem}.{suffix}").write_bytes(files[suffix])
    except OSError as error:
        raise StorageError(
            f"cannot write a plot to {folder}: {error.strerror}. Name another with --out"
        ) from None
    say(f"plot: {folder / stem}.png")
