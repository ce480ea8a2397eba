"""The last part of a search for a crisp design: moving single elements along the edges of the design itself.

A staircase of elements has a higher peak stress than the smooth edge that it stands for, so no relaxed
optimum is final. Each trial moves a few elements, chosen by the gradient and by chance, and is kept if it
lowers a smooth merit. Every design tried keeps the least member size, the volume and its one piece.

The merit is the objective plus a weight times the limits, and the weight grows while they are broken. For the
least mass it is the limits alone: material is taken away while they hold, and added if they stay broken.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import correlate1d, gaussian_filter

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.goals import StructureWithGoals
from notes_hpc.problems.optimisers import Found, Solves, Space, can_descend, values_in
from notes_hpc.problems.ranking import order_of

_POWER = 30  # of the p-norms, and of the norm that joins the limits
_GROWTH, _SHRINKAGE = 1.4, 0.8  # of the elements moved, after a trial that is kept and one that is not
_LEAST_MOVES, _MOST_MOVED_SHARE = 2, 0.02
_WEIGHT_FACTOR, _WEIGHT_RANGE = 1.1, (0.01, 1000.0)
_TRIALS_BEFORE_ADDING = 12
_CUT, _ADDED = 0.3, 0.15  # the share of the material, for each unit of a limit's slack or excess
_MEMORY = 0.7  # of earlier trials' gradients
_STALLED_TRIALS, _LEAST_GAIN = 100, 1e-4


class _Habits(NamedTuple):
    """How elements are chosen for a move."""

    blur_elements: float  # of the gradient
    smoothing: float  # the preference for moves that keep an edge smooth
    noise: float  # the logarithm of the largest random factor
    floor: float  # the least worth of working material, over the mean


# A stiffness follows its gradient closely. A peak stress depends more on the shape of the staircase.
_STIFFNESS_HABITS, _STRESS_HABITS = _Habits(0.5, 2.0, 0.3, 0.0), _Habits(1.0, 11.0, 1.0, 0.1)


def cells_space(problem: StructureWithGoals) -> Space:
    """Describe a crisp design by itself. A gradient's values are p-norms."""

    def with_gradient(vector: Floats) -> tuple[Floats, Floats]:
        values, _, gradients = problem.linearised(vector.reshape(problem.shape), _POWER)
        return values, gradients.reshape(len(values), -1)

    return Space(lambda vectors: vectors.reshape(-1, *problem.shape), with_gradient)


class _Solved(NamedTuple):
    """A design with its objective and constraints."""

    design: Floats
    exact: Floats
    smooth: Floats  # with p-norms for peaks

    @property
    def excess(self) -> float:
        return float(self.exact[1:].max(initial=-1))


class _Progress(NamedTuple):
    """The counters of the search, which a checkpoint holds as one array."""

    trial: float = 0
    moves: float = 12  # elements to move in the next trial
    weight: float = 1.0  # of the limits against the objective
    last_resize: float = 0  # the trial in which the mass last changed
    last_gain: float = 0


def crisp_designs(problem: StructureWithGoals, solves: Solves, field: Floats) -> Floats:
    """Make two designs of a field. The first may have lost a member that is too thin.

    The second has every member widened, and is then pared down to the volume where the gradient allows.
    """
    habits, random = _STIFFNESS_HABITS._replace(blur_elements=1.0, noise=0.1), np.random.default_rng(0)

    def worth_of(design: Floats) -> Floats:
        if solves.remaining < 2 * solves.gradient_solves:  # both designs are still to be scored
            return field
        values, gradients = values_in("cells", solves)(design.ravel())
        if math.isnan(values[0]):
            return field
        by_values = _merit(_Solved(design, values, values), values, 1.0, is_mass=False)[1]
        return _worth(design, abs(_savings(design, by_values, gradients, habits)), habits, random)

    widened = problem.members.pared(problem.members.widened(field), worth_of, problem.most_cells)
    return np.array([problem.crisp(field), widened])


def finish(problem: StructureWithGoals, solves: Solves, designs: Floats, rival: float, reserve: int) -> Found:
    """Improve the best of some crisp designs until it stalls, and give the best one that was scored.

    It stops sooner if it is far behind `rival`, but goes on to the end if under `reserve` solves are left.
    """
    smooth_of, is_mass = values_in("cells", solves), problem.minimise == "mass"
    habits = _STRESS_HABITS if problem.has_stress else _STIFFNESS_HABITS
    if "design" in (state := solves.state):
        now, progress = _Solved(*(state[name] for name in _Solved._fields)), _Progress(*state["progress"])
        best, savings = Found(state["best"], *state["best_values"].tolist()), state["savings"]
    else:
        values = solves.constrained_losses(designs.reshape(len(designs), -1), "cells")[1]
        design, exact = (one[order_of(values)[0]] for one in (designs, values))
        best, progress = Found.of(design, exact), _Progress()
        smooth, gradients = smooth_of(design.ravel())
        if not np.isfinite(smooth + exact).all():
            return best
        now = _Solved(design, exact, smooth)
        savings = _savings(design, _merit(now, smooth, progress.weight, is_mass)[1], gradients, habits)

    while can_descend(solves) and (solves.remaining < reserve or not _has_stalled(progress, best, rival)):
        marked = {"progress": np.array(progress), "best": best.vector, "best_values": np.array(best[1:])}
        solves.mark(solves.state | now._asdict() | marked | {"savings": savings})
        trial, moves, weight, last_resize, last_gain = progress
        cells = int(now.design.sum())
        is_short_of_time = best.violation and solves.remaining < reserve / 4
        is_resized = is_mass and bool(
            now.excess <= 0 or trial - last_resize >= (2 if is_short_of_time else _TRIALS_BEFORE_ADDING)
        )
        amounts = _resized(now) if is_resized else (round(moves), cells if is_mass else problem.most_cells)
        random = np.random.default_rng([solves.remaining, cells])
        worth = _worth(now.design, savings, habits, random)
        design = problem.members.retouched(now.design, worth, *amounts)

        smooth, gradients = smooth_of(design.ravel())
        if is_kept := math.isfinite(smooth[0]):
            merit, by_values = _merit(now, smooth, weight, is_mass)
            # A trial that is not kept shows where the next peak would be, so its gradient counts too.
            savings = _MEMORY * savings + (1 - _MEMORY) * _savings(design, by_values, gradients, habits)
            is_kept = is_resized or merit < _merit(now, now.smooth, weight, is_mass)[0]
        if is_kept:
            (exact,) = solves.constrained_losses(design.reshape(1, -1), "cells")[1]
            now = now if math.isnan(exact[0]) else _Solved(design, exact, smooth)
        if (found := Found.of(now.design, now.exact)).rank < best.rank:
            is_gain = best.violation or found.loss < best.loss - _LEAST_GAIN * abs(best.loss)
            best, last_gain = found, trial if is_gain else last_gain

        moves *= 1 if is_resized else _GROWTH if is_kept else _SHRINKAGE
        progress = _Progress(
            trial + 1,
            max(min(moves, _MOST_MOVED_SHARE * cells), _LEAST_MOVES),
            float(np.clip(weight * _WEIGHT_FACTOR ** np.sign(now.excess), *_WEIGHT_RANGE)),
            trial if is_resized else last_resize,
            last_gain,
        )
    return best


def _has_stalled(progress: _Progress, best: Found, rival: float) -> bool:
    """A design may trail its rival by less and less as the trials go on."""
    is_behind = best.loss - rival > abs(rival) * 2 / (progress.trial + 1)
    return is_behind or progress.trial - progress.last_gain > _STALLED_TRIALS


def _resized(now: _Solved) -> tuple[int, int]:
    """Give the elements to remove and the most to have then, for a design that can be lighter or must not."""
    cells = int(now.design.sum())
    if now.excess <= 0:
        return _LEAST_MOVES + round(min(-_CUT * now.excess, _MOST_MOVED_SHARE) * cells), 0
    return 0, cells + _LEAST_MOVES + round(_ADDED * min(now.excess, 1) * cells)


def _merit(now: _Solved, smooth: Floats, weight: float, is_mass: bool) -> tuple[float, Floats]:
    """Give what a trial must lower, and its gradient by the smooth values."""
    by_values = np.zeros(len(smooth))
    by_values[0] = 0 if is_mass else 1 / (abs(now.smooth[0]) or 1)
    merit = by_values[0] * smooth[0]
    if len(smooth) > 1:
        scales = (1 + now.exact[1:]) / (1 + now.smooth[1:])  # from the p-norms to the peaks
        shares = scales * (1 + smooth[1:])
        terms = (shares / shares.max()) ** _POWER
        merit += weight * math.log(shares.max() * terms.sum() ** (1 / _POWER))
        by_values[1:] = weight * terms / terms.sum() * scales / shares
    return merit, by_values


def _savings(design: Floats, by_values: Floats, gradients: Floats, habits: _Habits) -> Floats:
    """Estimate the merit that each element saves. Void has no gradient, so it takes its neighbours'."""
    own = -(by_values[:, None] * gradients).sum(axis=0).reshape(design.shape) * design
    sums, counts = (gaussian_filter(one, habits.blur_elements, radius=2) for one in (own, design))
    return np.asarray(sums / np.maximum(counts, 0.01))


def _worth(design: Floats, savings: Floats, habits: _Habits, random: np.random.Generator) -> Floats:
    """Rank elements for a move. One that has much solid around it is worth more, which keeps edges smooth."""
    around = design
    for axis in range(design.ndim):
        around = correlate1d(around, [0.25, 0.5, 0.25], axis, mode="nearest")
    around -= design / 2**design.ndim
    # A gradient misses the harm of a new notch, so all but idle material is worth something.
    floor = np.minimum(habits.floor * (abs(savings) * design).sum() / design.sum(), 20 * abs(savings))
    return np.asarray(
        (np.maximum(savings, 0) + floor)
        * np.exp(habits.smoothing * around + habits.noise * random.random(design.shape))
    )
