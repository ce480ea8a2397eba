"""A structure whose supports, loads and forced regions are settings: `kind = "elasticity"`."""

from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from notes_hpc.arrays import Floats
from notes_hpc.problems.base import Metrics
from notes_hpc.problems.elasticity.drawing import draw_markings
from notes_hpc.problems.elasticity.layout.checks import first_fault
from notes_hpc.problems.elasticity.layout.description import Layout
from notes_hpc.problems.elasticity.layout.shapes import Grid
from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.elasticity.structure import Structure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ATTACHING_DENSITY = 0.3  # a member one element thick peaks near 0.5 under the default filter


class CustomStructure(Layout, Elasticity):
    """A structure built from a layout, whose objective is the weighted sum of its load cases' compliances."""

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

    def assess(self, design: Floats, objective: float) -> Metrics:
        """Add the column `attached`, since a forced solid that carries no load may be left floating."""
        from scipy.ndimage import label

        metrics, solid = super().assess(design, objective), self.structure.passive_solid
        if solid.any():
            pieces = label(design > _ATTACHING_DENSITY)[0]
            held = self.structure.fixed.any(axis=2)
            on_support = held[1:, 1:] | held[1:, :-1] | held[:-1, 1:] | held[:-1, :-1]
            metrics["attached"] = set(pieces[solid].tolist()) <= set(pieces[on_support].tolist())
        return metrics

    def draw(self, axes: "Axes", design: Floats) -> None:
        """Draw the design under its supports, loads and forced regions."""
        super().draw(axes, design)
        draw_markings(axes, self.structure)
