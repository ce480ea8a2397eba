"""The method of moving asymptotes (MMA), as an explicit state and a step.

It follows Svanberg, Int. J. Numer. Methods Eng. 24, 359 (1987), with the strictly convex terms of his
"MMA and GCMMA - two methods for nonlinear optimization" (2007). Each step minimises a separable convex model
of the loss under like models of the constraints. That is done in the dual, which has one unknown for each
constraint, so a step's cost is linear in the number of variables.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.numerics.compiling import compiled

_WIDEN, _NARROW = 1.2, 0.7  # the asymptotes, for a variable that keeps its direction or reverses it
_MOST_REACH = 10.0  # of the box's width
_NEAREST_APPROACH = 0.9  # of the way to an asymptote
_OPPOSED_SHARE, _LEAST_CURVATURE = 1e-3, 1e-5
# Each row is divided by its change across the box, so these two have no unit.
_MOST_MULTIPLIER = 1e4  # what a violation costs when the constraints' models cannot all be met
_DUAL_TOLERANCE = 1e-10
_MOST_NEWTON_STEPS, _MOST_LINE_STEPS = 100, 60
_BLOCK = 256  # partial sums kept side by side, which vectorises without reordering any of them


class MmaState(NamedTuple):
    """All that MMA carries from one step to the next. Every field is an array, so it can be stored."""

    vector: Floats  # where to solve next
    last_move: Floats
    earlier_move: Floats
    reach: Floats  # from each variable to its two asymptotes, as a share of the box's width
    multipliers: Floats  # of the last step's constraints, from which the next dual solve starts

    @classmethod
    def start(cls, vector: Floats, reach: float = 0.5) -> Self:
        """Begin at a flat `vector`, which must lie within the bounds."""
        still = np.zeros(len(vector))
        return cls(np.array(vector, np.float64), still, still, np.full(len(vector), reach), np.empty(0))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> Self:
        """Pick the state out of a mapping that holds the result of `_asdict`."""
        return cls(*(arrays[name] for name in cls._fields))


def mma_step(
    state: MmaState,
    values: Floats,
    gradients: Floats,
    *,
    bounds: tuple[float | Floats, float | Floats] = (0.0, 1.0),
    move: float = 0.2,
    least_reach: float = 1e-4,
) -> MmaState:
    """Take one step from `state.vector`, given finite (1 + m,) values and (1 + m, size) gradients there.

    Row 0 is the loss, and the others are constraints that hold at or under 0. The step does not depend on
    any row's unit. If the constraints cannot be met within the step, it brings them as near as it can.
    `move` limits each variable's change and `least_reach` its asymptotes, as shares of the box's width.
    """
    low, high = bounds
    width = high - low
    turns = np.sign(state.last_move) * np.sign(state.earlier_move)
    factors = np.array([_NARROW, 1.0, _WIDEN])[turns.astype(np.intp) + 1]
    reach = (state.reach * factors).clip(least_reach, _MOST_REACH)
    distances = reach * width

    slopes = np.multiply(gradients, width, order="C")
    units = abs(slopes).sum(axis=1)
    units[units == 0] = np.inf  # no step can change such a row, so it is left out
    slopes /= units[:, None]
    curvatures = _OPPOSED_SHARE * abs(slopes) + _LEAST_CURVATURE / len(reach)
    rising, falling = ((np.maximum(sign * slopes, 0) + curvatures) * reach for sign in (1, -1))
    # The unknowns are the shares of the way to the upper asymptotes.
    limit = np.minimum(_NEAREST_APPROACH, move / reach)
    least = np.maximum(-limit, (low - state.vector) / distances)
    most = np.minimum(limit, (high - state.vector) / distances)
    shares, levels = np.empty(len(reach)), values[1:] / units[1:]

    def dual(multipliers: Floats) -> tuple[Floats, Floats]:
        changes, stiffness = _minimise_model(rising, falling, least, most, multipliers, shares)
        return levels + changes, stiffness

    known = state.multipliers if len(state.multipliers) == len(levels) else np.ones(len(levels))
    multipliers = _maximise_dual(dual, known)
    vector = (state.vector + shares * distances).clip(low, high)
    return MmaState(vector, vector - state.vector, state.last_move, reach, multipliers)


def _maximise_dual(dual: Callable[[Floats], tuple[Floats, Floats]], multipliers: Floats) -> Floats:
    """Run a projected Newton's method on the concave dual, whose last call is at the result.

    `dual` gives its gradient, which is the constraints' models, and its negated Hessian.
    """
    excess, stiffness = dual(multipliers)
    for _ in range(_MOST_NEWTON_STEPS):
        at_least, at_most = multipliers <= 0, multipliers >= _MOST_MULTIPLIER
        free = ~(at_least & (excess <= 0) | at_most & (excess >= 0))
        if abs(excess[free]).max(initial=0) <= _DUAL_TOLERANCE:
            break
        while True:
            # Where every variable is at a limit the dual is flat, and the damping alone sets the step.
            block = stiffness[np.ix_(free, free)]
            damping = 1e-10 * block.trace() + abs(excess[free]).max() / _MOST_MULTIPLIER
            direction = np.zeros(len(free))
            direction[free] = np.linalg.solve(block + damping * np.eye(len(block)), excess[free])
            if not (blocked := at_least & (direction < 0) | at_most & (direction > 0)).any():
                break
            free &= ~blocked
        before = multipliers
        multipliers, excess, stiffness = _climb(dual, multipliers, direction, (excess * direction).sum())
        if np.array_equal(multipliers, before):
            break
    return multipliers


def _climb(
    dual: Callable[[Floats], tuple[Floats, Floats]], start: Floats, direction: Floats, first_slope: float
) -> tuple[Floats, Floats, Floats]:
    """Go along `direction` until the dual's slope has at least halved, or a multiplier meets a bound."""
    ends = np.where(direction > 0, _MOST_MULTIPLIER, 0.0)
    rooms = np.divide(ends - start, direction, out=np.full(len(start), np.inf), where=direction != 0)
    longest = rooms.min()
    short, long, length = 0.0, np.inf, min(1.0, longest)
    for _ in range(_MOST_LINE_STEPS):
        multipliers = np.where(rooms <= length, ends, start + length * direction).clip(0, _MOST_MULTIPLIER)
        excess, stiffness = dual(multipliers)
        slope = (excess * direction).sum()
        if -0.01 * first_slope <= slope <= 0.5 * first_slope or (slope > 0 and length == longest):
            break
        short, long = (length, long) if slope > 0 else (short, length)
        bend = (stiffness * np.outer(direction, direction)).sum()
        length = length + slope / bend if bend > 0 else np.inf
        if not short < length < long:
            length = (short + long) / 2 if short else long / 8
        length = min(length, longest)
    return multipliers, excess, stiffness


@compiled
def _minimise_model(
    rising: Floats, falling: Floats, least: Floats, most: Floats, multipliers: Floats, shares: Floats
) -> tuple[Floats, Floats]:
    """Write the Lagrangian's minimum to `shares`, and give the constraints' changes and the dual's stiffness.

    At a share t, a variable adds t (rising / (1 - t) - falling / (1 + t)) to a row.
    """
    count = len(multipliers)
    changes, stiffness = np.zeros((count, _BLOCK)), np.zeros((count, count, _BLOCK))
    up, down, above, below, compliance = np.empty((5, _BLOCK))
    slopes = np.empty((count, _BLOCK))
    for start in range(0, len(shares), _BLOCK):
        block = slice(start, start + _BLOCK)
        own, lowest, highest = shares[block], least[block], most[block]
        up[:], down[:] = 0, 0
        for row in range(count + 1):
            weight, rises, falls = (
                multipliers[row - 1] if row else 1.0,
                rising[row, block],
                falling[row, block],
            )
            for place in range(len(own)):
                up[place] += weight * rises[place]
                down[place] += weight * falls[place]
        for place in range(len(own)):
            root = np.sqrt(up[place] * down[place])
            unlimited = (root - up[place]) / (root + up[place])
            own[place] = share = min(max(unlimited, lowest[place]), highest[place])
            above[place], below[place] = 1 / (1 - share), 1 / (1 + share)
            curvature = up[place] * above[place] ** 3 + down[place] * below[place] ** 3
            compliance[place] = (0.5 if share == unlimited else 0.0) / curvature
        for row in range(count):
            rises, falls = rising[row + 1, block], falling[row + 1, block]
            for place in range(len(own)):
                rise, fall = rises[place] * above[place], falls[place] * below[place]
                changes[row, place] += own[place] * (rise - fall)
                slopes[row, place] = rise * above[place] - fall * below[place]
        for row, column in np.ndindex(count, count):
            for place in range(len(own)):
                stiffness[row, column, place] += compliance[place] * (
                    slopes[row, place] * slopes[column, place]
                )
    return changes.sum(axis=1), stiffness.sum(axis=2)
