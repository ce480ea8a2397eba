"""The one order in which designs and runs are ranked: the feasible ones first, and then by their loss."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from notes_hpc.arrays import Floats, Integers

FEASIBILITY_COLUMNS = ("feasible", "violation")  # in the row of a run that has constraints


def violations(constraints: ArrayLike) -> Floats:
    """Give the largest of each design's (..., m) constraints, or 0 if all of them hold."""
    return np.asarray(np.asarray(constraints, np.float64).max(axis=-1, initial=0.0))


def violation_of(row: Mapping[str, Any]) -> float:
    """Give the violation of a run's design from its row, which is 0 for a problem without constraints."""
    return float(row.get("violation", 0.0)) if row.get("feasible") is False else 0.0


def best_first(losses: ArrayLike, violations: ArrayLike) -> Integers:
    """Give the indices that sort designs by violation and then by loss. Ties keep their order.

    A failed design, whose loss is NaN, comes last.
    """
    return np.lexsort((np.asarray(losses), np.where(np.isnan(losses), np.inf, violations)))


class Rank(NamedTuple):
    """One design's place in the order of `best_first`. The lesser of two ranks is the better."""

    violation: float = math.inf
    loss: float = math.inf

    @classmethod
    def of(cls, values: Floats) -> Self:
        """Rank a design by its loss and constraints, of shape (1 + m,)."""
        return cls() if math.isnan(values[0]) else cls(float(violations(values[1:])), float(values[0]))

    @classmethod
    def of_run(cls, run: Mapping[str, Any]) -> Self:
        """Rank a finished run by its stored attributes."""
        objective = run["row"]["objective"]
        return cls(violation_of(run["row"]), -objective if run["maximise"] else objective)

    @property
    def feasible_loss(self) -> float:
        """The loss, or infinity if the design breaks a constraint."""
        return math.inf if self.violation else self.loss


def order_of(values: Floats) -> Integers:
    """Apply `best_first` to (batch, 1 + m) losses and constraints."""
    return best_first(values[:, 0], violations(values[:, 1:]))
