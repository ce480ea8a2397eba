"""Designs of 0s and 1s that are in one piece, and have no member thinner than a disc or a ball.

Each is a union of touches of that brush, so an opening by it changes nothing. The brush stays off the grid's
sides and forced void. It overhangs them only in a corner that is anchored or must be solid.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from scipy import ndimage

from notes_hpc.arrays import Booleans, Floats, Integers
from notes_hpc.errors import InputError
from notes_hpc.problems.density import touches
from notes_hpc.problems.density.brush import offsets

_MOST_STALLS = 3


class Members:
    """Builds and alters such designs on one grid, which has any number of axes and is not periodic."""

    def __init__(
        self,
        shape: tuple[int, ...],
        diameter_cells: int,
        solid: Booleans | None = None,
        void: Booleans | None = None,
        anchors: Iterable[Booleans] = (),
    ) -> None:
        """Designs hold all of `solid`, none of `void`, and at least one cell of each of the `anchors`.

        Raises `InputError` if the brush cannot join them.
        """
        self._margin, self._padded_shape = diameter_cells, tuple(np.add(shape, 2 * diameter_cells))
        self._is_free = self._padded(np.ones(shape, bool) if void is None else ~void)
        self._anchors = [np.flatnonzero(self._padded(one) & self._is_free) for one in anchors]
        self._brush = brush = self._overhanging(self._brush_of(diameter_cells))
        if not brush.is_allowed.any():
            raise InputError(f"a member of {diameter_cells} cells fits nowhere")
        required = self._padded(np.zeros(shape, bool) if solid is None else solid)
        self._is_reachable = is_reachable = touches.sums_over(brush, brush.is_allowed.astype(float)) > 0
        for cells in self._anchors:
            required[cells[0]] |= not is_reachable[cells].any()
        required = self._with_pockets(required, self._is_free & ~is_reachable)
        self._is_pinned, self._base = required, required.copy()
        is_covered = touches.sums_over(brush, self._is_within(required).astype(float)) > 0
        touches.cover(brush, self._base, required & is_reachable & ~is_covered)
        self._pieces = [self._touches_in(piece) for piece in self._pieces_of(self._base)]
        self._least = self._skeleton(np.zeros(len(required)))

    @property
    def base(self) -> Booleans:
        """Marks the cells that must be solid, and those that widen them to the brush."""
        return self._cropped(self._base)

    @property
    def reachable(self) -> Booleans:
        """Marks the cells that the brush can cover."""
        return self._cropped(self._is_reachable)

    @property
    def least_cells(self) -> int:
        """The solid cells of the lightest design that `build` can make."""
        return int(self._least.sum())

    def build(self, field: Floats, cells: int) -> Floats:
        """Give a design where `field`, in [0, 1], is highest, with nearly this many solid cells.

        It has no more than that, unless `least_cells` is more.
        """
        flat = self._padded(np.asarray(field, np.float64))
        design = self._skeleton(flat)
        if design.sum() > cells:
            design = self._least.copy()
        touches.grow(self._brush, design, flat, cells - int(design.sum()), -np.inf)
        return self._cropped(design).astype(np.float64)

    def widened(self, field: Floats) -> Floats:
        """Give a design that has every member of `field > 1/2`, however many cells that takes."""
        wanted, design = self._padded((field > 0.5).astype(float)), self._skeleton(self._padded(field))
        touches.grow(self._brush, design, wanted, len(wanted), 0.8 / self._margin ** max(field.ndim - 1, 1))
        return self._cropped(design).astype(np.float64)

    def pared(self, design: Floats, worth_of: Callable[[Floats], Floats], cells: int) -> Floats:
        """Remove a design's cells of least worth, a few at a time, until it has at most this many."""
        stalls = 0
        while (excess := int(design.sum()) - cells) > 0:
            before, worth = design, worth_of(design)
            removals = min(excess, max(excess // 4, len(self._brush.cells))) >> stalls
            design = self.retouched(design, worth, max(removals, 1), 0)
            stalls = stalls + 1 if design.sum() == before.sum() else 0
            if stalls > _MOST_STALLS:
                return self.build(design * (0.5 + 0.5 * worth.clip(0) / (worth.max() or 1)), cells)
        return design

    def retouched(self, design: Floats, worth: Floats, removals: int, cells: int) -> Floats:
        """Remove about `removals` edge cells of least `worth`, and add the best others up to `cells` in all.

        A piece that this cuts off is dropped. If it is one that the design needs, nothing changes.
        """
        before, values = self._padded(design > 0), self._padded(worth)
        after, is_inner = before.copy(), before.copy()
        for step in self._brush.steps[self._brush.lengths == 1]:
            is_inner &= np.roll(before, step)
        edge = np.flatnonzero(before & ~is_inner & ~self._is_pinned)
        touches.trim(self._brush, after, self._is_pinned, edge, values, removals)
        values[before] = -np.abs(values).max() * len(self._brush.cells)  # so that none comes straight back
        touches.extend(self._brush, after, values, cells - int(np.count_nonzero(after)))
        labels, count = ndimage.label(after.reshape(self._padded_shape))
        if count > 1:
            after &= labels.ravel() == np.bincount(labels.ravel()[after]).argmax()
        is_whole = count and after[self._is_pinned].all() and all(after[one].any() for one in self._anchors)
        return self._cropped(after).astype(np.float64) if is_whole else design

    def _brush_of(self, diameter_cells: int) -> touches.Brush:
        axes = len(self._padded_shape)
        strides = np.cumprod((1, *self._padded_shape[:0:-1]))[::-1]
        moves = np.array(list(np.ndindex((3,) * axes))) - 1
        lengths = np.linalg.norm(moves, axis=1)
        # Single cells are joined only across their faces.
        kept = lengths == 1 if diameter_cells == 1 else (lengths > 0) & (lengths < 2)
        cells = offsets((diameter_cells,) * axes) @ strides
        brush = touches.Brush(cells, moves[kept] @ strides, lengths[kept], self._is_free, self._is_free)
        return brush._replace(is_allowed=touches.sums_under(brush, 1.0 * self._is_free) == len(cells))

    def _overhanging(self, brush: touches.Brush) -> touches.Brush:
        """Let the brush overhang a side beside an anchor, to reach a corner. A member goes on into a wall."""
        is_anchored = np.zeros_like(self._is_free)
        for cells in self._anchors:
            is_anchored[cells] = True
        is_wall = np.pad(self._cropped(is_anchored), self._margin, mode="edge").ravel() & ~self._is_free
        is_corner = self._is_free & (touches.sums_over(brush, brush.is_allowed.astype(float)) == 0)
        free, wall, corner = (
            touches.sums_under(brush, 1.0 * one) for one in (self._is_free, is_wall, is_corner)
        )
        overhangs = (free + wall == len(brush.cells)) & (free > wall) & (corner > 0)
        return brush._replace(is_allowed=brush.is_allowed | overhangs)

    def _skeleton(self, field: Floats) -> Booleans:
        """The base, with paths along the field that join its pieces and reach every anchor."""
        brush, design = self._brush, self._base.copy()
        if not self._pieces:
            among = self._touches_on(self._anchors[0]) if self._anchors else np.flatnonzero(brush.is_allowed)
            design[among[touches.sums_under(brush, field)[among].argmax()] + brush.cells] = True
            design &= self._is_free
        is_joined = len(self._pieces) < 2 or self._join(design, field, self._pieces)
        for cells in self._anchors:
            if is_joined and not design[cells].any():
                groups = [self._touches_in(design), self._touches_on(cells)]
                is_joined = self._join(design, field, groups)
        if not is_joined:
            raise InputError(f"members of {self._margin} cells cannot join all that must be in the part")
        return design

    def _join(self, design: Booleans, field: Floats, groups: Sequence[Integers]) -> bool:
        starts = np.cumsum([0, *map(len, groups)])
        return touches.join(self._brush, design, field, starts, np.concatenate(groups))

    def _with_pockets(self, required: Booleans, is_unreachable: Booleans) -> Booleans:
        """Fill each unreachable corner that holds a required cell, and the cells beside it."""
        seeds, room = (one.reshape(self._padded_shape) for one in (required & is_unreachable, is_unreachable))
        if not seeds.any():
            return required
        pockets = ndimage.binary_dilation(seeds, iterations=self._margin, mask=room)
        return np.asarray(required | ndimage.binary_dilation(pockets).ravel() & self._is_free)

    def _pieces_of(self, design: Booleans) -> Iterator[Booleans]:
        labels, count = ndimage.label(design.reshape(self._padded_shape))
        return (labels.ravel() == number + 1 for number in range(count))

    def _is_within(self, design: Booleans) -> Booleans:
        return np.asarray(self._brush.is_allowed & (touches.missing_under(self._brush, design) == 0))

    def _touches_in(self, design: Booleans) -> Integers:
        return np.flatnonzero(self._is_within(design))

    def _touches_on(self, cells: Integers) -> Integers:
        marks = np.zeros(len(self._is_free))
        marks[cells] = 1
        return np.flatnonzero(self._brush.is_allowed & (touches.sums_under(self._brush, marks) > 0))

    def _padded[T: np.generic](self, values: np.typing.NDArray[T]) -> np.typing.NDArray[T]:
        flat = np.zeros(np.prod(self._padded_shape), values.dtype)
        self._cropped(flat)[...] = values
        return flat

    def _cropped[T: np.generic](self, flat: np.typing.NDArray[T]) -> np.typing.NDArray[T]:
        return flat.reshape(self._padded_shape)[
            (slice(self._margin, -self._margin),) * len(self._padded_shape)
        ]
