"""Solves for one start of a problem's own optimiser outside a search, as when it makes training data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from notes_hpc.arrays import Floats, NamedArrays
from notes_hpc.problems import scalars
from notes_hpc.problems.base import Problem
from notes_hpc.problems.optimisers import GRADIENT_SOLVES, Space
from notes_hpc.problems.ranking import Rank


class UncountedSolves:
    """Implements `Solves` without a budget, and keeps the last design that was scored, with its objective."""

    budget = remaining = 10**6
    gradient_solves = GRADIENT_SOLVES
    least_loss, best_rank = np.inf, Rank()  # no earlier start to beat

    def __init__(self, problem: Problem, space_of: Callable[[Any, str], Space]) -> None:
        self._problem, self._space_of = problem, space_of
        self.state: NamedArrays = {}
        self.design, self.objective = np.zeros(problem.shape), np.nan

    def losses(self, vectors: Floats, space: str, *, confirm: bool = False) -> tuple[Floats, Floats]:
        """Score one vector's design."""
        cells, values, _ = scalars.split(self._problem.scalars, vectors[0])
        [self.design] = self._space_of(self._problem, space).designs(cells[None])
        self.objective = self._problem.with_scalars(values).evaluate([self.design])[0]
        return vectors, -np.array([self.objective])

    def gradients(self, vectors: Floats, space: str, *, draft: bool = False) -> tuple[Floats, Floats]:
        """Give each vector's loss and gradient."""
        objectives, gradients = zip(
            *map(self._space_of(self._problem, space).with_gradient, vectors), strict=True
        )
        return -np.array(objectives), -np.array(gradients)

    def constrained_losses(
        self, vectors: Floats, space: str, *, confirm: bool = False
    ) -> tuple[Floats, Floats]:
        """Do as `losses`, for a problem that has no constraints."""
        return vectors, self.losses(vectors, space)[1][:, None]

    def constrained_gradients(
        self, vectors: Floats, space: str, *, draft: bool = False
    ) -> tuple[Floats, Floats]:
        """Do as `gradients`, for a problem that has no constraints."""
        losses, gradients = self.gradients(vectors, space)
        return losses[:, None], gradients[:, None]

    def mark(self, state: NamedArrays) -> None:
        """Keep the optimiser's state."""
        self.state = state
