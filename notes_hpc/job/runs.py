"""What a job is planned into: runs, and the decoders and datasets that they need.

These refer to one another, since a dataset may hold the results of runs that used an earlier decoder.
"""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field, PositiveFloat

from notes_hpc.decoders.settings import TrainingSettings
from notes_hpc.job.series import Generated, Series
from notes_hpc.problems.base import Cost, Problem
from notes_hpc.problems.dataset import DatasetRecipe
from notes_hpc.problems.kinds import Kind
from notes_hpc.search.methods import METHODS, SearchSettings
from notes_hpc.settings import Settings, digest


@dataclass(frozen=True)
class ModelFile:
    """A decoder that already exists as a file."""

    name: str
    path: Path
    key: str  # the digest of its bytes

    @cached_property
    def labels(self) -> dict[str, Any]:
        """Its settings under dotted names, as a run records them."""
        return {"decoder.model": self.name, "decoder.digest": self.key}


@dataclass(frozen=True, eq=False)
class Round:
    """Searches with one decoder, whose results join its data to train the next."""

    number: int  # from 1
    model: "ModelRecipe"
    searches: list["Run"]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The plan of a set of training designs, which come from its series or from a round of searches."""

    key: str
    recipe: DatasetRecipe  # it aligns and varies all the designs, whether or not it made any
    series: tuple[Series, ...] = ()
    round: Round | None = None
    extras: dict[str, Any] = field(default_factory=dict)  # the keys of [dataset] that are not the recipe's

    @property
    def depth(self) -> int:
        """The number of decoders that must be trained, one after another, before it can be made."""
        return self.round.number if self.round else 0

    @property
    def first(self) -> "Dataset":
        """This dataset as it was before any round."""
        return self.round.model.dataset.first if self.round else self

    @property
    def _generates(self) -> bool:
        return any(isinstance(series, Generated) for series in self.series)

    @property
    def is_placeholder(self) -> bool:
        """Whether its designs only serve a first decoder, and are then dropped."""
        return self.recipe.is_placeholder and self._generates

    @property
    def identity(self) -> dict[str, Any]:
        """The [dataset] table that its decoder records, without a recipe that made no designs."""
        return (self.recipe.identity() if self.first._generates else {}) | self.extras

    @property
    def labels(self) -> dict[str, Any]:
        """Its settings under dotted names, as a run records them."""
        return self.recipe.labels("dataset") | {f"dataset.{key}": value for key, value in self.extras.items()}


@dataclass(frozen=True, eq=False)
class ModelRecipe:
    """A decoder that the job trains, unless the store already has it."""

    dataset: Dataset
    training: TrainingSettings
    reason: str = ""  # why it is made, if the job did not ask for it
    may_shrink: bool = False  # the job left latent_size to its default, so fewer will do for few designs

    @cached_property
    def key(self) -> str:
        """A digest of all that the weights depend on."""
        identity = self.training.identity()
        return digest({"dataset": self.dataset.key, "revision": self.training.revision, "training": identity})

    @cached_property
    def labels(self) -> dict[str, Any]:
        """Its settings under dotted names, as a run records them."""
        return self.dataset.labels | self.training.labels("training") | {"decoder.digest": self.key}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the key and labels, since a worker needs none of the designs behind a model."""
        return _Trained, (self.key, self.labels)


class _Trained(NamedTuple):
    key: str
    labels: dict[str, Any]


type Model = ModelFile | ModelRecipe


class RuntimeSettings(Settings):
    """A job's [runtime] table. Nothing in it can change a result."""

    checkpoint_seconds: float = Field(60.0, ge=0)
    solve_timeout_seconds: PositiveFloat | None = None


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
        """A digest of all that results depend on, but for the seed and a budget that can be extended."""
        return digest(
            {
                "problem": [self.kind.key, self.problem.revision, self.problem.identity()],
                "search": _search_identity(self.search),
                "decoder": self.model.key if self.model else None,
            }
        )

    @cached_property
    def cost(self) -> Cost:
        """The forecast for its mean solve."""
        only_refines = self.search.method == "notes-plus" and self.search.gradients and not self.model
        return self.problem.refining_cost(self.search.solves) if only_refines else self.problem.cost()

    @cached_property
    def cost_class(self) -> str:
        """A name shared by the cases whose solves take about as long, so that one timing serves all."""
        return f"{self.kind.name} {'x'.join(map(str, self.problem.shape))} {self.cost.seconds:.2g}"

    def run(self, seed: int) -> "Run":
        """Return this case's run for a seed."""
        return Run(f"{digest(f'{self.key} {seed}'.encode())}-{self.search.solves}", self, seed)

    def labels(self) -> dict[str, Any]:
        """Return every setting under its dotted name, as the table shows it."""
        origin = {
            "problem.kind": self.kind.name,
            "problem.revision": self.problem.revision,
            "search.revision": METHODS[self.search.method].revision,
        }
        if self.kind.source_digest:
            origin["problem.source_digest"] = self.kind.source_digest
        settings = origin | self.problem.labels("problem") | self.search.labels("search")
        return settings | (self.model.labels if self.model else {})


@lru_cache(maxsize=1024)
def _search_identity(search: SearchSettings) -> list[Any]:
    method = METHODS[search.method]
    return [method.revision, search.identity() | ({"solves": None} if method.extendable else {})]


class Run(NamedTuple):
    """One search: a case with a seed."""

    id: str  # a digest, then the budget: runs with one digest take the same steps
    case: Case
    seed: int
