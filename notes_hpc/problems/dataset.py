"""Training designs, and the interface of the generators that make them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from notes_hpc.arrays import Booleans, Floats, Integers, NamedArrays, Singles
from notes_hpc.errors import InputError
from notes_hpc.numerics.resampling import resampled
from notes_hpc.settings import Settings

_CONDITION_PREFIX = "condition_"
_MAX_BATCHES = 100_000
_MAX_BATCH_CELLS, _MAX_DATASET_CELLS = 4 * 10**9, 10**11
MAX_COUNT = 10_000

type Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]  # of designs, starts or conditions in a batch


@dataclass(frozen=True)
class Samples:
    """Training designs, each with its objective, family and conditions."""

    designs: Singles  # (count, *shape) in [0, 1]: what a decoder learns to draw
    objectives: Floats  # NaN for a design that was not solved, or that breaks a constraint
    families: Integers  # near copies share a number, and stay on one side of the validation split
    conditions: dict[str, Floats]  # the settings at which each design was optimised; NaN where unknown

    def arrays(self) -> NamedArrays:
        """Return the samples as named arrays, for a store."""
        conditions = {_CONDITION_PREFIX + name: values for name, values in self.conditions.items()}
        return {
            "designs": self.designs,
            "objectives": self.objectives,
            "families": self.families,
            **conditions,
        }

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> Self:
        """Rebuild samples from what `arrays` gave."""
        conditions = {
            name.removeprefix(_CONDITION_PREFIX): values
            for name, values in sorted(arrays.items())
            if name.startswith(_CONDITION_PREFIX)
        }
        return cls(arrays["designs"], arrays["objectives"], arrays["families"], conditions)

    def select(self, rows: slice | Booleans | list[int]) -> Self:
        """Return the samples in these rows."""
        return self.from_arrays({name: values[rows] for name, values in self.arrays().items()})

    @classmethod
    def concatenate(cls, batches: Sequence[Self], *, periodic: bool = False) -> Self:
        """Put batches end to end, on the first one's grid and with their families numbered apart.

        A condition that only some batches have is NaN in the others.
        """
        shape = batches[0].designs.shape[1:]
        parts = [
            batch.arrays() | {"designs": resampled(batch.designs, shape, periodic=periodic)}
            for batch in batches
        ]
        joined = {
            name: np.concatenate([part.get(name, np.full(len(part["designs"]), np.nan)) for part in parts])
            for name in {name for part in parts for name in part}
        }
        sizes = [len(batch.designs) for batch in batches]
        families = np.stack([np.repeat(np.arange(len(batches)), sizes), joined["families"]], axis=1)
        return cls.from_arrays(joined | {"families": np.unique(families, axis=0, return_inverse=True)[1]})

    @classmethod
    def join(cls, batches: Sequence[Self], *, periodic: bool = False) -> Self:
        """Concatenate batches, and drop each design that repeats an earlier one."""
        joined = cls.concatenate(batches, periodic=periodic)
        first_rows: dict[bytes, int] = {}
        for row, design in enumerate(joined.designs):
            first_rows.setdefault(design.tobytes(), row)
        return joined.select(list(first_rows.values()))


class DatasetRecipe(Settings, ABC):
    """A generator of training designs, whose settings are a job's [dataset] table.

    It holds all that the designs depend on, so that a whole sweep can share one dataset.
    """

    revision: ClassVar[int] = 1  # raise it when the designs change
    periodic: ClassVar[bool] = False  # whether a design wraps around along its axes
    training_defaults: ClassVar[Mapping[str, Any]] = {}  # what suits these designs, under [training]
    is_placeholder: ClassVar[bool] = False  # nothing optimised these designs, so any others replace them

    seed: NonNegativeInt = 0
    batches: PositiveInt

    @field_validator("batches")
    @classmethod
    def _check_batches(cls, batches: int) -> int:
        """Check the limit here, since each recipe declares the field again with its own default."""
        if batches > _MAX_BATCHES:
            raise ValueError(f"each is a file, and the limit is {_MAX_BATCHES:,}, not {batches:,}")
        return batches

    @abstractmethod
    def generate(self, batch: int) -> Samples:
        """Make one batch from the settings and its number alone, so that any worker can make any batch."""

    @abstractmethod
    def batch_seconds(self) -> float:
        """Forecast one batch's CPU time, roughly."""

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Forecast the largest (count, *grid) of one batch's designs, given the shape of the job's own."""
        return (256, *design_shape)

    def check_size(self, design_shape: tuple[int, ...]) -> None:
        """Refuse settings that are each within their limits, but together make too many cells to hold."""
        cells = math.prod(self.batch_shape(design_shape))
        for what, total, limit in (
            ("a batch", cells, _MAX_BATCH_CELLS),
            ("the dataset", cells * self.batches, _MAX_DATASET_CELLS),
        ):
            if total > limit:
                raise InputError(f"the designs of {what} would have {total:,} cells; the limit is {limit:,}")

    def align(self, designs: Singles) -> Singles:
        """Shift or flip (count, *grid) designs, so that equivalent ones become equal."""
        return designs

    def variants(self, designs: Singles) -> list[Singles]:
        """Return further arrays like `designs` to train on, whose rows belong to the same families."""
        return []
