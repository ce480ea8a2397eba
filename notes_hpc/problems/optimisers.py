"""What an optimiser that knows the physics may ask of the search that runs it, and the L-BFGS they share."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from notes_hpc.arrays import Floats, NamedArrays, Singles
from notes_hpc.problems.ranking import Rank

GRADIENT_SOLVES = 2  # what a solve with its gradient counts for, unless it has constraints
SOLVES_TO_DESCEND = GRADIENT_SOLVES + 1  # one is always kept back, to score where a descent ends
_MAX_STEEPENING = 10  # of the gradient, over its length at the start of L-BFGS

type Loss = Callable[[Floats], tuple[float, Floats]]
type ConstrainedLoss = Callable[[Floats], tuple[Floats, Floats]]  # the loss and m constraints, row by row


class Space(NamedTuple):
    """One way to describe designs by vectors."""

    designs: Callable[[Floats], Floats]  # (batch, size) -> the (batch, *shape) designs that can be made
    # One vector's objective and gradient. With m constraints, their shapes are (1 + m,) and (1 + m, size).
    with_gradient: Callable[[Floats], tuple[Any, Floats]]


class Solves(Protocol):
    """A run's counted solves, as losses to minimise, with NaN for a failure. `Evaluator` implements it."""

    budget: int
    gradient_solves: int  # what one vector's gradients count for
    state: NamedArrays  # as last marked, perhaps before an interruption

    @property
    def remaining(self) -> int:
        """The number of solves that are left in the budget."""

    @property
    def least_loss(self) -> float:
        """The least loss so far of a feasible design that could be the run's result."""

    @property
    def best_rank(self) -> Rank:
        """The rank of the design that the run would report now, which may be infeasible."""

    def losses(
        self, vectors: Floats, space: str, *, confirm: bool = False
    ) -> tuple[Floats | Singles, Floats]:
        """Score as many (batch, size) vectors as the budget allows, and give them with their losses.

        With `confirm`, the best is solved finely even if its coarse loss sets no record.
        """

    def gradients(self, vectors: Floats, space: str, *, draft: bool = False) -> tuple[Floats, Floats]:
        """Give the losses and gradients of as many (batch, size) vectors as the budget allows.

        A `draft` is a solve of a coarser or relaxed design, and so can never be the result.
        """

    def constrained_losses(
        self, vectors: Floats, space: str, *, confirm: bool = False
    ) -> tuple[Floats | Singles, Floats]:
        """Do as `losses`, but give (batch, 1 + m) values: each loss, followed by its m constraints."""

    def constrained_gradients(
        self, vectors: Floats, space: str, *, draft: bool = False
    ) -> tuple[Floats, Floats]:
        """Do as `gradients`, but give (batch, 1 + m) values and their (batch, 1 + m, size) gradients."""

    def mark(self, state: NamedArrays) -> None:
        """Save the state from which a resumed search must carry on."""


class Options(NamedTuple):
    """The keys of [search] that a problem's own optimiser reads."""

    uniform_start: bool
    population: int


# It makes one start, and scores the design that it ends at.
type Optimiser = Callable[[Solves, Options, np.random.Generator], None]


class Found(NamedTuple):
    """Where a local search ended, its loss, and by how much it breaks a constraint."""

    vector: Floats
    loss: float
    violation: float = 0.0

    @classmethod
    def of(cls, vector: Floats, values: Floats) -> Self:
        """Describe a vector by its (1 + m,) loss and constraints."""
        rank = Rank.of(values)
        return cls(vector, rank.loss, rank.violation)

    @property
    def rank(self) -> Rank:
        """Its place among other designs."""
        return Rank(self.violation, self.loss)


def can_descend(solves: Solves) -> bool:
    """Say whether the budget allows another gradient, and then a solve to score where the descent ends."""
    return solves.remaining > solves.gradient_solves


def loss_in(space: str, solves: Solves, *, draft: bool = False) -> Loss:
    """Make a function that gives a vector's loss and gradient, or NaN once too few solves are left."""

    def loss(vector: Floats) -> tuple[float, Floats]:
        if not can_descend(solves):
            return math.nan, np.zeros_like(vector)
        losses, gradients = solves.gradients(vector[None], space, draft=draft)
        return float(losses[0]), gradients[0]

    return loss


def values_in(space: str, solves: Solves, *, draft: bool = False) -> ConstrainedLoss:
    """Make a function like that of `loss_in`, which gives a row for the loss and one for each constraint.

    Once too few solves are left, it gives a single row, whose value is NaN.
    """

    def values(vector: Floats) -> tuple[Floats, Floats]:
        if not can_descend(solves):
            return np.full(1, np.nan), np.zeros((1, len(vector)))
        (rows,), (gradients,) = solves.constrained_gradients(vector[None], space, draft=draft)
        return rows, gradients

    return values


class Descent(NamedTuple):
    """The result of `lbfgs`."""

    vector: Floats  # the best one met
    cut_short: bool  # by its number of steps


def lbfgs(
    loss: Loss, start: Floats, *, steps: int, tolerance: float, bounds: tuple[float, float] | None = None
) -> Descent:
    """Minimise `loss` by SciPy's L-BFGS-B, taking the same steps whatever the unit of the loss.

    The first step has length 1, so scale the vector to suit. The descent ends when an iteration gains no
    more than `tolerance` times the loss's magnitude, when a loss is NaN, or after `steps` calls of `loss`.
    """
    from scipy.linalg import norm
    from scipy.optimize import Bounds, OptimizeResult, minimize

    least, best, taken = math.inf, start, 0
    latest: tuple[Floats, float, Floats] | None = None  # a vector, its loss and its gradient
    unit = previous = math.nan

    def rescaled(vector: Floats) -> tuple[float, Floats]:
        nonlocal least, best, taken, latest, unit, previous
        if latest is None or not np.array_equal(vector, latest[0]):
            taken += 1
            if taken > steps:
                raise _EndOfDescentError
            latest = vector.copy(), *loss(vector)
        vector, value, gradient = latest
        if math.isnan(value):
            raise _EndOfDescentError
        if value < least:
            least, best = value, vector
        if math.isnan(unit):  # until SciPy knows any curvature, its step is the gradient itself
            unit = float(norm(gradient, check_finite=False)) or 1.0
            previous = value / unit
        return value / unit, gradient / unit

    def after_iteration(intermediate_result: OptimizeResult) -> None:
        nonlocal previous, unit
        if previous - intermediate_result.fun <= tolerance * abs(previous):  # `ftol` is absolute below 1
            raise _EndOfDescentError
        previous = intermediate_result.fun
        if latest and norm(latest[2], check_finite=False) > _MAX_STEEPENING * unit:
            unit = math.nan
            raise StopIteration  # it has left a plateau, so it starts again in a larger unit

    options = {"ftol": 0, "gtol": 0, "maxfun": math.inf, "maxiter": math.inf}
    box = Bounds(*bounds) if bounds else None
    with suppress(_EndOfDescentError):
        while math.isnan(unit):
            minimize(
                rescaled,
                best,
                jac=True,
                method="L-BFGS-B",
                bounds=box,
                callback=after_iteration,
                options=options,
            )
    return Descent(best, taken > steps)


class _EndOfDescentError(Exception):
    """SciPy's own limits let a line search overrun them."""
