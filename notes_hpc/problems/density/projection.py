"""The usual way from logits to a layout of material, with its gradient, on a grid of any number of axes.

Its parts are imported only when they are used, so that planning a job loads neither numba nor SciPy.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, PositiveInt, model_validator

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.settings import Settings

if TYPE_CHECKING:
    from notes_hpc.problems.density.cone import ConeFilter
    from notes_hpc.problems.density.members import Members

type Pullback = Callable[[Floats], Floats]  # from a gradient by a stage's result to one by its input

_STEEPNESS = 8.0  # of a crisp design's grey stand-in
_LEAST_FRACTION = 1e-12  # keeps the logit of an empty or a full cell finite


class ProjectionSettings(Settings):
    """What a layout of material must keep to. Lengths are in cells."""

    volume: float | None = Field(None, ge=1e-6, le=1 - 1e-6)  # the share of the cells that is material
    filter_radius_cells: float | None = Field(None, ge=0, le=1e4)  # by default, `min_member_cells` or none
    crisp: bool = False
    min_member_cells: int | None = Field(None, ge=1, le=256)

    @property
    def is_crisp(self) -> bool:
        """Whether every design is all 0 or 1."""
        return self.crisp or self.min_member_cells is not None


class Projection(ProjectionSettings):
    """Turns one array of logits into a design in [0, 1], by a sigmoid, a cone filter and perhaps a threshold.

    A grey design has exactly the `volume`, and a crisp one has at most that. With `min_member_cells` it is
    crisp, in one piece, and has no member thinner than that.
    """

    shape: tuple[PositiveInt, ...] = Field(min_length=1)
    periodic: bool | tuple[bool, ...] = False  # for all the axes, or for each

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.periodic, tuple) and len(self.periodic) != len(self.shape):
            raise ValueError(f"periodic must be one flag, or one for each of the {len(self.shape)} axes")
        if member := self.min_member_cells:
            if np.any(self.periodic):
                raise ValueError("min_member_cells needs a grid that is not periodic")
            if member > min(self.shape):
                raise ValueError(
                    f"min_member_cells = {member} does not fit a side of {min(self.shape)} cells"
                )
            if self.volume and _members(self.shape, member).least_cells > self._most_cells(self.volume):
                raise ValueError(f"volume = {self.volume} is too little for min_member_cells = {member}")
        return self

    def design(self, logits: ArrayLike) -> Floats:
        """Give the design of one array of logits."""
        if not self.is_crisp:
            return self.grey_design(logits)[0]
        field, _ = self._filtered(logits)
        cells = self._most_cells(self.volume) if self.volume else int(np.count_nonzero(field > 0.5))
        if self.min_member_cells:
            return _members(self.shape, self.min_member_cells).build(field, cells)
        design = np.zeros(field.size)
        design[np.argsort(-field, axis=None, kind="stable")[:cells]] = 1
        return design.reshape(self.shape)

    def grey_design(self, logits: ArrayLike) -> tuple[Floats, Pullback]:
        """Give the design, or a crisp one's smooth stand-in, and a function for its gradients.

        That function turns (..., *shape) gradients by the design into gradients by the logits.
        """
        design, pullbacks = self._filtered(logits)
        if self.is_crisp:
            from notes_hpc.problems.density.crisp import steepened

            design, slopes = steepened(design, _STEEPNESS)
            pullbacks.append(lambda gradient: slopes * gradient)
        if self.volume and len(pullbacks) > 1:  # the threshold changes it, as the filter does at the sides
            kept = design.clip(_LEAST_FRACTION, 1 - _LEAST_FRACTION)
            design, to_logits = self._sigmoid(np.log(kept / (1 - kept)))
            pullbacks.append(lambda gradient: to_logits(gradient) / (kept * (1 - kept)))

        def pullback(gradients: Floats) -> Floats:
            rows = list(np.reshape(gradients, (-1, *self.shape)))
            for stage in reversed(pullbacks):
                rows = list(map(stage, rows))
            return np.reshape(rows, np.shape(gradients))

        return design.copy(), pullback

    def _filtered(self, logits: ArrayLike) -> tuple[Floats, list[Pullback]]:
        values = np.asarray(logits, np.float64)
        if values.shape != self.shape or not np.isfinite(values).all():
            raise InputError(
                f"logits must be finite and have shape {self.shape}, and these have {values.shape}"
            )
        fractions, pullback = self._sigmoid(values)
        radius_cells = self.min_member_cells if self.filter_radius_cells is None else self.filter_radius_cells
        if not radius_cells or radius_cells <= 1:
            return fractions, [pullback]
        cone = _cone(self.shape, radius_cells, self.periodic)
        return cone.apply(fractions), [pullback, cone.transpose]

    def _sigmoid(self, logits: Floats) -> tuple[Floats, Pullback]:
        from scipy.special import expit

        from notes_hpc.problems.density.volume import volume_sigmoid, volume_sigmoid_transpose

        if self.volume:
            fractions = volume_sigmoid(logits, self.volume)
            return fractions, lambda gradient: volume_sigmoid_transpose(fractions, gradient)
        fractions = expit(logits)
        return fractions, lambda gradient: fractions * (1 - fractions) * gradient

    def _most_cells(self, volume: float) -> int:
        return math.floor(volume * math.prod(self.shape) * (1 + 1e-12))


@lru_cache(maxsize=4)
def _cone(*arguments: Any) -> "ConeFilter":
    from notes_hpc.problems.density.cone import ConeFilter

    return ConeFilter(*arguments)


@lru_cache(maxsize=4)
def _members(shape: tuple[int, ...], diameter_cells: int) -> "Members":
    from notes_hpc.problems.density.members import Members

    return Members(shape, diameter_cells)
