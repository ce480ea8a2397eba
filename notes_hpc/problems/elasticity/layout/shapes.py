"""Points, lines and areas in a job file's coordinates, and the nodes and elements that they cover."""

import math
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from notes_hpc.arrays import Booleans, Floats
from notes_hpc.settings import Settings

MAX_POLYGON_CORNERS = 1000

type Number = Annotated[float, Field(ge=-1e15, le=1e15)]
type Positive = Annotated[float, Field(ge=1e-15, le=1e15)]
type Point = tuple[Number, Number]
type Span = Annotated[Point, BeforeValidator(lambda v: v if isinstance(v, list | tuple) else (v, v))]
type Window = tuple[slice, slice]  # rows, then columns


class Grid(NamedTuple):
    """A domain cut into elements. Coordinates run from its bottom left corner, and rows from the top down."""

    size: tuple[float, float]
    width: int
    height: int

    def in_elements(self, coordinate: float, axis: int) -> float:
        """Convert a coordinate along x (axis 0) or y (axis 1) to elements from the origin."""
        # Rounded, so that a tie falls the same way in every unit of length.
        return round(coordinate / self.size[axis] * (self.width, self.height)[axis], 9)

    def lines(self, span: tuple[float, float] | None, axis: int) -> tuple[int, int]:
        """Find the grid lines nearest to a span's ends, counted from the origin. None is the whole side."""
        count = (self.width, self.height)[axis]
        if span is None:
            return 0, count
        low, high = (min(max(self.in_elements(end, axis), 0), count) for end in span)
        # Ties go towards the middle, which keeps a symmetric structure symmetric.
        first, last = (math.floor(v + 0.5) if v <= count / 2 else math.ceil(v - 0.5) for v in (low, high))
        return first, last

    def place(self, row: float, column: float) -> str:
        """Name a node's coordinates, for a message."""
        x, y = column / self.width * self.size[0], (1 - row / self.height) * self.size[1]
        return f"x = {x:.4g}, y = {y:.4g}"


def proportioned(aspect: float, across: int) -> tuple[int, int]:
    """Give the width and height of a grid with `across` elements along its shorter side."""
    return (round(across * aspect), across) if aspect >= 1 else (across, round(across / aspect))


class Shape(Settings):
    """A point, line or rectangle by `x` and `y`, a circle by `centre` and `radius`, or a `polygon`."""

    x: Span | None = None
    y: Span | None = None
    centre: Point | None = None
    radius: Positive | None = None
    polygon: Annotated[tuple[Point, ...], Field(min_length=3, max_length=MAX_POLYGON_CORNERS)] | None = None

    @model_validator(mode="after")
    def _check_one_shape(self) -> Self:
        forms = [bool(self.x or self.y), bool(self.centre or self.radius), bool(self.polygon)]
        if sum(forms) != 1 or bool(self.centre) != bool(self.radius):
            raise ValueError("give its place in one way: x and y, or centre and radius, or polygon")
        for name, span in (("x", self.x), ("y", self.y)):
            if span and span[0] > span[1]:
                raise ValueError(f"{name} = {list(span)} must go from low to high")
        return self

    @model_serializer(mode="wrap")
    def _as_written(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        given = {key: value for key, value in serialise(self).items() if value is not None}
        return given | {key: given[key][0] for key in "xy" if key in given and len(set(given[key])) == 1}

    def spans(self) -> tuple[tuple[float, float] | None, ...]:
        """Give its extent in x and in y, or None for an axis that it spans wholly."""
        if self.polygon:
            return tuple((min(values), max(values)) for values in zip(*self.polygon, strict=True))
        if self.centre and self.radius:
            return tuple((middle - self.radius, middle + self.radius) for middle in self.centre)
        return self.x, self.y

    def elements(self, grid: Grid) -> tuple[Window, Booleans]:
        """Give a window on the grid, and mark the elements in it whose centres the shape covers."""
        (left, right), (bottom, top) = (grid.lines(span, axis) for axis, span in enumerate(self.spans()))
        x = np.arange(left + 0.5, right, dtype=np.float64) * (grid.size[0] / grid.width)
        y = np.arange(top - 0.5, bottom, -1, dtype=np.float64)[:, None] * (grid.size[1] / grid.height)
        if self.polygon:
            covered = _inside(self.polygon, x, y)
        elif self.centre and self.radius:
            covered = np.hypot(x - self.centre[0], y - self.centre[1]) <= self.radius * (1 + 1e-9)
        else:
            covered = np.ones((len(y), len(x)), dtype=bool)
        return (slice(grid.height - top, grid.height - bottom), slice(left, right)), covered

    def nodes(self, grid: Grid) -> tuple[Window, Floats]:
        """Give a window on the nodes, and each one's share of the shape's length or area, in any unit."""
        (rows, columns), covered = self.elements(grid)
        if self.x or self.y:
            shares = np.outer(*(np.convolve(np.ones(n), [1, 1]) if n else np.ones(1) for n in covered.shape))
        else:
            shares = elements_around(covered).astype(np.float64)
        return (slice(rows.start, rows.stop + 1), slice(columns.start, columns.stop + 1)), shares


def elements_around(elements: Booleans) -> np.typing.NDArray[np.uint8]:
    """Count the marked elements that touch each node."""
    padded = np.pad(elements, 1).view(np.uint8)
    return padded[1:, 1:] + padded[1:, :-1] + padded[:-1, 1:] + padded[:-1, :-1]


def _inside(corners: tuple[tuple[float, float], ...], x: Floats, y: Floats) -> Booleans:
    """By the even-odd rule. Matplotlib has one too, but a worker would take longer to import it."""
    inside = np.zeros((len(y), len(x)), dtype=bool)
    for (x0, y0), (x1, y1) in zip(corners, (*corners[1:], corners[0]), strict=True):
        crossed = (y0 > y[:, 0]) != (y1 > y[:, 0])
        inside[crossed] ^= x < x0 + (y[crossed] - y0) * (x1 - x0) / (y1 - y0)
    return inside
