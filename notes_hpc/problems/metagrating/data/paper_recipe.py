"""The NOTES paper's kind of training gratings: like MetaNet's, adjoint optima above a fixed efficiency."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from notes_hpc.arrays import Singles
from notes_hpc.errors import InputError
from notes_hpc.problems.dataset import Count, DatasetRecipe, Samples
from notes_hpc.problems.metagrating.geometry import aligned
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.optimisers import Options
from notes_hpc.problems.recipes.paper import PAPER_SCHEDULE

_MAX_STARTS_PER_DESIGN = 50  # so that a cut which nothing passes still ends
_SOLVES_PER_DESIGN = 1000  # roughly, with the starts that miss the cut


class PaperGratingRecipe(DatasetRecipe):
    """Keeps the adjoint optima that pass `min_efficiency`, each at a random wavelength and angle."""

    periodic: ClassVar[bool] = True
    revision: ClassVar[int] = 2
    training_defaults: ClassVar[Mapping[str, Any]] = {
        **PAPER_SCHEDULE,
        "latent_size": 25,
        "pca_of": "fourier-magnitudes",
        "validation_fraction": 0.4,
        "branch_widths": (60, 60),
        "trunk_widths": (60, 60),
        "basis_size": 60,
        "cells_per_step": 256,
    }

    recipe: Literal["paper"] = "paper"
    batches: PositiveInt = 64
    designs_per_batch: Count = 96
    min_efficiency: float = Field(default=0.9, ge=0, lt=1)
    wavelength_nm: tuple[float, float] = (800, 1200)
    angle_deg: tuple[float, float] = (35, 75)
    index: float = 3.70812038  # the authors use it at every wavelength
    cells: int = 256
    search_orders: int = Field(default=15, ge=1, le=500)
    orders: int = 40  # of the cut, and of the stored efficiencies

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name in "wavelength_nm", "angle_deg":
            low, high = getattr(self, name)
            if low > high:
                raise InputError(f"{name} is a range, [low, high], not [{low:g}, {high:g}]")
        for corner in zip(self.wavelength_nm, self.angle_deg, strict=True):
            self._problem(*corner, self.orders)
        return self

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.designs_per_batch, self.cells

    def batch_seconds(self) -> float:
        coarse = self._problem(self.wavelength_nm[0], self.angle_deg[0], self.search_orders)
        return self.designs_per_batch * _SOLVES_PER_DESIGN * coarse.cost().seconds

    def align(self, designs: Singles) -> Singles:
        return np.array([aligned(design) for design in designs])

    def generate(self, batch: int) -> Samples:
        from notes_hpc.problems.metagrating.search.spaces import space_of
        from notes_hpc.problems.metagrating.search.topopt import descend_cells
        from notes_hpc.problems.recipes.uncounted import UncountedSolves

        random = np.random.default_rng([self.seed, batch])
        designs, facts = [], []
        for _ in range(_MAX_STARTS_PER_DESIGN * self.designs_per_batch):
            condition = random.uniform(*self.wavelength_nm), random.uniform(*self.angle_deg)
            solves = UncountedSolves(coarse := self._problem(*condition, self.search_orders), space_of)
            descend_cells(coarse, solves, Options(uniform_start=False, population=1), random)
            efficiency = self._problem(*condition, self.orders).evaluate([solves.design])[0]
            if efficiency > self.min_efficiency:
                designs.append(aligned(solves.design))
                facts.append((efficiency, *condition))
            if len(designs) == self.designs_per_batch:
                break
        efficiencies, wavelengths_nm, angles_deg = np.reshape(facts, (-1, 3)).T
        return Samples(
            np.array(designs, np.float32).reshape(-1, self.cells),
            efficiencies,
            np.arange(len(designs)),
            {"wavelength_nm": wavelengths_nm, "angle_deg": angles_deg},
        )

    def _problem(self, wavelength_nm: float, angle_deg: float, orders: int) -> GratingPhysics:
        return GratingPhysics(
            wavelength_nm=wavelength_nm,
            angle_deg=angle_deg,
            material=self.index,
            cells=self.cells,
            orders=orders,
        )
