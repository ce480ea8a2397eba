"""Optimality criteria as a search: its solves are counted, and it can be resumed at any step."""

import math
from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.optimality import OptimalityState
from notes_hpc.problems.optimisers import Found, Options, Solves, Space, loss_in
from notes_hpc.problems.refining import LossWindow

if TYPE_CHECKING:
    from notes_hpc.problems.elasticity.problem import Elasticity

_START_BLUR_SIDES = 0.05  # of the shorter one
_START_SPREAD = 1.0
# A start ends when this many steps have gained less than this share of the compliance.
_PATIENCE_STEPS, _LEAST_GAIN = 10, 2e-4


def _with_passive(problem: "Elasticity", vector: Floats) -> Floats:
    fractions = problem.structure.passive_solid.astype(np.float64)
    fractions[problem.structure.designed] = vector
    return fractions


def fractions_space(problem: "Elasticity") -> Space:
    """The material in each designed element, before filtering. The optimiser keeps the volume."""

    def densities(vector: Floats) -> Floats:
        return problem.filtered(_with_passive(problem, vector))

    def with_gradient(vector: Floats) -> tuple[float, Floats]:
        compliance, by_densities = problem.compliance_with_gradient(densities(vector))
        return compliance, problem.cone_filter.transpose(by_densities)[problem.structure.designed]

    return Space(lambda vectors: np.array([densities(vector) for vector in vectors]), with_gradient)


def descend(problem: "Elasticity", solves: Solves, options: Options, random: np.random.Generator) -> None:
    from scipy.ndimage import gaussian_filter

    noise = gaussian_filter(random.standard_normal(problem.shape), _START_BLUR_SIDES * min(problem.shape))
    spread = 0.0 if options.uniform_start else _START_SPREAD / np.sqrt(np.mean(noise**2))
    end = converge(problem, solves, spread * noise, LossWindow.of(_PATIENCE_STEPS), _LEAST_GAIN)
    solves.losses(end.vector[problem.structure.designed][None], "fractions")


def converge(
    problem: "Elasticity",
    solves: Solves,
    logits: Floats,
    window: LossWindow,
    tolerance: float,
    rival: float = math.inf,
) -> Found:
    """The (height, width) fractions where a descent from `logits` ends, and its least compliance."""
    free = problem.structure.designed
    if "window" in solves.state:
        state = OptimalityState(*(solves.state[name] for name in OptimalityState._fields))
        window = LossWindow(solves.state["window"])
    else:
        state = OptimalityState.start(logits[free], problem.volume)
    loss = loss_in("fractions", solves)
    while True:
        compliance, by_fractions = loss(state.fractions)
        window = window.after(compliance)
        if math.isnan(compliance) or window.has_settled(tolerance) or window.is_hopeless(rival):
            return Found(_with_passive(problem, state.fractions), window.least)
        state = state.step(by_fractions, problem.volume)
        solves.mark(solves.state | state._asdict() | {"window": window.losses})
