"""Training designs from a user's files, and from the stores of earlier sweeps."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from notes_hpc.errors import InputError
from notes_hpc.files.designs import DesignFile, design_files, read_designs
from notes_hpc.files.options import ReadOptions
from notes_hpc.job import earlier_runs
from notes_hpc.job.dataset_table import ImportSettings
from notes_hpc.job.file import Job
from notes_hpc.job.series import Series
from notes_hpc.problems.base import Problem
from notes_hpc.problems.dataset import Samples
from notes_hpc.problems.kinds import Kind
from notes_hpc.settings import digest, read_file

_REVISION = 3  # raise it when the same files give other designs or scores
_CELLS_PER_BATCH = 2**22
_SECONDS_PER_BATCH = 10.0
_SECONDS_PER_CELL = 2e-8


class Found(NamedTuple):
    """What a job's files and stores hold, before anything is solved."""

    key: str
    filed: Samples | None
    stored: Samples | None
    snapshots: dict[str, bytes]  # of the stores, by name


def find_designs(
    job: Job,
    settings: ImportSettings,
    kind: Kind,
    problem: Problem,
    open_settings: list[str],
    *,
    periodic: bool,
) -> Found:
    """Read the designs that `settings` name.

    `open_settings` are the problem's settings that a file may give for each design.
    """
    files, digests = [], []
    for path in (path for entry in settings.files for path in _files_in(job, entry)):
        found = read_designs(
            path, problem.shape, **settings.model_dump(include=set(ReadOptions.model_fields))
        )
        files.append(_file_samples(found, path, settings, problem, open_settings))
        digests.append(digest(read_file(path, "design file")))
    for name in {name for samples in files for name in samples.conditions}:
        if not all(name in samples.conditions for samples in files):
            raise InputError(f"some of the files give each design's {name}, and others do not")

    snapshots = {name: earlier_runs.snapshot(job.find(name)) for name in settings.stores}
    outcomes = []
    for name, content in snapshots.items():
        alike = [one for one in earlier_runs.unpack(content, name) if one.problem["kind"] == kind.name]
        if not alike:
            raise InputError(f"the store {job.find(name)} has no finished run of kind {kind.name!r}")
        outcomes += alike
    filed = Samples.concatenate(files) if files else None
    identity = settings.identity() | {
        "files": digests,
        "stores": list(map(digest, snapshots.values())),
        "read_as": [kind.name, problem.shape, sorted(filed.conditions if filed else ()), _REVISION],
    }
    return Found(
        digest(identity),
        filed,
        earlier_runs.as_samples(outcomes, type(problem), problem.shape, periodic=periodic)
        if outcomes
        else None,
        snapshots,
    )


def _files_in(job: Job, name: str) -> list[Path]:
    """Return the file `name`, or the design files in that folder, and note each as an input."""
    listed = f"{name}/*/"  # apart from any other input that lies in the folder
    if frozen := sorted(other for other in job.redirects if other.startswith(listed)):
        return list(map(job.locate, frozen))
    if not (folder := job.find(name)).is_dir():
        return [job.locate(name)]
    return [job.locate(listed + path.name, path) for path in design_files(folder)]


def _file_samples(
    found: DesignFile, path: Path, settings: ImportSettings, problem: Problem, open_settings: list[str]
) -> Samples:
    count, columns = len(found.designs), {key.lower(): values for key, values in found.columns.items()}
    objectives = np.full(count, np.nan)
    if settings.trust_labels:
        labels = dict.fromkeys([problem.objective_name, "objective"])
        if not (given := [label for label in labels if label in columns]):
            raise InputError(f"trust_labels: {path} has no variable named {' or '.join(labels)}")
        objectives = columns[given[0]]
    # A variable may leave out its setting's unit, as `wavelength` does for `wavelength_nm`.
    conditions = {
        setting: columns[variable]
        for setting in open_settings
        for variable in (setting.rpartition("_")[0], setting)
        if variable and variable in columns
    }
    return Samples(found.designs.astype(np.float32), objectives, np.arange(count), conditions)


class Imported(Series):
    """Designs from files and stores, in batches that are scored again if a filter needs that."""

    def __init__(
        self,
        found: Found,
        settings: ImportSettings,
        problem_at: Callable[[dict[str, Any]], tuple[Kind, Problem]],
    ) -> None:
        """`problem_at` gives the problem with some settings taken from a design's file."""
        self.snapshots, self._settings = found.snapshots, settings
        self._batches: list[tuple[Samples, list[Problem]]] = []
        scoring = []
        if found.filed:
            problems: list[Problem] = []
            if settings.solves_files:
                rows = _condition_rows(found.filed)
                distinct = {row: problem_at(dict(row)) for row in dict.fromkeys(rows)}
                scoring = [[kind.key, one.revision, one.identity()] for kind, one in distinct.values()]
                problems = [distinct[row][1] for row in rows]
            self._add(found.filed, problems)
        if found.stored:
            self._add(found.stored, [])
        sizes = [len(samples.designs) for samples, _ in self._batches]
        self.key, self.batches = digest({"found": found.key, "scoring": scoring, "sizes": sizes}), len(sizes)

    def _add(self, samples: Samples, problems: list[Problem]) -> None:
        size = math.ceil(_CELLS_PER_BATCH / samples.designs[0].size)
        if problems:
            size = min(size, math.ceil(_SECONDS_PER_BATCH / _design_seconds(problems[0])))
        for start in range(0, len(samples.designs), size):
            rows = slice(start, start + size)
            self._batches.append((samples.select(rows), problems[rows]))

    def task(self, batch: int) -> Callable[[], Samples]:
        return partial(_scored, *self._batches[batch])

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        return max((samples.designs.shape for samples, _ in self._batches), key=math.prod)

    def batch_seconds(self) -> float:
        seconds = sum(
            _SECONDS_PER_CELL * samples.designs.size + len(problems) * sum(map(_design_seconds, problems[:1]))
            for samples, problems in self._batches
        )
        return seconds / self.batches

    def chosen(self, batches: list[Samples]) -> list[Samples]:
        if not self._settings.filters:
            return batches
        low, high = self._settings.min_objective, self._settings.max_objective
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        kept = [one.select((one.objectives >= bounds[0]) & (one.objectives <= bounds[1])) for one in batches]
        if not any(len(one.designs) for one in kept):
            scores = np.concatenate([one.objectives for one in batches])
            raise InputError(
                f"[dataset] min_objective and max_objective keep none of the {len(scores):,} designs,"
                f" whose scores run from {np.fmin.reduce(scores):.6g} to {np.fmax.reduce(scores):.6g}"
            )
        return kept


def _design_seconds(problem: Problem) -> float:
    return problem.corners * problem.cost().core_seconds


def _condition_rows(samples: Samples) -> list[tuple[tuple[str, float], ...]]:
    return [
        tuple((name, float(values[row])) for name, values in sorted(samples.conditions.items()))
        for row in range(len(samples.designs))
    ]


def _scored(samples: Samples, problems: list[Problem]) -> Samples:
    if not problems:
        return samples
    scores = [
        problem.feasible_score(design) for problem, design in zip(problems, samples.designs, strict=True)
    ]
    return replace(samples, objectives=np.array(scores))
