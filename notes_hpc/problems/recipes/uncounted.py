"""Solves for one start of a problem's own optimiser outside a search, as when it makes training data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from notes_hpc.arrays import Floats, NamedArrays
from notes_hpc.problems import scalars
from notes_hpc.problems.base import Problem
from notes_hpc.problems.optimisers import Space


class UncountedSolves:
    """Implements `Solves` without a budget, and keeps the last design that was scored, with its objective."""

    budget = remaining = 10**6
    least_loss = np.inf  # no earlier start to beat

    def __init__(self, problem: Problem, space_of: Callable[[Any, str], Space]) -> None:
        self._problem, self._space_of = problem, space_of
        self.state: NamedArrays = {}
        self.design, self.objective = np.zeros(problem.shape), np.nan

    def losses(self, vectors: Floats, space: str) -> tuple[Floats, Floats]:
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

    def mark(self, state: NamedArrays) -> None:
        """Keep the optimiser's state."""
        self.state = state
