"""Training designs, and the interface of the generators that make them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from notes_hpc.arrays import Floats, Integers, NamedArrays, Singles
from notes_hpc.settings import Settings

_CONDITION_PREFIX = "condition_"


@dataclass(frozen=True)
class Samples:
    designs: Singles  # (count, *shape) in [0, 1]: what a decoder learns to draw
    objectives: Floats
    families: Integers  # near copies share a number, and stay on one side of the validation split
    conditions: dict[str, Floats]  # the settings at which each design was optimised

    def arrays(self) -> NamedArrays:
        conditions = {_CONDITION_PREFIX + name: values for name, values in self.conditions.items()}
        return {
            "designs": self.designs,
            "objectives": self.objectives,
            "families": self.families,
            **conditions,
        }

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> Self:
        conditions = {
            name.removeprefix(_CONDITION_PREFIX): values
            for name, values in sorted(arrays.items())
            if name.startswith(_CONDITION_PREFIX)
        }
        return cls(arrays["designs"], arrays["objectives"], arrays["families"], conditions)

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """The distinct designs of all batches, in order, with families numbered apart."""
        parts = [batch.arrays() for batch in batches]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        sizes = [len(batch.designs) for batch in batches]
        families = np.stack([np.repeat(np.arange(len(batches)), sizes), joined["families"]], axis=1)
        joined["families"] = np.unique(families, axis=0, return_inverse=True)[1]
        first_rows: dict[bytes, int] = {}
        for row, design in enumerate(joined["designs"]):
            first_rows.setdefault(design.tobytes(), row)
        return cls.from_arrays({name: values[list(first_rows.values())] for name, values in joined.items()})


class DatasetRecipe(Settings, ABC):
    """A job's [dataset] table. It holds all that the designs depend on, so a whole sweep shares one set."""

    revision: ClassVar[int] = 1  # raise it when the designs change
    periodic: ClassVar[bool] = False  # whether a design wraps around along its axes
    training_defaults: ClassVar[Mapping[str, Any]] = {}  # what suits these designs, under [training]

    seed: NonNegativeInt = 0
    batches: PositiveInt

    @abstractmethod
    def generate(self, batch: int) -> Samples:
        """One batch, from the settings and its number alone: the unit of parallel work and of resuming."""

    @abstractmethod
    def batch_seconds(self) -> float:
        """A rough forecast of one batch's CPU time."""

    def align(self, designs: Singles) -> Singles:
        """One representative of each design's symmetry class."""
        return designs

    def variants(self, designs: Singles) -> list[Singles]:
        """Further arrays like `designs` to train on, row for row in the same families."""
        return []
