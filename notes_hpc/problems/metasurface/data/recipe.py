"""Training designs for a metasurface: optima of devices much like it.

A batch begins with descents from noise. Each later descent starts from one of the better designs so far, at
a condition near that design's own, which finds better designs for its time than noise does.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from notes_hpc.arrays import Floats, Singles
from notes_hpc.errors import InputError, RunError
from notes_hpc.problems.dataset import MAX_COUNT, Count, Samples
from notes_hpc.problems.metasurface.data.coverage import conditions_of
from notes_hpc.problems.metasurface.physics import SurfacePhysics
from notes_hpc.problems.metasurface.search.descent import Start, disturbed, random_start, sketch
from notes_hpc.problems.metasurface.search.spaces import FILLS, space_of
from notes_hpc.problems.optics.training_ranges import NO_ROOM
from notes_hpc.problems.recipes.generic import ForAProblem
from notes_hpc.problems.recipes.uncounted import UncountedSolves

_KEPT_SHARE = 0.75  # of each batch's designs: the best ones
_SOLVES_PER_DESCENT = 90  # roughly, at the search's truncation
_STEP = 0.15  # from a parent's condition: the standard deviation, as a share of each range
_RIVALS = 3  # a parent is the best of as many random designs
_MOST_REFUSED_STEPS = 10_000


class _Member(NamedTuple):
    position: Floats  # of its condition, from 0 to 1 in each range
    family: int
    end: Start
    objective: float
    conditions: Mapping[str, float]


class SurfaceRecipe(ForAProblem):
    """Optimises roughly, with the periods and the thickness drawn anew for each design."""

    periodic: ClassVar[bool] = True
    training_defaults: ClassVar[Mapping[str, Any]] = {
        **ForAProblem.training_defaults,
        "latent_size": 32,
        "fourier_features": 96,
        "steps": 6000,
    }
    range_count: ClassVar[int] = 3

    batches: PositiveInt = 12
    starts: Count = 6  # from noise, in each batch
    offspring: int = Field(default=10, ge=0, le=MAX_COUNT)  # in each batch
    spread: float = Field(default=0.03, ge=0, le=0.5)  # the most that a dimension changes, as a share

    _problem: SurfacePhysics

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.starts + self.offspring, *self._problem.shape

    def batch_seconds(self) -> float:
        solves = (self.starts + self.offspring) * _SOLVES_PER_DESCENT * self._problem.corners
        return solves * self._problem.cost().seconds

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
        members = [self._member(random, None, family) for family in range(self.starts)]
        for _ in range(self.offspring):
            rivals = (members[number] for number in random.integers(len(members), size=_RIVALS))
            parent = max(rivals, key=lambda one: np.nan_to_num(one.objective, nan=-np.inf))
            members.append(self._member(random, parent, parent.family))
        _, families, ends, objectives, conditions = zip(*members, strict=True)
        if np.isnan(objectives).all():
            raise RunError(f"every design of dataset batch {batch} failed to solve")
        samples = Samples(
            np.array([end.densities for end in ends], np.float32),
            np.array(objectives),
            np.array(families),
            {name: np.array([one[name] for one in conditions]) for name in conditions[0]},
        )
        return samples.select(samples.objectives >= np.nanquantile(objectives, 1 - _KEPT_SHARE))

    def _member(self, random: np.random.Generator, parent: _Member | None, family: int) -> _Member:
        position = parent.position if parent else random.random(self.range_count)
        for _ in range(_MOST_REFUSED_STEPS):
            position = abs((position + random.normal(0, _STEP, self.range_count) + 1) % 2 - 1)
            if stated := self._problem_at(position):
                break
        else:
            raise InputError(NO_ROOM)
        problem = stated.coarse() or stated
        start = disturbed(problem, random, parent.end) if parent else random_start(problem, random)
        solves = UncountedSolves(problem, space_of)
        end = sketch(problem, solves, start)
        solves.losses(np.append(end.densities, end.angles)[None], FILLS)
        return _Member(position, family, end, solves.objective, conditions_of(problem))

    def _problem_at(self, position: Floats) -> SurfacePhysics | None:
        """Give the problem at a place in the ranges, or None if no design may be optimised there."""
        problem, (*stretches, deepening) = self._problem, 1 + self.spread * (2 * position - 1)
        changes = {"period_nm": np.multiply(problem.period_nm, stretches).tolist(), "cells": problem.cells}
        if not problem.scalars:
            changes["thickness_nm"] = float(deepening * problem.stack.thickness_nm)
        with suppress(InputError):  # as when a target would be cut off
            problem = problem.model_copy(update=changes)
        return problem
