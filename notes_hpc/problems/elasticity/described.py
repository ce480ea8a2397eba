"""A structure whose supports, loads and forced regions are settings: `kind = "elasticity"`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from pydantic import model_validator

from notes_hpc.arrays import Floats
from notes_hpc.problems.dataset import DatasetRecipe
from notes_hpc.problems.elasticity import markings
from notes_hpc.problems.elasticity.layout import Layout
from notes_hpc.problems.elasticity.layout_checks import first_fault
from notes_hpc.problems.elasticity.problem import Elasticity
from notes_hpc.problems.elasticity.shapes import Grid
from notes_hpc.problems.elasticity.structure import Structure

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ElasticStructure(Layout, Elasticity):
    """Minimises the weighted sum of the load cases' compliances."""

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        if fault := first_fault(self.layout, self.width, self.height):
            raise ValueError(fault)
        return self

    @property
    def layout(self) -> Layout:
        """The settings that hold at any resolution."""
        return Layout(**{name: getattr(self, name) for name in Layout.model_fields})

    @property
    def case_count(self) -> int:
        return len(self.load_cases)

    def build_structure(self) -> Structure:
        return self.on_grid(Grid(self.size, self.width, self.height))

    def draw(self, axes: "Axes", design: Floats) -> None:
        super().draw(axes, design)
        markings.draw(axes, self.structure)

    def dataset_recipe(self, table: Mapping[str, Any]) -> DatasetRecipe:
        from notes_hpc.problems.elasticity.coverage import recipe_for_structure

        return recipe_for_structure(self, table)

    def why_not_covered(self, recipe: Mapping[str, Any]) -> str:
        from notes_hpc.problems.elasticity.coverage import why_not_covered

        return why_not_covered(self, self.layout, recipe)
