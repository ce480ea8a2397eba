"""Local searches from one start after another, and L-BFGS or MMA in any space."""

import math
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.base import Problem
from notes_hpc.problems.mma_descent import mma_descent
from notes_hpc.problems.optimisers import Found, Solves, can_descend, lbfgs, loss_in, values_in

# Resuming replays L-BFGS from its gradients. When they fill this, it forgets its curvature and goes on.
_KEPT_GRADIENT_BYTES = 32 * 2**20
_MIN_LEG_STEPS = 30


def from_starts(
    descend: Callable[[np.random.Generator], None],
    solves: Solves,
    starts: int | None,
    generator: np.random.Generator,
) -> str:
    """Descend from one random start after another, and give the reason for stopping.

    Each start has a generator of its own, so that a resumed search can skip those that are done.
    """
    seed = int(generator.integers(2**63))
    for start in count(int(solves.state.get("start", 0))):
        descend(np.random.default_rng([seed, start]))
        if not can_descend(solves) or start + 1 == starts:
            break
        solves.mark({"start": np.array(start + 1)})
    return "finished its starts" if can_descend(solves) else "used its budget"


def descend_by_lbfgs(solves: Solves, space: str, start: Floats, tolerance: float) -> Found:
    """Run L-BFGS from a flat `start` in a way that can be resumed, and score where it ends."""
    steps = max(_MIN_LEG_STEPS, _KEPT_GRADIENT_BYTES // start.nbytes)
    while True:
        vector = solves.state.get("vector", start)
        descent = lbfgs(loss_in(space, solves), vector, steps=steps, tolerance=tolerance)
        if not descent.cut_short:
            break
        solves.mark(solves.state | {"vector": descent.vector})
    return Found(descent.vector, float(solves.losses(descent.vector[None], space)[1][0]))


def descend_by_mma(problem: Problem, solves: Solves, space: str, start: Floats, **options: Any) -> Found:
    """Run `mma_descent` with these options in a way that can be resumed, and score the best that it meets.

    Where gradients come from a relaxed solve, each step also scores the design itself, since only that can
    show whether it is feasible.
    """
    if problem.constraint_names and (problem.thresholds or problem.coarse() is not None):
        options["solve_exactly"] = lambda vector: solves.constrained_losses(
            vector[None], space, confirm=True
        )[1][0]
    options |= {"saved": solves.state, "mark": lambda state: solves.mark(solves.state | state)}
    found = mma_descent(values_in(space, solves), start, **options)
    if solves.remaining and not (problem.constraint_names and math.isfinite(found.loss)):
        return Found.of(found.vector, solves.constrained_losses(found.vector[None], space)[1][0])
    return found
