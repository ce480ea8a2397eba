"""What an optimiser that knows the physics may ask of the search that runs it, and the L-BFGS they share."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np

from notes_hpc.arrays import Floats, NamedArrays, Singles

GRADIENT_SOLVES = 2  # what a solve with its gradient counts for
SOLVES_TO_DESCEND = GRADIENT_SOLVES + 1  # one is always kept back, to score where a descent ends
_MAX_STEEPENING = 10  # of the gradient, over its length at the start of L-BFGS

type Loss = Callable[[Floats], tuple[float, Floats]]


class Space(NamedTuple):
    """One way to describe designs by vectors."""

    designs: Callable[[Floats], Floats]  # (batch, size) -> the (batch, *shape) designs that can be made
    with_gradient: Callable[[Floats], tuple[float, Floats]]  # one vector's objective, and its gradient


class Solves(Protocol):
    """A run's counted solves, as losses to minimise, with NaN for a failure. `Evaluator` implements it."""

    budget: int
    state: NamedArrays  # as last marked, perhaps before an interruption

    @property
    def remaining(self) -> int:
        """The number of solves that are left in the budget."""

    @property
    def least_loss(self) -> float:
        """The least loss so far of a design that could be the run's result."""

    def losses(self, vectors: Floats, space: str) -> tuple[Floats | Singles, Floats]:
        """Score as many (batch, size) vectors as the budget allows, and give them with their losses."""

    def gradients(self, vectors: Floats, space: str, *, draft: bool = False) -> tuple[Floats, Floats]:
        """Give the losses and gradients of as many (batch, size) vectors as the budget allows.

        A `draft` is in a space of coarser designs, and so can never be the result.
        """

    def mark(self, state: NamedArrays) -> None:
        """Save the state from which a resumed search must carry on."""


class Options(NamedTuple):
    """The keys of [search] that a problem's own optimiser reads."""

    uniform_start: bool
    population: int


# It makes one start, and scores the design that it ends at.
type Optimiser = Callable[[Solves, Options, np.random.Generator], None]


class Found(NamedTuple):
    """Where a local search ended, and its loss."""

    vector: Floats
    loss: float


def loss_in(space: str, solves: Solves, *, draft: bool = False) -> Loss:
    """Make a function that gives a vector's loss and gradient, or NaN once too few solves are left."""

    def loss(vector: Floats) -> tuple[float, Floats]:
        if solves.remaining < SOLVES_TO_DESCEND:
            return math.nan, np.zeros_like(vector)
        losses, gradients = solves.gradients(vector[None], space, draft=draft)
        return float(losses[0]), gradients[0]

    return loss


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
