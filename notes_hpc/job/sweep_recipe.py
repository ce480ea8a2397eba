"""One dataset for a whole sweep: short searches at conditions that are spread over the sweep's ranges.

A batch goes from each condition to a near one, and starts there from the best of its earlier designs. Good
designs change slowly with the condition, so what one search finds serves the next.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from notes_hpc.arrays import Floats, Singles
from notes_hpc.errors import InputError, RunError
from notes_hpc.numerics.resampling import resampled
from notes_hpc.problems import scalars
from notes_hpc.problems.base import Problem
from notes_hpc.problems.dataset import Count, DatasetRecipe, Samples
from notes_hpc.problems.kinds import knows_constraints
from notes_hpc.problems.optimisers import Found
from notes_hpc.problems.recipes.generic import ForAProblem
from notes_hpc.problems.recipes.ranges import Ranges, Span, short_tour
from notes_hpc.problems.sweep_physics import SweepPhysics
from notes_hpc.search.evaluator import Evaluator
from notes_hpc.search.scorer import LocalScorer
from notes_hpc.settings import digest

_MOST_HYPERCUBES = 10  # that are drawn in search of enough valid conditions
_SCREENED = 16  # of a batch's latest designs, at each condition
_CARRIED = 2  # the best of them, from which descents start
_KEPT = 3  # at each condition: the last designs that were the best so far
_OFFSPRING_SHARE = 0.4  # of the other starts
_LEAST_FRACTION = 0.002  # keeps the logits of a solid or empty cell finite
_STEP_COST_SOLVES = 2  # with the optimiser's own work


class SweepRecipe(DatasetRecipe):
    """Optimises cheap versions of a sweep's problem over its ranges, by the problem's own refiner."""

    recipe: Literal["sweep"] = "sweep"
    batches: PositiveInt = 4
    conditions: int = Field(default=48, ge=1, le=1000)  # after which further batches go round again
    conditions_per_batch: Count = 12
    solves: int | None = Field(default=None, ge=20, le=100_000)  # at a condition, for each of its corners
    ranges: Ranges = Field(default_factory=dict)  # those that are not given are the sweep's own

    _physics: SweepPhysics[Any]
    _span: Span
    _problems: list[Problem]

    @classmethod
    def over(cls, problems: Sequence[Problem], /, **table: Any) -> Self:
        """Build the recipe of a [dataset] table for a sweep's problems, which are of one class."""
        recipe, problem_class = cls(**table), type(problems[0])
        if not (physics := problems[0].sweep_physics()):
            raise InputError("recipe = 'sweep' is for gratings, metasurfaces and structures")
        if not knows_constraints(problems[0], "refiner"):
            raise InputError("recipe = 'sweep' cannot keep to the constraints that a subclass adds")
        span = Span.of(map(physics.settings_of, problems), recipe.ranges)
        random, refusal = np.random.default_rng(recipe.seed), None
        places: list[Floats] = []
        drawn: list[Problem] = []
        for _ in range(_MOST_HYPERCUBES):
            for place, settings in span.draws(recipe.conditions - len(drawn), random):
                try:
                    drawn.append(physics.cheap_problem(problem_class, settings))
                    places.append(place)
                except InputError as error:  # as where settings that must change together are drawn apart
                    refusal = error
        if not drawn:
            raise InputError(f"no condition that was drawn from the sweep's ranges is valid: {refusal}")
        recipe._physics, recipe._span = physics, span
        recipe._problems = [drawn[row] for row in short_tour(np.array(places))]
        return recipe

    @property
    def varies(self) -> bool:
        """Whether the sweep has more than one condition."""
        return bool(self._span.ranges) or len(self._span.cases) > 1

    @property
    def periodic(self) -> bool:  # type: ignore[override]
        """Whether the problem's designs wrap around."""
        return self._physics.periodic

    @property
    def training_defaults(self) -> Mapping[str, Any]:  # type: ignore[override]
        """A short training, since a polish follows whatever the decoder draws."""
        return {**ForAProblem.training_defaults, "latent_size": 48, **self._physics.training_defaults}

    def identity(self) -> dict[str, Any]:
        made_for = digest({"problems": [[one.revision, one.identity()] for one in self._problems]})
        ranges = {name: list(ends) for name, ends in self._span.ranges.items()}
        return super().identity() | {"ranges": ranges, "made_for": made_for}

    def align(self, designs: Singles) -> Singles:
        return self._physics.align(self._problems[0], designs)

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        return _KEPT * self.conditions_per_batch, *self._grid

    def batch_seconds(self) -> float:
        seconds = [self._solves_for(one) * one.cost().seconds for one in self._problems]
        return _STEP_COST_SOLVES * self.conditions_per_batch * sum(seconds) / len(seconds)

    def generate(self, batch: int) -> Samples:
        random = np.random.default_rng([self.seed, batch])
        designs, objectives, conditions = np.empty((0, *self._grid), np.float32), [], []
        for number in range(batch * self.conditions_per_batch, (batch + 1) * self.conditions_per_batch):
            problem = self._problems[number % len(self._problems)]
            earlier = resampled(designs[-_SCREENED:], problem.shape, periodic=self.periodic)
            for design, objective in list(self._improvements(problem, earlier, random))[-_KEPT:]:
                on_grid = resampled(design[None].astype(np.float32), self._grid, periodic=self.periodic)
                designs = np.concatenate([designs, on_grid.clip(0, 1)])
                objectives.append(objective)
                conditions.append(self._physics.conditions_of(problem))
        if not conditions:
            raise RunError(f"every design of dataset batch {batch} failed to solve")
        columns = {name: np.array([one[name] for one in conditions]) for name in conditions[0]}
        # A batch's designs descend from one another, so they are one family.
        return Samples(self.align(designs), np.array(objectives), np.zeros(len(designs), np.int64), columns)

    @property
    def _grid(self) -> tuple[int, ...]:
        return max((one.shape for one in self._problems), key=math.prod)

    def _solves_for(self, problem: Problem) -> int:
        if self.solves:
            return self.solves * problem.corners
        return max(round(self._physics.budget_share * problem.default_solves), 100 * problem.corners)

    def _improvements(
        self, problem: Problem, earlier: Singles, random: np.random.Generator
    ) -> Iterator[tuple[Floats, float]]:
        """Search at one condition, and yield each descent's design that beats those before it."""
        refiner, solves = problem.refiner(), _evaluator(problem, self._solves_for(problem))
        assert refiner
        fractions = earlier.astype(np.float64).clip(_LEAST_FRACTION, 1 - _LEAST_FRACTION)
        logits = np.log(fractions / (1 - fractions))
        angles = [scalars.random_angles(problem.scalars, random) for _ in logits]
        carried = []
        if len(logits):
            screening = _evaluator(problem, len(logits) * problem.corners)
            _, losses = screening.losses(np.array(list(map(np.append, logits, angles))), "pixels")
            order = np.argsort(losses, kind="stable")[:_CARRIED]
            carried = [refiner.start(logits[row]) for row in order]
            if problem.scalars:  # otherwise a start keeps its refiner's own shape
                carried = [np.append(start, angles[row]) for start, row in zip(carried, order, strict=True)]
        best = Found(np.empty(0), math.inf, math.inf)
        for number in count():
            before, remaining = solves.best_rank, solves.remaining
            if number < len(carried):
                start: Floats | None = carried[number]
            elif best.vector.size and random.random() < _OFFSPRING_SHARE:
                start = refiner.offspring(random, best.vector, [best.vector])
            else:
                start = refiner.fresh_start(solves, random, number)
            assert start is not None
            solves.mark({})
            found = refiner.descend(solves, start, best.rank.feasible_loss)
            if math.isfinite(found.loss) and found.rank < best.rank:
                best = found
            if solves.best_rank < before:
                vector, objective, space, _ = solves.best()
                cells = scalars.split(problem.scalars, vector).cells.astype(np.float64)
                [design] = problem.space(space).designs(cells[None])
                yield design, math.nan if solves.best_rank.violation else objective
            if solves.remaining == remaining or solves.remaining <= solves.gradient_solves:
                return


def _evaluator(problem: Problem, solves: int) -> Evaluator:
    return Evaluator(
        LocalScorer(problem, None).score,
        latent_size=0,
        budget=solves,
        maximise=problem.maximise,
        corners=problem.corners,
        constraint_count=len(problem.constraint_names),
        gradient_solves=problem.gradient_solves,
        relaxed_gradients=problem.thresholds,
    )


def recipe_for_sweep(problems: Sequence[Problem]) -> SweepRecipe | None:
    """Give the recipe that an empty [dataset] table means, or None if each problem has its usual one."""
    first = problems[0]
    # A user's subclass that brings a recipe of its own keeps it.
    if len(problems) > 1 and first.dataset_recipe.__module__ == first.sweep_physics.__module__:
        with suppress(InputError):
            return recipe if (recipe := SweepRecipe.over(problems)).varies else None
    return None
