"""A job's validated runs, and the ids that decide which stored results they may reuse."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field, PositiveFloat

from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.decoders.settings import TrainingSettings
from notes_hpc.errors import InputError
from notes_hpc.job.file import Job
from notes_hpc.job.model import Dataset, Model, ModelFile, ModelRecipe
from notes_hpc.job.sweep import expand, sections
from notes_hpc.problems.base import Cost, Problem
from notes_hpc.problems.kinds import Kind, find_kind
from notes_hpc.problems.recipes import recipe_for
from notes_hpc.search.methods import METHODS, SearchSettings
from notes_hpc.settings import Settings, digest, files_located_by, read_file, within

type Tables = dict[str, dict[str, Any]]

_SHIPPED_PREFIX = "shipped:"
_SHIPPED_FOLDER = Path(__file__).parent.parent / "decoders" / "shipped"


class RuntimeSettings(Settings):
    """A job's [runtime] table. Nothing in it can change a result."""

    checkpoint_seconds: float = Field(60.0, ge=0)
    solve_timeout_seconds: PositiveFloat | None = None


class _DecoderSettings(Settings):
    model: str


@dataclass(frozen=True)
class Case:
    """Everything about a run but its seed."""

    kind: Kind
    problem: Problem
    search: SearchSettings
    model: Model | None
    runtime: RuntimeSettings

    @cached_property
    def key(self) -> str:
        method = METHODS[self.search.method]
        search = self.search.identity() | ({"solves": None} if method.extendable else {})
        return digest(
            {
                "problem": [self.kind.key, self.problem.revision, self.problem.identity()],
                "search": [method.revision, search],
                "decoder": self.model.key if self.model else None,
            }
        )

    @cached_property
    def cost(self) -> Cost:
        return self.problem.cost()

    @cached_property
    def cost_class(self) -> str:
        """Cases of one class take about as long per solve, so one's measured time stands for all."""
        return f"{self.kind.name} {'x'.join(map(str, self.problem.shape))} {self.cost.seconds:.2g}"

    def labels(self) -> dict[str, Any]:
        """Every setting under its dotted name, as the table shows it."""
        origin = {
            "problem.kind": self.kind.name,
            "problem.revision": self.problem.revision,
            "search.revision": METHODS[self.search.method].revision,
        }
        if self.kind.source_digest:
            origin["problem.source_digest"] = self.kind.source_digest
        settings = origin | self.problem.labels("problem") | self.search.labels("search")
        return settings | (self.model.labels if self.model else {})


class Run(NamedTuple):
    id: str  # a digest, then the budget: runs with one digest take the same steps
    case: Case
    seed: int


def stem_of(run_id: str) -> str:
    return run_id.partition("-")[0]


def plan_runs(job: Job) -> list[Run]:
    """Validate every point of the sweep, so that bad input is found before any work starts."""
    resolver = _Resolver(job)
    runs: dict[str, Run] = {}
    with files_located_by(job.locate):
        for point, seeds in expand(job.settings, job.axes):
            case = resolver.case(sections(point))
            for seed in seeds:
                if type(seed) is not int or not 0 <= seed < 2**63:
                    raise InputError(f"a seed must be a whole number from 0 to 2^63 - 1, not {seed!r}")
                run_id = f"{digest(f'{case.key} {seed}'.encode())}-{case.search.solves}"
                runs.setdefault(run_id, Run(run_id, case, seed))
    return list(runs.values())


def cases_of(runs: list[Run]) -> list[Case]:
    return list({run.case.key: run.case for run in runs}.values())


def recipes_of(runs: list[Run]) -> list[ModelRecipe]:
    models = {run.case.model.key: run.case.model for run in runs if run.case.model}
    return [model for model in models.values() if isinstance(model, ModelRecipe)]


class _Resolver:
    """Validates each distinct table once, however many points of the sweep share it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._known: dict[tuple[str, str], Any] = {}

    def _once[T](self, section: str, inputs: object, build: Callable[[], T]) -> T:
        key = section, repr(inputs)
        if key not in self._known:
            with within(section):
                self._known[key] = build()
        built: T = self._known[key]
        return built

    def _table[T](self, tables: Tables, section: str, build: Callable[..., T]) -> T:
        table = tables.get(section, {})
        return self._once(section, (build, table), lambda: build(**table))

    def case(self, tables: Tables) -> Case:
        name = tables.get("problem", {}).pop("kind", None)
        kind = self._once("problem", name, lambda: self._kind(name))
        table = tables.get("problem", {})
        kind, problem = self._once("problem", (name, table), lambda: self._problem(kind, table))
        given = self._table(tables, "search", SearchSettings)
        with within("search"):
            search = given.suited_to(problem)
        runtime = self._table(tables, "runtime", RuntimeSettings)
        model = self._model(tables, kind, problem) if METHODS[search.method].uses_decoder else None
        return Case(kind, problem, search, model, runtime)

    def _problem(self, kind: Kind, table: dict[str, Any]) -> tuple[Kind, Problem]:
        if not kind.source_digest:  # ours put what their files come to in their identity
            return kind, kind.problem_class(**table)
        digests = [kind.source_digest]

        def locate(name: str) -> Path:
            digests.append(digest(read_file(self._job.locate(name), "input")))
            return self._job.locate(name)

        with files_located_by(locate):
            problem = kind.problem_class(**table)
        return kind._replace(source_digest=digest(" ".join(digests).encode())), problem

    def _kind(self, name: object) -> Kind:
        def file_beside_job(filename: str) -> Path | None:
            return self._job.locate(filename) if self._job.find(filename).is_file() else None

        return find_kind(name, self._job.folder, file_beside_job)

    def _model(self, tables: Tables, kind: Kind, problem: Problem) -> Model:
        makes_its_own = "dataset" in tables or "training" in tables
        if "decoder" in tables:
            # A point of the sweep may name a model, to set it beside those that the other points train.
            if makes_its_own and "decoder.model" in self._job.settings:
                raise InputError(
                    "name a model under [decoder], or make one with [dataset] and [training], not both"
                )
            name = self._table(tables, "decoder", _DecoderSettings).model
        elif makes_its_own:
            return self._recipe(tables, kind, problem)
        elif problem.shipped_decoder:
            name = _SHIPPED_PREFIX + problem.shipped_decoder
        else:
            raise InputError(f"no decoder ships for {kind.name}: name one under [decoder], or add [dataset]")
        dimensions = len(problem.shape)
        return self._once("decoder", (name, dimensions), lambda: self._file(name, dimensions))

    def _file(self, name: str, dimensions: int) -> ModelFile:
        shipped_path = _SHIPPED_FOLDER / f"{name.removeprefix(_SHIPPED_PREFIX)}.safetensors"
        path = self._job.locate(name, shipped_path if name.startswith(_SHIPPED_PREFIX) else None)
        if (drawn := Decoder.load(path).dimensions) != dimensions:
            raise InputError(f"{path} draws {drawn}-D designs, but this problem's are {dimensions}-D")
        return ModelFile(name, path, digest(read_file(path, "model")))

    def _recipe(self, tables: Tables, kind: Kind, problem: Problem) -> ModelRecipe:
        with within("dataset"):
            recipe = recipe_for(problem, tables.get("dataset", {}))
        table = {**recipe.training_defaults, **tables.get("training", {})}
        return self._once(
            "training",
            (kind.key, recipe, table),
            lambda: ModelRecipe(Dataset(kind.key, recipe), TrainingSettings(**table)),
        )
