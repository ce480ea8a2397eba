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
from notes_hpc.settings import Settings

_CONDITION_PREFIX = "condition_"
_MAX_BATCHES = 100_000
_MAX_BATCH_CELLS, _MAX_DATASET_CELLS = 4 * 10**9, 10**11
MAX_COUNT = 10_000

type Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]  # of designs, starts or conditions in a batch


@dataclass(frozen=True)
class Samples:
    designs: Singles  # (count, *shape) in [0, 1]: what a decoder learns to draw
    objectives: Floats
    families: Integers  # near copies share a number, and stay on one side of the validation split
    conditions: dict[str, Floats]  # the settings at which each design was optimised; NaN where unknown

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

    def select(self, rows: slice | Booleans | list[int]) -> Self:
        return self.from_arrays({name: values[rows] for name, values in self.arrays().items()})

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """On the first one's grid, with the conditions that any has, and with families numbered apart."""
        shape = batches[0].designs.shape[1:]
        parts = [batch.arrays() | {"designs": resampled(batch.designs, shape)} for batch in batches]
        joined = {
            name: np.concatenate([part.get(name, np.full(len(part["designs"]), np.nan)) for part in parts])
            for name in {name for part in parts for name in part}
        }
        sizes = [len(batch.designs) for batch in batches]
        families = np.stack([np.repeat(np.arange(len(batches)), sizes), joined["families"]], axis=1)
        return cls.from_arrays(joined | {"families": np.unique(families, axis=0, return_inverse=True)[1]})

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """The distinct designs of all batches, in order."""
        joined = cls.concatenate(batches)
        first_rows: dict[bytes, int] = {}
        for row, design in enumerate(joined.designs):
            first_rows.setdefault(design.tobytes(), row)
        return joined.select(list(first_rows.values()))


def resampled(designs: Singles, shape: tuple[int, ...]) -> Singles:
    """(count, ...) designs, interpolated linearly to (count, *shape)."""
    if designs.shape[1:] == shape:
        return designs
    from scipy.ndimage import zoom

    factors = np.divide(shape, designs.shape[1:])
    zoomed = [zoom(one, factors, order=1, mode="nearest", grid_mode=True) for one in designs]
    return np.array(zoomed, np.float32).reshape(-1, *shape).clip(0, 1)


class DatasetRecipe(Settings, ABC):
    """A job's [dataset] table. It holds all that the designs depend on, so a whole sweep shares one set."""

    revision: ClassVar[int] = 1  # raise it when the designs change
    periodic: ClassVar[bool] = False  # whether a design wraps around along its axes
    training_defaults: ClassVar[Mapping[str, Any]] = {}  # what suits these designs, under [training]
    is_placeholder: ClassVar[bool] = False  # nothing optimised these designs, so any others replace them

    seed: NonNegativeInt = 0
    batches: PositiveInt

    @field_validator("batches")
    @classmethod
    def _check_batches(cls, batches: int) -> int:
        """Not a bound on the field, which each recipe declares again with its own default."""
        if batches > _MAX_BATCHES:
            raise ValueError(f"each is a file, and the limit is {_MAX_BATCHES:,}, not {batches:,}")
        return batches

    @abstractmethod
    def generate(self, batch: int) -> Samples:
        """One batch, from the settings and its number alone: the unit of parallel work and of resuming."""

    @abstractmethod
    def batch_seconds(self) -> float:
        """A rough forecast of one batch's CPU time."""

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
        """One representative of each design's symmetry class."""
        return designs

    def variants(self, designs: Singles) -> list[Singles]:
        """Further arrays like `designs` to train on, row for row in the same families."""
        return []
