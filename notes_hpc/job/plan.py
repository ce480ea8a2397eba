"""A job's validated runs, and the ids that decide which stored results they may reuse."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from notes_hpc.errors import InputError
from notes_hpc.job.file import Job
from notes_hpc.job.memo import Memo
from notes_hpc.job.model_plan import ModelPlanner, Point
from notes_hpc.job.runs import Case, ModelRecipe, Run, RuntimeSettings
from notes_hpc.job.sweep import expand, sections
from notes_hpc.numerics.collector import collector_paused
from notes_hpc.problems.base import Problem
from notes_hpc.problems.kinds import Kind
from notes_hpc.problems.ranking import FEASIBILITY_COLUMNS
from notes_hpc.results.reader import RESERVED_NAMES
from notes_hpc.search.methods import METHODS, SearchSettings
from notes_hpc.settings import digest, files_located_by, read_file, within

type Tables = dict[str, dict[str, Any]]


def stem_of(run_id: str) -> str:
    """Return a run's id without its budget."""
    return run_id.partition("-")[0]


def plan_runs(job: Job) -> list[Run]:
    """Validate every point of the sweep, so that bad input is found before any work starts."""
    resolver = _Resolver(job)
    runs: dict[str, Run] = {}
    with files_located_by(job.locate), collector_paused():
        for point, seeds in expand(job.settings, job.axes):
            case = resolver.case(sections(point))
            for seed in seeds:
                if isinstance(seed, bool) or not isinstance(seed, int) or not 0 <= seed < 2**63:
                    raise InputError(f"a seed must be a whole number from 0 to 2^63 - 1, not {seed!r}")
                run = case.run(int(seed))
                runs.setdefault(run.id, run)
    return list(runs.values())


def cases_of(runs: list[Run]) -> list[Case]:
    """Return the distinct cases of these runs."""
    return list({run.case.key: run.case for run in runs}.values())


def recipes_of(runs: list[Run]) -> list[ModelRecipe]:
    """Return the distinct decoders that these runs need trained."""
    models = {run.case.model.key: run.case.model for run in runs if run.case.model}
    return [model for model in models.values() if isinstance(model, ModelRecipe)]


class _Resolver:
    def __init__(self, job: Job) -> None:
        self._job, self._memo = job, Memo()
        self._models = ModelPlanner(job, self._memo, self._points)

    def case(self, tables: Tables) -> Case:
        point = self._point(tables)
        search, runtime = self._search(tables, point.problem, {}), self._runtime(tables)
        model = self._models.model(point, search) if METHODS[search.method].uses_decoder else None
        return Case(point.kind, point.problem, search, model, runtime)

    def _points(self) -> Iterator[Point]:
        return (self._point(sections(point)) for point, _ in expand(self._job.settings, self._job.axes))

    def _point(self, tables: Tables) -> Point:
        name = tables.setdefault("problem", {}).pop("kind", None)

        def problem_with(changes: dict[str, Any]) -> tuple[Kind, Problem]:
            table = tables["problem"] | changes
            return self._memo.once("problem", (name, table), lambda: self._problem(name, table))

        def searches(model: ModelRecipe, solves: int, seeds: list[int]) -> list[Run]:
            search = self._search(tables, problem, {"solves": solves})
            return list(map(Case(kind, problem, search, model, self._runtime(tables)).run, seeds))

        kind, problem = problem_with({})
        return Point(tables, kind, problem, problem_with, searches)

    def _search(self, tables: Tables, problem: Problem, changes: dict[str, Any]) -> SearchSettings:
        given = self._memo.table("search", tables.get("search", {}) | changes, SearchSettings)
        with within("search"):
            return given.suited_to(problem)

    def _runtime(self, tables: Tables) -> RuntimeSettings:
        return self._memo.table("runtime", tables.get("runtime", {}), RuntimeSettings)

    def _problem(self, name: object, table: dict[str, Any]) -> tuple[Kind, Problem]:
        if not (kind := self._job.kind(name)).source_digest:  # ours put their files in their identity
            return kind, kind.problem(table)
        digests = [kind.source_digest]

        def locate(name: str) -> Path:
            digests.append(digest(read_file(self._job.locate(name), "input")))
            return self._job.locate(name)

        with files_located_by(locate):
            problem = kind.problem(table)
        if taken := {*RESERVED_NAMES, *FEASIBILITY_COLUMNS}.intersection(problem.constraint_names):
            raise InputError(f"the constraint {min(taken)!r} has the name of one of the store's own columns")
        return kind._replace(source_digest=digest(" ".join(digests).encode())), problem
