"""Sources of training designs, in batches that workers make."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from notes_hpc.problems.dataset import DatasetRecipe, Samples
from notes_hpc.settings import digest


class Series(ABC):
    """Designs in batches. Each batch is one task for a worker, and is stored as soon as it is made."""

    key: str
    batches: int

    @abstractmethod
    def task(self, batch: int) -> Callable[[], Samples]:
        """Return the call that makes one batch on a worker."""

    @abstractmethod
    def batch_seconds(self) -> float:
        """Forecast one batch's CPU time."""

    @abstractmethod
    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Forecast the largest (count, *grid) of one batch's designs."""

    def chosen(self, batches: list[Samples]) -> list[Samples]:
        """Return the designs of each batch that are to be trained on."""
        return batches

    def batch_key(self, batch: int) -> str:
        """Return the name under which a store keeps one batch."""
        return f"{self.key}/{batch}"


class Generated(Series):
    """The designs that a recipe makes."""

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
