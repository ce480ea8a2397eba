"""Training designs for a problem that brings no recipe of its own."""

import math
import zlib
from collections.abc import Mapping
from contextlib import suppress
from contextvars import copy_context
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, PrivateAttr

from notes_hpc.arrays import Floats, Singles
from notes_hpc.errors import InputError, RunError
from notes_hpc.numerics.resampling import resampled
from notes_hpc.problems.base import NUMERICAL_FAILURES, Problem
from notes_hpc.problems.dataset import MAX_COUNT, Count, DatasetRecipe, Samples
from notes_hpc.problems.mma_descent import mma_descent
from notes_hpc.problems.optimisers import SOLVES_TO_DESCEND, lbfgs
from notes_hpc.problems.ranking import violations
from notes_hpc.settings import digest, files_located_by, locate_file

_ENOUGH_DESIGNS = 256  # fewer are made up to this many by perturbed copies
_LEAST_FRACTION = 0.02  # keeps a solid or empty cell's logit within reach of a perturbation
_PERTURBATION_LOGITS = 2.5
_BLUR_CELLS = 0.7  # so that a perturbation moves edges sooner than it opens holes
_SHARPENING = 3.0
_SECONDS_PER_CELL = 1e-6


class ForAProblem(DatasetRecipe):
    """A recipe that makes designs for one job's problem, and pads a small set with perturbed copies."""

    training_defaults: ClassVar[Mapping[str, Any]] = {
        "validation_fraction": 0.0,  # there are too few designs to spare any
        "branch_widths": (64, 64),
        "trunk_widths": (96, 96),
        "basis_size": 96,
        "fourier_scale": 5.0,
        "steps": 2000,
        "designs_per_step": 64,
        "cells_per_step": 512,
        "learning_rate": 8e-3,
        "latent_noise": 0.2,
    }

    feature_size: float = Field(default=0.06, gt=0, le=10)  # of random fields, as a share of the longest side

    _problem: Problem

    @classmethod
    def of(cls, problem: Problem, /, **table: Any) -> Self:
        """Build the recipe of a job's [dataset] table for its problem."""
        recipe = cls(**table)
        recipe._problem = problem
        recipe._settle()
        return recipe

    def _settle(self) -> None:
        """Check the table against the problem."""

    def identity(self) -> dict[str, Any]:
        made_for = digest({"revision": self._problem.revision, "settings": self._problem.identity()})
        return super().identity() | {"made_for": made_for}

    def _field(self, random: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        """Draw smooth noise of unit variance, at a random length near `feature_size`."""
        from scipy.ndimage import gaussian_filter

        length_cells = self.feature_size * max(shape) * random.uniform(0.4, 1.2)
        field: Floats = gaussian_filter(random.standard_normal(shape), length_cells, mode=self._edges)
        return field / math.sqrt(np.mean(field**2))

    @property
    def _edges(self) -> Any:
        return "wrap" if self.periodic else "reflect"

    def variants(self, designs: Singles) -> list[Singles]:
        """Make perturbed copies, so that even a handful of designs spans a latent space."""
        from scipy.ndimage import gaussian_filter
        from scipy.special import logit

        random = np.random.default_rng([self.seed, zlib.crc32(designs.tobytes())])
        shape = self._problem.shape
        fractions = resampled(designs, shape).astype(np.float64).clip(_LEAST_FRACTION, 1 - _LEAST_FRACTION)
        logits = np.array([gaussian_filter(logit(one), _BLUR_CELLS, mode=self._edges) for one in fractions])

        def perturbed() -> Singles:
            noise = _PERTURBATION_LOGITS * np.array([self._field(random, shape) for _ in designs])
            copies = self._problem.designs_of(_SHARPENING * (logits + noise))
            return resampled(copies.astype(np.float32), designs.shape[1:])

        return [perturbed() for _ in range(math.ceil(_ENOUGH_DESIGNS / len(designs)) - 1)]


class SmoothRecipe(ForAProblem):
    """Smooth random shapes, for a problem without gradients.

    They train a first decoder, whose searches then replace them.
    """

    is_placeholder: ClassVar[bool] = True

    recipe: Literal["smooth"] = "smooth"
    batches: PositiveInt = 1

    def generate(self, batch: int) -> Samples:
        random, count = np.random.default_rng([self.seed, batch]), _ENOUGH_DESIGNS
        fields = np.array([self._field(random, self._problem.shape) for _ in range(count)])
        designs = self._problem.designs_of(_SHARPENING * _PERTURBATION_LOGITS * fields)
        return Samples(designs.astype(np.float32), np.full(count, np.nan), np.arange(count), {})

    def batch_seconds(self) -> float:
        return _SECONDS_PER_CELL * _ENOUGH_DESIGNS * math.prod(self._problem.shape)


class DescentRecipe(ForAProblem):
    """Optima of L-BFGS, or under constraints of MMA, from smooth random starts. It needs gradients."""

    revision: ClassVar[int] = 2

    batches: PositiveInt = 16
    starts: Count = 4  # in each batch
    solves: int = Field(default=120, ge=SOLVES_TO_DESCEND, le=MAX_COUNT)  # a start; a gradient is two
    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)  # drawn anew for each start

    _files: dict[str, Path] = PrivateAttr(default_factory=dict)  # that the problem reads, for the workers

    def _settle(self) -> None:
        for name, (low, high) in self.ranges.items():
            if low > high or not isinstance(getattr(self._problem, name, 0.0), float):
                raise InputError(f"ranges.{name} must be [low, high], for a setting that is a float")
        in_the_job = copy_context()
        with files_located_by(lambda name: self._files.setdefault(name, in_the_job.run(locate_file, name))):
            lowest, middle, highest = (
                self._at(
                    {name: (1 - share) * low + share * high for name, (low, high) in self.ranges.items()}
                )
                for share in (0, 0.5, 1)
            )
        if lowest.shape != highest.shape:
            raise InputError("ranges cannot vary the shape of a design")
        self._problem = middle  # so that a sweep over these settings shares one dataset

    def _at(self, condition: Mapping[str, float]) -> Problem:
        given = {name: value for name, value in self._problem if name in self._problem.model_fields_set}
        return type(self._problem)(**given | dict(condition)) if condition else self._problem

    def generate(self, batch: int) -> Samples:
        random = np.random.default_rng([self.seed, batch])
        conditions = {name: random.uniform(*self.ranges[name], self.starts) for name in sorted(self.ranges)}
        with files_located_by(self._files.__getitem__):
            problems = [
                self._at({name: float(values[start]) for name, values in conditions.items()})
                for start in range(self.starts)
            ]
        designs = np.array([self._descend(one, self._field(random, one.shape)) for one in problems])
        values = np.array(
            [one.score_with_constraints(design) for one, design in zip(problems, designs, strict=True)]
        )
        if not (solved := ~np.isnan(values[:, 0])).any():
            raise RunError(f"every design of dataset batch {batch} failed to solve")
        scores = np.where(violations(values[:, 1:]) > 0, np.nan, values[:, 0])
        return Samples(designs.astype(np.float32), scores, np.arange(self.starts), conditions).select(solved)

    def _descend(self, problem: Problem, start: Floats) -> Floats:
        steps, taken = (self.solves - 1) // problem.gradient_solves, count()
        signs = np.append(-1.0 if problem.maximise else 1.0, np.ones(len(problem.constraint_names)))

        def solve(logits: Floats) -> tuple[Floats, Floats]:
            if next(taken) < steps:
                with suppress(*NUMERICAL_FAILURES):
                    values, gradients = problem.gradients_of(logits.reshape(start.shape).copy())
                    if np.isfinite(values).all() and np.isfinite(gradients).all():
                        return signs * values, signs[:, None] * gradients.reshape(len(signs), -1)
            return np.full(1, np.nan), np.zeros((1, len(logits)))

        def loss(logits: Floats) -> tuple[float, Floats]:
            (value,), (gradient,) = solve(logits)
            return float(value), gradient

        problem.prepare()
        if problem.constraint_names:
            logits = mma_descent(solve, start.ravel(), tolerance=0).vector
        else:
            logits = lbfgs(loss, start.ravel(), steps=steps, tolerance=0).vector
        design: Floats = problem.designs_of(logits.reshape(1, *start.shape))[0]
        return design

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (self.starts, *design_shape)

    def batch_seconds(self) -> float:
        return self.starts * self.solves * self._problem.corners * self._problem.cost().core_seconds


def usual_recipe(problem: Problem, table: Mapping[str, Any]) -> DatasetRecipe:
    """Return the problem's own recipe for this table, or else the generic one that suits the problem."""
    generic = SmoothRecipe if problem.why_no_gradient() else DescentRecipe
    return problem.dataset_recipe(table) or generic.of(problem, **table)
