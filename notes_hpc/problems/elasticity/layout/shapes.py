"""Points, lines, areas and volumes in a job file's coordinates, and the nodes and elements that they cover.

Coordinates and counts go x, y, z. Arrays have their axes the other way round, with y reversed.
"""

import math
from collections.abc import Sequence
from functools import reduce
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
from notes_hpc.problems.elasticity.adjacency import spread
from notes_hpc.settings import Settings

MAX_POLYGON_CORNERS = 1000
AXES = "xyz"
SIDES = ("width", "height", "depth")  # the settings that count the elements along each

type Number = Annotated[float, Field(ge=-1e15, le=1e15)]
type Positive = Annotated[float, Field(ge=1e-15, le=1e15)]
type Point = tuple[Number, Number]
type Vector = Annotated[tuple[Number, ...], Field(min_length=2, max_length=3)]
type Span = Annotated[Point, BeforeValidator(lambda v: v if isinstance(v, list | tuple) else (v, v))]
type Window = tuple[slice, ...]  # into an array of elements or nodes


class Grid(NamedTuple):
    """A domain cut into elements. Coordinates run from its bottom left corner, and rows from the top down."""

    size: tuple[float, ...]
    shape: tuple[int, ...]  # (height, width) or (depth, height, width)

    def __str__(self) -> str:
        return " x ".join(map(str, self.counts))

    @property
    def counts(self) -> tuple[int, ...]:
        """The elements along x, y and any z."""
        return self.shape[::-1]

    @property
    def nodal_shape(self) -> tuple[int, ...]:
        """The shape of an array with each component at each node."""
        return *(count + 1 for count in self.shape), len(self.shape)

    def in_elements(self, coordinate: float, axis: int) -> float:
        """Convert a coordinate along x (axis 0), y or z to elements from the origin."""
        # Rounded, so that a tie falls the same way in every unit of length.
        return round(coordinate / self.size[axis] * self.counts[axis], 9)

    def lines(self, span: tuple[float, float] | None, axis: int) -> tuple[int, int]:
        """Find the grid lines nearest to a span's ends, counted from the origin. None is the whole side."""
        count = self.counts[axis]
        if span is None:
            return 0, count
        low, high = (min(max(self.in_elements(end, axis), 0), count) for end in span)
        # Ties go towards the middle, which keeps a symmetric structure symmetric.
        first, last = (math.floor(v + 0.5) if v <= count / 2 else math.ceil(v - 0.5) for v in (low, high))
        return first, last

    def window(self, spans: Sequence[tuple[float, float] | None]) -> Window:
        """Give the elements between the grid lines nearest to a span along each of x, y and any z."""
        ends = [self.lines(span, axis) for axis, span in enumerate(spans)]
        ends[1] = self.counts[1] - ends[1][1], self.counts[1] - ends[1][0]
        return tuple(slice(*pair) for pair in reversed(ends))

    def coordinates(self, indices: Sequence[Any]) -> list[Any]:
        """Give x, y and any z at indices into an array of nodes, which may be fractions or arrays."""
        steps = list(reversed(indices))
        steps[1] = self.counts[1] - steps[1]
        return [
            step * (size / count) for step, size, count in zip(steps, self.size, self.counts, strict=True)
        ]

    def centres(self, window: Window) -> list[Floats]:
        """Give x, y and any z of the elements' centres in a window, as arrays that broadcast together."""
        return self.coordinates([index + 0.5 for index in np.ogrid[window]])

    def place(self, indices: Sequence[float]) -> str:
        """Name a node's coordinates, for a message."""
        return ", ".join(
            f"{name} = {v:.4g}" for name, v in zip(AXES, self.coordinates(indices), strict=False)
        )


def proportioned(size: Sequence[float], across: int) -> tuple[int, ...]:
    """Give the shape of a grid with `across` elements along its shortest side."""
    return tuple(round(across * (side / min(size))) for side in reversed(size))


class Shape(Settings):
    """A box by `x`, `y` and `z`, a round shape by `centre` and `radius`, or a `polygon`.

    A box may be flat along any axis. In a solid, a `centre` of three numbers makes a sphere. One of two makes
    a cylinder along the axis whose span is given, and a polygon makes a prism in the same way.
    """

    x: Span | None = None
    y: Span | None = None
    z: Span | None = None
    centre: Vector | None = None
    radius: Positive | None = None
    polygon: Annotated[tuple[Point, ...], Field(min_length=3, max_length=MAX_POLYGON_CORNERS)] | None = None
    rim: bool | None = None  # a support or load then acts only on the curved side of a round shape

    @model_validator(mode="after")
    def _check_one_shape(self) -> Self:
        if self._is_placed_otherwise():
            if any(getattr(self, name) is not None for name in Shape.model_fields):
                raise ValueError("give a file or a shape, not both")
            return self
        spans = sum(map(bool, (self.x, self.y, self.z)))
        most_spans = 0 if len(self.centre or ()) == 3 else 1 if self.centre or self.polygon else 3
        is_placed = bool(self.centre) != bool(self.polygon) or (spans and not self.centre)
        if not is_placed or spans > most_spans or bool(self.centre) != bool(self.radius):
            raise ValueError(_ONE_WAY)
        if self.rim and not self.centre:
            raise ValueError("only a shape with a centre and radius has a rim")
        for name, span in zip(AXES, (self.x, self.y, self.z), strict=True):
            if span and span[0] > span[1]:
                raise ValueError(f"{name} = {list(span)} must go from low to high")
        return self

    def _is_placed_otherwise(self) -> bool:
        return False

    @model_serializer(mode="wrap")
    def _as_written(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        given = {key: value for key, value in serialise(self).items() if value is not None}
        return given | {key: given[key][0] for key in AXES if key in given and len(set(given[key])) == 1}

    def why_not_in(self, dimensions: int) -> str:
        """Say why it has no meaning in a plane (2) or in a solid (3), or give an empty string."""
        is_extruded = bool(self.profile_axes and (self.x or self.y or self.z))
        if dimensions == 2 and (self.z or len(self.profile_axes) == 3):
            return "is a 3D shape, but the job has no depth"
        if dimensions == 2 and is_extruded:
            return f"is placed twice: {_ONE_WAY}"
        if dimensions == 3 and len(self.profile_axes) == 2 and not is_extruded:
            advice = ", or give centre three numbers for a sphere" if self.centre else ""
            return f"is a 2D shape in a 3D job: give its span along one of x, y and z{advice}"
        return ""

    @property
    def profile_axes(self) -> tuple[int, ...]:
        """The axes of `centre` or of the polygon's corners. Along all others, the shape is a plain span."""
        if not (self.centre or self.polygon):
            return ()
        along = next((axis for axis, span in enumerate((self.x, self.y, self.z)) if span), 2)
        return (0, 1, 2) if len(self.centre or ()) == 3 else tuple(axis for axis in range(3) if axis != along)

    def spans(self, dimensions: int = 2) -> tuple[tuple[float, float] | None, ...]:
        """Give its extent along each axis, or None for an axis that it spans wholly."""
        spans = dict(enumerate((self.x, self.y, self.z)))
        if self.polygon:
            extents = [(min(values), max(values)) for values in zip(*self.polygon, strict=True)]
        else:
            extents = [
                (middle - (self.radius or 0), middle + (self.radius or 0)) for middle in self.centre or ()
            ]
        return tuple((spans | dict(zip(self.profile_axes, extents, strict=True))).values())[:dimensions]

    def elements(self, grid: Grid) -> tuple[Window, Booleans]:
        """Give a window on the grid, and mark the elements in it whose centres the shape covers."""
        window = grid.window(self.spans(len(grid.shape)))
        return window, np.broadcast_to(self._profile(grid, window), [one.stop - one.start for one in window])

    def nodes(self, grid: Grid) -> tuple[Window, Floats]:
        """Give a window on the nodes, and each one's share of the shape's length, area or volume."""
        window = grid.window(self.spans(len(grid.shape)))
        across = [len(window) - 1 - axis for axis in self.profile_axes]  # as an array's axes
        if self.rim:
            shares = self._rim_shares(grid, window, across)
        else:
            shares = spread(self._profile(grid, window).astype(np.float64), across)
        for axis, one in enumerate(window):
            if axis not in across and one.stop > one.start:
                shares = spread(shares.repeat(one.stop - one.start, axis), [axis])
        return tuple(slice(one.start, one.stop + 1) for one in window), shares

    def _offsets(self, grid: Grid, window: Window) -> list[Floats]:
        centres = grid.centres(window)
        return [
            centres[axis] - middle for axis, middle in zip(self.profile_axes, self.centre or (), strict=True)
        ]

    def _profile(self, grid: Grid, window: Window) -> Booleans:
        """Mark the covered elements, in an array of length 1 along each plain span."""
        if self.polygon:
            return _inside(self.polygon, *(grid.centres(window)[axis] for axis in self.profile_axes))
        if self.radius:
            return np.asarray(reduce(np.hypot, self._offsets(grid, window)) <= self.radius * (1 + 1e-9))
        return np.ones((1,) * len(window), dtype=bool)

    def _rim_shares(self, grid: Grid, window: Window, across: list[int]) -> Floats:
        """Share the rim among the steps that stand for it. Each counts for its projection on the true rim."""
        covered, shares = self._profile(grid, window), np.zeros(())
        for axis, offsets in zip(across, self._offsets(grid, window), strict=True):
            faces = (spread(covered.view(np.uint8), [axis]) == 1) * abs(spread(offsets, [axis]))
            indices = np.arange(window[axis].start, window[axis].stop + 1)
            np.moveaxis(faces, axis, 0)[indices % grid.shape[axis] == 0] = 0  # the domain's own sides
            # An end face has one element beside it, and the others have two.
            np.moveaxis(faces, axis, 0)[[0, -1]] *= 2
            shares = shares + spread(faces, [other for other in across if other != axis])
        return shares


_ONE_WAY = "give its place in one way: x and y, or centre and radius, or polygon"


def _inside(corners: Sequence[tuple[float, float]], x: Floats, y: Floats) -> Booleans:
    """Apply the even-odd rule at the points of a grid, whose `x` and `y` each vary along one axis."""
    along, across = x.ravel(), y.reshape(-1, 1)
    inside = np.zeros((y.size, x.size), dtype=bool)
    for (x0, y0), (x1, y1) in zip(corners, (*corners[1:], corners[0]), strict=True):
        crossed = (y0 > across[:, 0]) != (y1 > across[:, 0])
        inside[crossed] ^= along < x0 + (across[crossed] - y0) * (x1 - x0) / (y1 - y0)
    return inside.reshape(np.broadcast_shapes(x.shape, y.shape))
