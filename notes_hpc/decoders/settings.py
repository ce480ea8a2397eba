"""A job's [training] table."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from notes_hpc.settings import Settings

type Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=8192)], ...], Field(max_length=16)]

_STEP_OVERHEAD_SECONDS = 5e-4
_SECONDS_PER_PRODUCT = 7e-11  # one multiply-add, forward and backward
_SECONDS_PER_TARGET = 1e-8


class TrainingSettings(Settings):
    """The decoder's architecture, and how it is trained."""

    revision: ClassVar[int] = 1  # raise it when the same settings give other weights
    neutral_values: ClassVar[Mapping[str, object]] = {"pca_of": "cells"}

    seed: NonNegativeInt = 0
    latent_size: int = Field(default=25, ge=1, le=8192)
    pca_of: Literal["cells", "fourier-magnitudes"] = "cells"
    validation_fraction: float = Field(default=0.1, ge=0, lt=1)  # of the families

    # Hidden layers. Each network then has one more layer, of `basis_size` outputs.
    branch_widths: Widths = (128, 128)
    trunk_widths: Widths = (128, 128)
    basis_size: int = Field(default=128, ge=1, le=8192)
    fourier_features: int = Field(default=64, ge=0, le=4096)  # sine and cosine pairs; 0 gives a plain trunk
    fourier_scale: PositiveFloat = 12.0  # spread of random frequencies, in cycles along the longest axis

    steps: int = Field(default=10_000, ge=1, le=10**8)
    designs_per_step: int = Field(default=128, ge=1, le=2**16)
    cells_per_step: int = Field(default=1024, ge=1, le=2**22)
    learning_rate: PositiveFloat = 3e-3
    schedule: Literal["one-cycle", "constant"] = "one-cycle"
    latent_noise: NonNegativeFloat = 0.0  # standard deviation added to the whitened latents

    # beta rises geometrically over equal stages, and the finished decoder keeps the last value.
    beta_start: PositiveFloat = 1.0
    beta_end: PositiveFloat = 4.0
    beta_stages: int = Field(default=10, ge=1, le=10_000)
    binarisation: NonNegativeFloat = 0.5  # alpha, the weight of mean(v (1 - v))

    device: Literal["auto", "cpu", "cuda"] = "auto"

    def labels(self, table: str) -> dict[str, Any]:
        """Leave out a newer key at its neutral value, so that a run joins its older seeds."""
        unused = {f"{table}.{key}" for key in self.neutral_values.keys() - self.identity().keys()}
        return {key: value for key, value in super().labels(table).items() if key not in unused}

    def forecast_seconds(self) -> float:
        """Forecast the CPU time of training, for a grid of at least `cells_per_step` cells."""

        def products(inputs: int, widths: Widths) -> int:
            return sum(a * b for a, b in pairwise((inputs, *widths, self.basis_size)))

        targets = self.designs_per_step * self.cells_per_step
        total = (
            self.designs_per_step * products(self.latent_size, self.branch_widths)
            + self.cells_per_step * products(2 * self.fourier_features, self.trunk_widths)
            + targets * self.basis_size
        )
        return self.steps * (
            _STEP_OVERHEAD_SECONDS + total * _SECONDS_PER_PRODUCT + targets * _SECONDS_PER_TARGET
        )
