"""Supports, load cases and forced regions as a job file gives them, for any resolution."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from notes_hpc.arrays import Booleans, Floats
from notes_hpc.problems.elasticity.layout.cells import unpacked
from notes_hpc.problems.elasticity.layout.shapes import AXES, Grid, Positive, Shape, Vector, Window
from notes_hpc.problems.elasticity.structure import Structure
from notes_hpc.settings import Settings

MAX_LOAD_CASES = 100
MAX_SHAPES = 1000  # in one list

type Stiffness = Annotated[float, Field(ge=0, le=1e15)]


class Support(Shape):
    """A shape whose nodes are fixed along the axes in `fix`, or along all of them."""

    fix: Literal["x", "y", "z", "xy", "xz", "yz", "xyz"] | None = None

    def why_not_in(self, dimensions: int) -> str:
        if dimensions == 2 and "z" in (self.fix or ""):
            return f'has fix = "{self.fix}", but the job has no depth'
        return super().why_not_in(dimensions)


class Load(Shape):
    """A force spread over a shape."""

    force: Vector  # the total, spread evenly over the shape

    @model_validator(mode="after")
    def _check_force(self) -> Self:
        if max(map(abs, self.force)) < 1e-15:
            raise ValueError(f"force = {list(self.force)} is no load")
        return self

    def why_not_in(self, dimensions: int) -> str:
        if len(self.force) != dimensions:
            return f"has a force of {len(self.force)} parts in a {dimensions}D job"
        return super().why_not_in(dimensions)


class Spring(Shape):
    """A shape that is tied to the ground by a spring along each axis."""

    stiffness: Annotated[tuple[Stiffness, ...], Field(min_length=2, max_length=3)]  # the total, spread evenly

    @model_validator(mode="after")
    def _check_stiffness(self) -> Self:
        if not any(self.stiffness):
            raise ValueError(f"stiffness = {list(self.stiffness)} is no spring")
        return self

    def why_not_in(self, dimensions: int) -> str:
        if len(self.stiffness) != dimensions:
            return f"has a stiffness of {len(self.stiffness)} parts in a {dimensions}D job"
        return super().why_not_in(dimensions)


class Output(Shape):
    """A shape whose mean displacement along `direction` is a structure's output."""

    direction: Vector  # of any length

    @model_validator(mode="after")
    def _check_direction(self) -> Self:
        if max(map(abs, self.direction)) < 1e-15:
            raise ValueError(f"direction = {list(self.direction)} points nowhere")
        return self

    def why_not_in(self, dimensions: int) -> str:
        if len(self.direction) != dimensions:
            return f"has a direction of {len(self.direction)} parts in a {dimensions}D job"
        return super().why_not_in(dimensions)


def spread_evenly(grid: Grid, totals: Iterable[tuple[Shape, ArrayLike]]) -> Floats:
    """Spread each vector evenly over its shape, and give their (*nodes, components) sum."""
    field = np.zeros(grid.nodal_shape)
    for shape, total in totals:
        window, shares = shape.nodes(grid)
        field[window] += (shares / shares.sum())[..., None] * np.asarray(total)
    return field


class LoadCase(Settings):
    """Loads that act together, and the weight of their compliance in the objective."""

    loads: Annotated[tuple[Load, ...], Field(max_length=MAX_SHAPES)] = ()
    weight: Positive = 1.0
    gravity: Vector | None = None  # an acceleration, under which the design carries its own weight

    @model_serializer(mode="wrap")
    def _as_written(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialise(self).items() if value is not None}

    def forces(self, grid: Grid) -> Floats:
        """Give the (*nodes, components) nodal forces on a grid."""
        return spread_evenly(grid, ((load, load.force) for load in self.loads))


class Region(Shape):
    """A shape that is forced to be solid or void."""

    fill: Literal["solid", "void"]
    file: str | None = None  # in place of a shape
    cells: str | None = None  # what the file covers, which the problem fills in

    def _is_placed_otherwise(self) -> bool:
        return bool(self.file or self.cells)

    def elements(self, grid: Grid) -> tuple[Window, Booleans]:
        if not self.cells:
            return super().elements(grid)
        return tuple(slice(0, count) for count in grid.shape), unpacked(self.cells, grid.shape) >= 0.5

    def why_not_in(self, dimensions: int) -> str:
        return "cannot be a rim, which has no volume" if self.rim else super().why_not_in(dimensions)


class Layout(Settings):
    """A domain with its supports, load cases and forced regions, at no particular resolution."""

    size: Annotated[tuple[Positive, ...], Field(min_length=2, max_length=3)]  # in any unit of length
    supports: Annotated[tuple[Support, ...], Field(max_length=MAX_SHAPES)]
    load_cases: Annotated[tuple[LoadCase, ...], Field(max_length=MAX_LOAD_CASES)]
    regions: Annotated[tuple[Region, ...], Field(max_length=MAX_SHAPES)] = ()  # later ones lie on top

    @field_validator("supports")
    @classmethod
    def _name_fixed_axes(cls, supports: tuple[Support, ...], info: ValidationInfo) -> tuple[Support, ...]:
        every_axis = AXES[: len(info.data.get("size", "xy"))]
        return tuple(one if one.fix else one.model_copy(update={"fix": every_axis}) for one in supports)

    @model_validator(mode="after")
    def _check_dimensions(self) -> Self:
        for name, shape in self._named_shapes():
            if fault := shape.why_not_in(len(self.size)):
                raise ValueError(f"{name} {fault}")
        for number, case in enumerate(self.load_cases):
            if case.gravity and (len(case.gravity) != len(self.size) or not any(case.gravity)):
                raise ValueError(
                    f"load_cases.{number}.gravity must have {len(self.size)} parts, not all zero"
                )
        return self

    def _named_shapes(self) -> Iterator[tuple[str, Shape]]:
        lists: dict[str, tuple[Shape, ...]] = {"supports": self.supports, "regions": self.regions}
        lists |= {f"load_cases.{number}.loads": case.loads for number, case in enumerate(self.load_cases)}
        return ((f"{name}.{n}", shape) for name, shapes in lists.items() for n, shape in enumerate(shapes))

    @property
    def has_gravity(self) -> bool:
        """Whether the design carries its own weight in any load case."""
        return any(case.gravity for case in self.load_cases)

    def fixed(self, grid: Grid) -> Booleans:
        """Mark the (*nodes, components) components that supports fix on a grid."""
        fixed = np.zeros(grid.nodal_shape, dtype=bool)
        for support in self.supports:
            window, shares = support.nodes(grid)
            axes = [axis in (support.fix or AXES) for axis in AXES[: len(self.size)]]
            fixed[window] |= (shares > 0)[..., None] & np.array(axes)
        return fixed

    def region_numbers(self, grid: Grid) -> np.typing.NDArray[np.int16]:
        """Give the number of the region that decides each element, or -1 where none does."""
        numbers = np.full(grid.shape, -1, dtype=np.int16)
        for number, region in enumerate(self.regions):
            window, covered = region.elements(grid)
            numbers[window][covered] = number
        return numbers

    def filled(self, region_numbers: np.typing.NDArray[np.int16], fill: str) -> Booleans:
        """Mark the elements that are forced to `fill`, given the result of `region_numbers`."""
        return np.array([*(region.fill == fill for region in self.regions), False])[region_numbers]

    def on_grid(self, grid: Grid, **material: Any) -> Structure:
        """Build the structure that a solver takes. `material` holds further fields of `Structure`."""
        fixed, numbers = self.fixed(grid), self.region_numbers(grid)
        loads = np.array([case.forces(grid) for case in self.load_cases])
        weights = np.array([case.weight for case in self.load_cases])
        solid, void = self.filled(numbers, "solid"), self.filled(numbers, "void")
        depth = grid.counts[2] if len(self.size) == 3 else None
        return Structure(
            grid.counts[0], grid.counts[1], fixed, loads, weights, solid, void, depth, **material
        )
