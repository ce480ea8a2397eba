"""Where a run's decoder comes from: a file, or a recipe that the driver trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from notes_hpc.decoders.settings import TrainingSettings
from notes_hpc.problems.dataset import DatasetRecipe, Samples
from notes_hpc.settings import digest

if TYPE_CHECKING:
    from notes_hpc.job.plan import Run


@dataclass(frozen=True)
class ModelFile:
    name: str
    path: Path
    key: str  # the digest of its bytes

    @cached_property
    def labels(self) -> dict[str, Any]:
        return {"decoder.model": self.name, "decoder.digest": self.key}


class Series(ABC):
    """Designs in batches. Each batch is one task for a worker, and is stored as soon as it is made."""

    key: str
    batches: int

    @abstractmethod
    def task(self, batch: int) -> Callable[[], Samples]: ...

    @abstractmethod
    def batch_seconds(self) -> float: ...

    @abstractmethod
    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Forecast the largest (count, *grid) of one batch's designs."""

    def chosen(self, batches: list[Samples]) -> list[Samples]:
        """What of them to train on."""
        return batches

    def batch_key(self, batch: int) -> str:
        return f"{self.key}/{batch}"


class Generated(Series):
    def __init__(self, kind_key: str, recipe: DatasetRecipe) -> None:
        self._recipe, self.batches = recipe, recipe.batches
        # Datasets that differ only in their number of batches share those that they have in common.
        identity = recipe.identity() | {"batches": None}
        self.key = digest({"generator": kind_key, "revision": recipe.revision, "recipe": identity})

    def task(self, batch: int) -> Callable[[], Samples]:
        return partial(self._recipe.generate, batch)

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self._recipe.batch_shape(design_shape)

    def batch_seconds(self) -> float:
        return self._recipe.batch_seconds()


@dataclass(frozen=True, eq=False)
class Round:
    """Searches with one decoder, whose results join its data to train the next."""

    number: int  # from 1
    model: "ModelRecipe"
    searches: list["Run"]


@dataclass(frozen=True, eq=False)
class Dataset:
    key: str
    recipe: DatasetRecipe  # it aligns and varies all the designs, whether or not it made any
    series: tuple[Series, ...] = ()
    round: Round | None = None
    extras: dict[str, Any] = field(default_factory=dict)  # the keys of [dataset] that are not the recipe's

    @property
    def depth(self) -> int:
        """The decoders that must be trained, one after another, before it can be made."""
        return self.round.number if self.round else 0

    @property
    def first(self) -> "Dataset":
        """As it was before any round."""
        return self.round.model.dataset.first if self.round else self

    @property
    def _generates(self) -> bool:
        return any(isinstance(series, Generated) for series in self.series)

    @property
    def is_placeholder(self) -> bool:
        return self.recipe.is_placeholder and self._generates

    @property
    def identity(self) -> dict[str, Any]:
        """What its decoder records, so without the ranges of a recipe that made nothing."""
        return (self.recipe.identity() if self.first._generates else {}) | self.extras

    @property
    def labels(self) -> dict[str, Any]:
        return self.recipe.labels("dataset") | {f"dataset.{key}": value for key, value in self.extras.items()}


@dataclass(frozen=True, eq=False)
class ModelRecipe:
    dataset: Dataset
    training: TrainingSettings
    reason: str = ""  # why it is made, if the job did not ask for it
    may_shrink: bool = False  # the job left latent_size to its default, so fewer will do for few designs

    @cached_property
    def key(self) -> str:
        identity = self.training.identity()
        return digest({"dataset": self.dataset.key, "revision": self.training.revision, "training": identity})

    @cached_property
    def labels(self) -> dict[str, Any]:
        return self.dataset.labels | self.training.labels("training") | {"decoder.digest": self.key}

    def __reduce__(self) -> tuple[Any, ...]:
        """Every run is sent to a worker with its model, but needs none of the designs behind it."""
        return _Trained, (self.key, self.labels)


class _Trained(NamedTuple):
    key: str
    labels: dict[str, Any]


type Model = ModelFile | ModelRecipe
