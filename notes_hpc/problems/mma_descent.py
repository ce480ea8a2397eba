"""A whole descent by the method of moving asymptotes, on logits or latents, for any problem."""

import math
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats, NamedArrays
from notes_hpc.problems.optimisers import ConstrainedLoss, Found
from notes_hpc.problems.ranking import Rank, violations
from notes_hpc.problems.refining import LossWindow

_BOUND = 10.0  # on each logit, where a sigmoid is within 5e-5 of its limit, or on each latent
_WINDOW_STEPS, _INFEASIBLE_WINDOW_STEPS = 10, 20
_LEAST_APPROACH = 1e-3  # the share by which a window must lower the violation
_OFFSET_RATE = 0.3  # much faster, and a thresholded design's jumps shake the asymptotes shut
_MOST_OVERSHOOT = 0.01  # in a constraint's change when every variable moves by 1
_MARGIN = 1e-12  # of a constraint's first gradient, so that rounding does not decide whether it holds


class FadingBlur(NamedTuple):
    """A blur of the vector over a descent's first steps, under which large features find their places."""

    # Takes a flat array and a strength that falls from 1 to 0. It must be its own transpose.
    apply: Callable[[Floats, float], Floats] = lambda values, strength: values
    steps: int = 0


NO_BLUR = FadingBlur()


def mma_descent(
    solve: ConstrainedLoss,
    start: Floats,
    *,
    tolerance: float,
    largest_move: float = 1.0,
    rival: float = math.inf,
    blur: FadingBlur = NO_BLUR,
    solve_exactly: Callable[[Floats], Floats] | None = None,
    saved: NamedArrays | None = None,
    mark: Callable[[NamedArrays], None] = lambda state: None,
) -> Found:
    """Descend from a flat `start`, or from the `saved` state of `mark`, and give the best vector met.

    It ends when a solve gives NaN, when the least feasible loss has settled to `tolerance` or cannot catch
    `rival`, or when it has met nothing feasible and is coming no nearer. If `solve` is relaxed, then
    `solve_exactly` gives the values that rank each vector, and that the limits are slowly corrected to.
    """
    from notes_hpc.numerics.mma import MmaState, mma_step

    move = largest_move / (2 * _BOUND)
    state, first_step = MmaState.start(start.clip(-_BOUND, _BOUND), 2 * move), 0
    best, units = Found(start, math.inf, math.inf), np.empty(0)
    offsets = np.zeros(1)  # from the relaxed constraints to the exact ones
    losses, excesses = LossWindow.of(_WINDOW_STEPS), LossWindow.of(_INFEASIBLE_WINDOW_STEPS)
    if saved and "mma_step" in saved:
        own = {name.removeprefix("mma_"): saved[name] for name in saved if name.startswith("mma_")}
        state, first_step, units = MmaState.from_arrays(own), int(own["step"]), own["units"]
        best, offsets = Found(own["best"], *own["best_scores"].tolist()), own["offsets"]
        losses, excesses = LossWindow(own["losses"]), LossWindow(own["excesses"])
    for step in count(first_step):
        strength = math.sqrt(1 - step / blur.steps) if step < blur.steps else 0.0
        vector = blur.apply(state.vector, strength) if strength else state.vector
        values, gradients = solve(vector)
        if math.isnan(values[0]):
            break
        exact = solve_exactly(vector) if solve_exactly else values
        if (rank := Rank.of(exact)) < best.rank:
            best = Found.of(vector, exact)
        exact = values if math.isnan(exact[0]) else exact
        slopes = abs(gradients[1:]).sum(axis=1)
        if not step:
            units = slopes
        if strength:
            gradients = np.array([blur.apply(row, strength) for row in gradients])
        else:
            losses = losses.after(rank.feasible_loss)
            excesses = excesses.after(float(violations(exact[1:] / np.where(units, units, np.inf))))
            if _has_ended(losses, excesses, tolerance, rival):
                break
        offsets = offsets + _OFFSET_RATE * (exact[1:] - values[1:] - offsets)
        # MMA nears a limit from outside, so a limit that is just broken is aimed as far inside.
        overshoots = exact[1:].clip(0, _MOST_OVERSHOOT * slopes)
        aimed = values + np.append(0, offsets + overshoots + _MARGIN * units)
        state = mma_step(state, aimed, gradients, bounds=(-_BOUND, _BOUND), move=move, least_reach=1e-6)
        own = state._asdict() | {"step": np.array(step + 1), "units": units, "offsets": offsets}
        own |= {"best": best.vector, "best_scores": np.array(best[1:])}
        own |= {"losses": losses.losses, "excesses": excesses.losses}
        mark({f"mma_{name}": array for name, array in own.items()})
    return best


def _has_ended(losses: LossWindow, excesses: LossWindow, tolerance: float, rival: float) -> bool:
    if math.isinf(losses.least):
        return excesses.gain <= _LEAST_APPROACH * excesses.least
    return not losses.gain or losses.has_settled(tolerance) or losses.is_hopeless(rival)
