"""Supports, load cases and forced regions as a job file gives them, for any resolution."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from notes_hpc.arrays import Booleans, Floats
from notes_hpc.problems.elasticity.layout.shapes import Grid, Point, Positive, Shape
from notes_hpc.problems.elasticity.structure import Structure
from notes_hpc.settings import Settings

MAX_LOAD_CASES = 100
MAX_SHAPES = 1000  # in one list


class Support(Shape):
    """A shape whose nodes are fixed along the axes in `fix`."""

    fix: Literal["x", "y", "xy"] = "xy"


class Load(Shape):
    """A force spread over a shape."""

    force: Point  # the total, spread evenly over the shape

    @model_validator(mode="after")
    def _check_force(self) -> Self:
        if max(map(abs, self.force)) < 1e-15:
            raise ValueError(f"force = {list(self.force)} is no load")
        return self


class LoadCase(Settings):
    """Loads that act together, and the weight of their compliance in the objective."""

    loads: Annotated[tuple[Load, ...], Field(max_length=MAX_SHAPES)]
    weight: Positive = 1.0

    def forces(self, grid: Grid) -> Floats:
        """Give the (height + 1, width + 1, 2) nodal forces on a grid."""
        forces = np.zeros((grid.height + 1, grid.width + 1, 2))
        for load in self.loads:
            window, shares = load.nodes(grid)
            forces[window] += (shares / shares.sum())[..., None] * load.force
        return forces


class Region(Shape):
    """A shape that is forced to be solid or void."""

    fill: Literal["solid", "void"]


class Layout(Settings):
    """A domain with its supports, load cases and forced regions, at no particular resolution."""

    size: tuple[Positive, Positive]  # in any unit of length
    supports: Annotated[tuple[Support, ...], Field(max_length=MAX_SHAPES)]
    load_cases: Annotated[tuple[LoadCase, ...], Field(max_length=MAX_LOAD_CASES)]
    regions: Annotated[tuple[Region, ...], Field(max_length=MAX_SHAPES)] = ()  # later ones lie on top

    def fixed(self, grid: Grid) -> Booleans:
        """Mark the (height + 1, width + 1, 2) components that supports fix on a grid."""
        fixed = np.zeros((grid.height + 1, grid.width + 1, 2), dtype=bool)
        for support in self.supports:
            window, shares = support.nodes(grid)
            fixed[window] |= (shares > 0)[..., None] & np.array([axis in support.fix for axis in "xy"])
        return fixed

    def region_numbers(self, grid: Grid) -> np.typing.NDArray[np.int16]:
        """Give the number of the region that decides each element, or -1 where none does."""
        numbers = np.full((grid.height, grid.width), -1, dtype=np.int16)
        for number, region in enumerate(self.regions):
            window, covered = region.elements(grid)
            numbers[window][covered] = number
        return numbers

    def filled(self, region_numbers: np.typing.NDArray[np.int16], fill: str) -> Booleans:
        """Mark the elements that are forced to `fill`, given the result of `region_numbers`."""
        return np.array([*(region.fill == fill for region in self.regions), False])[region_numbers]

    def on_grid(self, grid: Grid) -> Structure:
        """Build the structure that a solver takes."""
        fixed, numbers = self.fixed(grid), self.region_numbers(grid)
        loads = np.array([case.forces(grid) for case in self.load_cases])
        weights = np.array([case.weight for case in self.load_cases])
        solid, void = self.filled(numbers, "solid"), self.filled(numbers, "void")
        return Structure(grid.width, grid.height, fixed, loads, weights, solid, void)
