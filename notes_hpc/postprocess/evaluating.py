"""Scoring a user's own designs at a job's conditions."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError, RunError
from notes_hpc.files.designs import design_files, read_designs
from notes_hpc.files.layout import dimensions
from notes_hpc.job.file import Job, JobSource, load_job
from notes_hpc.job.sweep import expand, sections
from notes_hpc.numerics.threads import one_thread
from notes_hpc.postprocess.sheet import read_sheet
from notes_hpc.problems.base import Problem
from notes_hpc.report.naming import Labels, distinguishing_keys
from notes_hpc.results.labels import as_cell, split_nested
from notes_hpc.runtime.progress import showing
from notes_hpc.settings import expand_home, files_located_by, within
from notes_hpc.user_code.packing import user_code_released

if TYPE_CHECKING:
    import pandas as pd


@user_code_released()
def evaluate(
    job: JobSource,
    *files: str | Path,
    overrides: dict[str, Any] | None = None,
    metrics: bool = False,
    **read_options: Any,
) -> "pd.DataFrame":
    """Score each design at each of the job's conditions, and give a row for each.

    A design is solved on its own cells, and never resampled. One that `export` wrote keeps its dimensions.
    The other keywords say how to read the files, as in `read_designs`.
    """
    import pandas as pd

    loaded = load_job(job, overrides)
    conditions = job_problems(loaded)
    tables = split_nested([labels for labels, _ in conditions])
    varied = distinguishing_keys(tables)
    read: dict[object, Floats] = {}
    batches = []
    for file in listed_files(files):  # all are read before the first solve
        made = record.problem() if (record := read_sheet(file)) else None
        for labels, (_, problem) in zip(tables, conditions, strict=True):
            if (key := (file, problem.shape, problem.any_grid)) not in read:
                read[key] = read_designs(
                    file, problem.shape, any_size=problem.any_grid, **read_options
                ).designs
            with files_located_by(loaded.locate), within(str(file)):
                device = problem.for_device_of(made) if made else problem
                on_grid = device and device.with_shape(read[key].shape[1:])
                if device and device.scalars:
                    names = " and ".join(f"--set problem.{name}" for name in device.scalars)
                    raise InputError(f"the job designs what this file does not hold: state it with {names}")
            (on_grid or problem).check_installed()
            sizes = (shown := device or made or problem).dimensions()
            sizes |= {name: getattr(shown, name) for name in problem.scalars}
            settings = {name: as_cell(labels.get(name)) for name in varied}
            settings |= {f"problem.{name}": value for name, value in sizes.items()}
            batches.append((file, settings, on_grid, read[key]))

    rows = []
    with one_thread(), showing("designs", sum(len(batch[-1]) for batch in batches)) as progress:
        for file, settings, on_grid, designs in batches:
            for number, design in enumerate(designs):
                with within(f"{file}, design {number}"):
                    scores = _scores(on_grid, design, metrics=metrics)
                cells = design.shape if on_grid and on_grid.x_first else design.shape[::-1]
                place = {"file": str(file), "design": number, "cells": dimensions(cells)}
                rows.append(place | settings | scores)
                progress.advance()
    return pd.DataFrame(rows)


def listed_files(names: Iterable[str | Path]) -> list[Path]:
    """Give the named files, with each folder's design files in its place."""
    paths = map(expand_home, names)
    return [one for path in paths for one in (design_files(path) if path.is_dir() else [path])]


def _scores(problem: Problem | None, design: Floats, *, metrics: bool) -> Labels:
    objective, *constraints = problem.score_with_constraints(design).tolist() if problem else [0.0]
    scores: Labels = {"objective": objective, "fill": float(design.mean())}
    if problem:
        scores |= problem.constraint_columns(constraints)
    if problem and metrics and math.isfinite(objective):
        try:
            scores |= problem.assess(design.copy(), objective)
        except RunError as error:
            scores["error"] = str(error)
    return scores


def job_problems(job: Job) -> list[tuple[Labels, Problem]]:
    """Give the job's distinct problems with their labels. It needs no decoder, and no other table."""
    tables = (sections(point).get("problem", {}) for point, _ in expand(job.settings, job.axes))
    conditions = []
    with files_located_by(job.locate), within("problem"):
        for table in {repr(table): table for table in tables}.values():
            kind = job.kind(table.pop("kind", None))
            problem = kind.problem(table)
            conditions.append(({"problem.kind": kind.name} | problem.labels("problem"), problem))
    return conditions
