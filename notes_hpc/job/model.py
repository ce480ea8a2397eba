"""Where a run's decoder comes from: a file, or a recipe that the driver trains."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from notes_hpc.decoders.settings import TrainingSettings
from notes_hpc.problems.dataset import DatasetRecipe
from notes_hpc.settings import digest


@dataclass(frozen=True)
class ModelFile:
    name: str
    path: Path
    key: str  # the digest of its bytes

    @cached_property
    def labels(self) -> dict[str, Any]:
        return {"decoder.model": self.name, "decoder.digest": self.key}


@dataclass(frozen=True)
class Dataset:
    generator: str  # the kind of problem, with the digest of its source if it is the user's
    recipe: DatasetRecipe

    @cached_property
    def series(self) -> str:
        """Datasets that differ only in their number of batches share those that they have in common."""
        identity = self.recipe.identity() | {"batches": None}
        return digest({"generator": self.generator, "revision": self.recipe.revision, "recipe": identity})

    @property
    def key(self) -> str:
        return f"{self.series}-{self.recipe.batches}"

    def batch_key(self, batch: int) -> str:
        return f"{self.series}/{batch}"


@dataclass(frozen=True)
class ModelRecipe:
    dataset: Dataset
    training: TrainingSettings

    @cached_property
    def key(self) -> str:
        identity = self.training.identity()
        return digest({"dataset": self.dataset.key, "revision": self.training.revision, "training": identity})

    @cached_property
    def labels(self) -> dict[str, Any]:
        stages = self.dataset.recipe.labels("dataset") | self.training.labels("training")
        return stages | {"decoder.digest": self.key}


type Model = ModelFile | ModelRecipe
