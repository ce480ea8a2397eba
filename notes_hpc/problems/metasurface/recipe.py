"""Training designs for a metasurface: optima of devices much like it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from notes_hpc.arrays import Singles
from notes_hpc.errors import InputError
from notes_hpc.problems.dataset import Count, Samples
from notes_hpc.problems.metasurface.physics import SurfacePhysics
from notes_hpc.problems.metasurface.search.descent import descend_from_noise
from notes_hpc.problems.metasurface.search.spaces import space_of
from notes_hpc.problems.optimisers import Options
from notes_hpc.problems.recipes.generic import ForAProblem
from notes_hpc.problems.recipes.uncounted import UncountedSolves

_KEPT_SHARE = 0.75  # of each batch's starts: the best ones
_SOLVES_PER_START = 170  # roughly, at the search's truncation


class SurfaceRecipe(ForAProblem):
    """Descends from noise as `topopt` does, with the periods and the thickness drawn anew for each start."""

    periodic: ClassVar[bool] = True
    training_defaults: ClassVar[Mapping[str, Any]] = {
        **ForAProblem.training_defaults,
        "latent_size": 32,
        "fourier_features": 96,
        "steps": 6000,
    }

    batches: PositiveInt = 16
    starts: Count = 8  # in each batch
    spread: float = Field(default=0.03, ge=0, le=0.5)  # the most that a dimension changes, as a share

    _problem: SurfacePhysics

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.starts, *self._problem.shape

    def batch_seconds(self) -> float:
        return self.starts * _SOLVES_PER_START * self._problem.corners * self._problem.cost().seconds

    def align(self, designs: Singles) -> Singles:
        """Shift each design so that its solid is centred, as far as a mirror allows."""
        if self._problem.has_own_merit:  # a shift changes the orders' phases, on which a merit may depend
            return designs
        aligned = designs.copy()
        for design in aligned:
            for axis, (name, cells) in enumerate(zip("xy", design.shape, strict=True)):
                centre = design.sum(axis=1 - axis) @ np.exp(2j * np.pi * (np.arange(cells) + 0.5) / cells)
                if name not in self._problem.stack.mirror:
                    design[:] = np.roll(design, round(np.angle(-centre) * cells / (-2 * np.pi)), axis)
                elif centre.real > 0:  # half of an odd number of cells falls between two shifts
                    design[:] = (np.roll(design, cells // 2, axis) + np.roll(design, -(cells // 2), axis)) / 2
        return aligned

    def generate(self, batch: int) -> Samples:
        random = np.random.default_rng([self.seed, batch])
        problems = [self._nearby(random) for _ in range(self.starts)]
        ends = [UncountedSolves(problem, space_of) for problem in problems]
        for problem, solves in zip(problems, ends, strict=True):
            descend_from_noise(problem, solves, Options(uniform_start=False, population=1), random)
        designs, objectives = (
            np.array([one.design for one in ends], np.float32),
            np.array([one.objective for one in ends]),
        )
        x_nm, y_nm = np.transpose([problem.period_nm for problem in problems])
        samples = Samples(
            designs, objectives, np.arange(self.starts), {"period_x_nm": x_nm, "period_y_nm": y_nm}
        )
        return samples.select(objectives >= np.nanquantile(objectives, 1 - _KEPT_SHARE))

    def _nearby(self, random: np.random.Generator) -> SurfacePhysics:
        problem, (*stretches, deepening) = self._problem, 1 + random.uniform(-self.spread, self.spread, 3)
        changes = {"period_nm": np.multiply(problem.period_nm, stretches).tolist(), "cells": problem.cells}
        if not problem.scalars:
            changes["thickness_nm"] = float(deepening * problem.stack.thickness_nm)
        with suppress(InputError):  # as when a target would be cut off
            problem = problem.model_copy(update=changes)
        return problem.coarse() or problem
