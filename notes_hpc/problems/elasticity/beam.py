"""The half MBB beam of Hoyer, Sohl-Dickstein and Greydanus (2019)."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from notes_hpc.problems.dataset import DatasetRecipe
from notes_hpc.problems.elasticity.problem import Elasticity
from notes_hpc.problems.elasticity.structure import Structure


class MBBBeam(Elasticity):
    """Symmetry along the left edge, a roller at the bottom right, and a unit load down at the top left."""

    shipped_decoder = "mbb"

    def build_structure(self) -> Structure:
        fixed = np.zeros((self.height + 1, self.width + 1, 2), dtype=bool)
        fixed[:, 0, 0] = fixed[-1, -1, 1] = True
        loads = np.zeros((1, *fixed.shape))
        loads[0, 0, 0, 1] = -1
        nowhere = np.zeros(self.shape, dtype=bool)
        return Structure(self.width, self.height, fixed, loads, np.ones(1), nowhere, nowhere)

    def dataset_recipe(self, table: Mapping[str, Any]) -> DatasetRecipe:
        from notes_hpc.problems.elasticity.coverage import recipe_for_beam

        return recipe_for_beam(self, table)

    def why_not_covered(self, recipe: Mapping[str, Any]) -> str:
        from notes_hpc.problems.elasticity.coverage import why_not_covered

        return why_not_covered(self, None, recipe)

    def named_recipes(self) -> Mapping[str, Callable[..., DatasetRecipe]]:
        from notes_hpc.problems.elasticity.paper_dataset import RECIPES

        return RECIPES
