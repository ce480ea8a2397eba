"""Training designs for deflectors, over ranges of wavelength, angle, index and length scale."""

import math
from itertools import product
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.metasurface.data.coverage import NOT_A_DEFLECTOR, conditions_of, device_of
from notes_hpc.problems.metasurface.data.recipe import SurfaceRecipe
from notes_hpc.problems.metasurface.physics import SurfacePhysics
from notes_hpc.problems.optics.training_ranges import HeldOut

RANGED = ("wavelength_nm", "angle_deg", "index", "limit_nm")

type _AngleDeg = Annotated[float, Field(gt=0, lt=90)]


class DeflectorRecipe(SurfaceRecipe, HeldOut):
    """Varies a plain deflector over ranges, each of which is the problem's own value unless it is given.

    The period along y keeps its ratio to the wavelength, give or take `spread`.
    """

    range_count: ClassVar[int] = len(RANGED) + 1

    wavelength_nm: tuple[PositiveFloat, PositiveFloat] | None = None
    angle_deg: tuple[_AngleDeg, _AngleDeg] | None = None
    index: tuple[PositiveFloat, PositiveFloat] | None = None
    limit_nm: tuple[NonNegativeFloat, NonNegativeFloat] | None = None  # of the solid and the gaps alike

    def _settle(self) -> None:
        if not device_of(self._problem):
            raise InputError(f"ranges and held_out are for a plain deflector: {NOT_A_DEFLECTOR}")
        own = conditions_of(self._problem)
        for name in RANGED:
            low, high = self.__dict__[name] = getattr(self, name) or (own[name], own[name])
            if low > high:
                raise InputError(f"{name} must be [low, high], not {[low, high]}")
        for corner in product((0.0, 1.0), repeat=self.range_count):  # so that a worker finds no fault
            self._deflector(self._condition(np.array(corner)))
        # All the points of a sweep within the ranges then share one dataset.
        self._problem = self._deflector(self._condition(np.full(self.range_count, 0.5)))

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"device": device_of(self._problem)}

    def _condition(self, position: Floats) -> Floats:
        ranges = [*(getattr(self, name) for name in RANGED), (1 - self.spread, 1 + self.spread)]
        low, high = np.transpose(ranges)
        return np.asarray(low + (high - low) * position)

    def _deflector(self, condition: Floats) -> SurfacePhysics:
        wavelength_nm, angle_deg, index, limit_nm, stretch = condition.tolist()
        problem, stack = self._problem, self._problem.stack
        x_nm = (
            abs(problem.order[0]) * wavelength_nm / stack.cover_index.real / math.sin(math.radians(angle_deg))
        )
        y_nm = stretch * wavelength_nm * round(stack.period_nm[1] / stack.wavelength_nm, 9)
        return problem.model_copy(
            update={
                "wavelength_nm": wavelength_nm,
                "period_nm": (x_nm, y_nm),
                "cells": problem.cells,
                "material": (index, stack.index.imag) if stack.index.imag else index,
                "substrate": stack.substrate_index,
                "cover": stack.cover_index.real,
                "min_ridge_nm": limit_nm,
                "min_gap_nm": limit_nm,
            }
        )

    def _problem_at(self, position: Floats) -> SurfacePhysics | None:
        condition = self._condition(position)
        return None if self.holds_out(*condition[:2]) else self._deflector(condition)
