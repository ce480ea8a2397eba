"""Uniformly random training designs: the ablation that shows what good designs are worth."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from notes_hpc.arrays import Singles
from notes_hpc.errors import InputError
from notes_hpc.problems.base import Problem
from notes_hpc.problems.dataset import Count, DatasetRecipe, Samples
from notes_hpc.problems.recipes.generic import usual_recipe

_SECONDS_PER_CELL = 2e-8


class RandomRecipe(DatasetRecipe):
    """Designs whose cells are solid or empty at random, with nothing solved.

    Alignment and training follow the problem's usual recipe, so that only the data differ.
    """

    recipe: Literal["random"] = "random"
    batches: PositiveInt = 8
    designs_per_batch: Count = 256
    shape: tuple[PositiveInt, ...]
    fill: float = Field(default=0.5, gt=0, lt=1)  # each cell's chance of being solid

    _own: DatasetRecipe

    @classmethod
    def of(cls, problem: Problem, /, **table: Any) -> Self:
        """Build the recipe from a [dataset] table, on the problem's grid by default."""
        recipe = cls(**{"shape": problem.shape, **table})
        if len(recipe.shape) != len(problem.shape):
            raise InputError(
                f"shape = {list(recipe.shape)}, but this problem's designs are {len(problem.shape)}-D"
            )
        recipe._own = usual_recipe(problem, {})
        return recipe

    @property
    def periodic(self) -> bool:  # type: ignore[override]
        """Whether the problem's designs wrap around."""
        return self._own.periodic

    @property
    def training_defaults(self) -> Mapping[str, Any]:  # type: ignore[override]
        """The [training] settings of the problem's usual recipe."""
        return self._own.training_defaults

    def align(self, designs: Singles) -> Singles:
        return self._own.align(designs)

    def generate(self, batch: int) -> Samples:
        count = self.designs_per_batch
        draws = np.random.default_rng([self.seed, batch]).random((count, *self.shape))
        return Samples((draws < self.fill).astype(np.float32), np.full(count, np.nan), np.arange(count), {})

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (self.designs_per_batch, *self.shape)

    def batch_seconds(self) -> float:
        return _SECONDS_PER_CELL * self.designs_per_batch * float(np.prod(self.shape))
