"""Optimality criteria as a search: its solves are counted, and it can be resumed at any step."""

from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.arrays import Booleans, Floats
from notes_hpc.problems.elasticity.optimality import OptimalityState
from notes_hpc.problems.optimisers import Options, Solves, Space, loss_in

if TYPE_CHECKING:
    from notes_hpc.problems.elasticity.problem import Elasticity

_START_BLUR_HEIGHTS = 0.05
_START_SPREAD = 1.0
# A start ends when this many steps have gained less than this share of the compliance.
_PATIENCE_STEPS, _LEAST_GAIN = 10, 2e-4


def _free(problem: "Elasticity") -> Booleans:
    return ~(problem.structure.passive_solid | problem.structure.passive_void)


def fractions_space(problem: "Elasticity") -> Space:
    """The material in each designed element, before filtering. The optimiser keeps the volume."""

    def densities(vector: Floats) -> Floats:
        fractions = problem.structure.passive_solid.astype(np.float64)
        fractions[_free(problem)] = vector
        return problem.filtered(fractions)

    def with_gradient(vector: Floats) -> tuple[float, Floats]:
        compliance, by_densities = problem.compliance_with_gradient(densities(vector))
        return compliance, problem.cone_filter.transpose(by_densities)[_free(problem)]

    return Space(lambda vectors: np.array([densities(vector) for vector in vectors]), with_gradient)


def descend(problem: "Elasticity", solves: Solves, options: Options, random: np.random.Generator) -> None:
    from scipy.ndimage import gaussian_filter

    if "compliances" in solves.state:
        state = OptimalityState(*(solves.state[name] for name in OptimalityState._fields))
    else:
        noise = gaussian_filter(random.standard_normal(problem.shape), _START_BLUR_HEIGHTS * problem.height)
        spread = 0.0 if options.uniform_start else _START_SPREAD / np.sqrt(np.mean(noise**2))
        state = OptimalityState.start(spread * noise[_free(problem)], problem.volume)
    recent = solves.state.get("compliances", np.full(_PATIENCE_STEPS + 1, np.finfo(float).max))
    loss = loss_in("fractions", solves)
    while True:
        compliance, by_fractions = loss(state.fractions)
        recent = np.append(recent[1:], min(compliance, recent[-1]))
        if not recent[-1] < (1 - _LEAST_GAIN) * recent[0]:  # or is NaN
            break
        state = state.step(by_fractions, problem.volume)
        solves.mark(solves.state | state._asdict() | {"compliances": recent})
    solves.losses(state.fractions[None], "fractions")
