"""What an optimiser that knows the physics may ask of the search that runs it, and the L-BFGS they share."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np

from notes_hpc.arrays import Floats, NamedArrays, Singles

GRADIENT_SOLVES = 2  # what a solve with its gradient counts for
SOLVES_TO_DESCEND = GRADIENT_SOLVES + 1  # one is always kept back, to score where a descent ends

type Loss = Callable[[Floats], tuple[float, Floats]]


class Space(NamedTuple):
    """One way to describe designs by vectors."""

    designs: Callable[[Floats], Floats]  # (batch, size) -> the (batch, *shape) designs that can be made
    with_gradient: Callable[[Floats], tuple[float, Floats]]  # one vector's objective, and its gradient


class Solves(Protocol):
    """Counted solves, as losses to minimise: NaN where one failed. `search.Evaluator` implements it."""

    budget: int
    state: NamedArrays  # as last marked, perhaps before an interruption

    @property
    def remaining(self) -> int: ...

    @property
    def least_loss(self) -> float: ...

    def losses(self, vectors: Floats, space: str) -> tuple[Floats | Singles, Floats]: ...

    def gradients(self, vectors: Floats, space: str) -> tuple[Floats, Floats]: ...

    def mark(self, state: NamedArrays) -> None: ...


class Options(NamedTuple):
    uniform_start: bool
    population: int


# It makes one start, and scores the design that it ends at.
type Optimiser = Callable[[Solves, Options, np.random.Generator], None]


class Found(NamedTuple):
    vector: Floats
    loss: float


def loss_in(space: str, solves: Solves) -> Loss:
    """A vector's loss and gradient. With too few solves left to descend, it is NaN and solves nothing."""

    def loss(vector: Floats) -> tuple[float, Floats]:
        if solves.remaining < SOLVES_TO_DESCEND:
            return math.nan, np.zeros_like(vector)
        losses, gradients = solves.gradients(vector[None], space)
        return float(losses[0]), gradients[0]

    return loss


class Descent(NamedTuple):
    vector: Floats  # the best one met
    cut_short: bool  # by its number of steps


def lbfgs(
    loss: Loss, start: Floats, *, steps: int, tolerance: float, bounds: tuple[float, float] | None = None
) -> Descent:
    """SciPy's L-BFGS-B, until a step gains less than `tolerance`, a loss is NaN or `steps` are taken."""
    from scipy.optimize import Bounds, minimize

    least, best, taken = math.inf, start, 0

    def watched(vector: Floats) -> tuple[float, Floats]:
        nonlocal least, best, taken
        taken += 1
        if taken > steps:
            raise _EndOfDescentError
        value, gradient = loss(vector)
        if math.isnan(value):
            raise _EndOfDescentError
        if value < least:
            least, best = value, vector.copy()
        return value, gradient

    options = {"ftol": tolerance, "gtol": 0, "maxfun": steps + 1, "maxiter": steps + 1}
    with suppress(_EndOfDescentError):
        box = Bounds(*bounds) if bounds else None
        minimize(watched, start, jac=True, method="L-BFGS-B", bounds=box, options=options)
    return Descent(best, taken > steps)


class _EndOfDescentError(Exception):
    """SciPy's own limits let a line search overrun them."""
