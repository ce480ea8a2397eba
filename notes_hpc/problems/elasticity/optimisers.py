"""Optimality criteria as a search: its solves are counted, and it can be resumed at any step."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from scipy.ndimage import gaussian_filter

from notes_hpc.arrays import Booleans, Floats
from notes_hpc.problems.elasticity.optimality import OptimalityState
from notes_hpc.problems.optimisers import Found, Options, Solves, Space, loss_in
from notes_hpc.problems.refining import LossWindow

if TYPE_CHECKING:
    from notes_hpc.problems.elasticity.problem import Elasticity

_START_BLUR_SIDES = 0.05  # of the shorter one
_START_SPREAD = 1.0
# A start ends when this many steps have gained less than this share of the compliance.
_PATIENCE_STEPS, _LEAST_GAIN = 10, 2e-4


class Start(NamedTuple):
    """Where a descent begins: (height, width) logits, and a blur that fades over its first steps.

    Under the blur, thin members are grey and so a poor buy. The descent settles on a few strong ones, which
    it would not find from a sharp start. The blur keeps the volume, so every design solved is a valid one.
    """

    logits: Floats
    blur_elements: float = 0.0  # a Gaussian's standard deviation
    blur_steps: int = 0

    def as_vector(self) -> Floats:
        """Pack it into one flat array, which a checkpoint can hold."""
        return np.append(self.logits, (self.blur_elements, self.blur_steps))

    @classmethod
    def from_vector(cls, vector: Floats, shape: tuple[int, ...]) -> Self:
        """Unpack the result of `as_vector`."""
        return cls(vector[:-2].reshape(shape), float(vector[-2]), int(vector[-1]))


def _blur_within(designed: Booleans, sigma_elements: float) -> Callable[[Floats], Floats]:
    """Make a blur of the designed elements' values that keeps their sum and is its own transpose."""
    blur = partial(gaussian_filter, sigma=sigma_elements, truncate=3)
    # What would spread into a forced region stays where it is.
    staying = 0.0 if designed.all() else np.maximum(0, 1 - blur(designed.astype(np.float64))[designed])

    def blurred(values: Floats) -> Floats:
        grid = np.zeros(designed.shape)
        grid[designed] = values
        return np.asarray(blur(grid)[designed] + staying * values)

    return blurred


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
    noise = gaussian_filter(random.standard_normal(problem.shape), _START_BLUR_SIDES * min(problem.shape))
    spread = 0.0 if options.uniform_start else _START_SPREAD / np.sqrt(np.mean(noise**2))
    end = converge(problem, solves, Start(spread * noise), LossWindow.of(_PATIENCE_STEPS), _LEAST_GAIN)
    solves.losses(end.vector[problem.structure.designed][None], "fractions")


def converge(
    problem: "Elasticity",
    solves: Solves,
    start: Start,
    window: LossWindow,
    tolerance: float,
    rival: float = math.inf,
) -> Found:
    """Descend from `start`, and give the (height, width) fractions at the end and the least compliance."""
    free = problem.structure.designed
    if "window" in solves.state:
        state = OptimalityState(*(solves.state[name] for name in OptimalityState._fields))
        window = LossWindow(solves.state["window"])
    else:
        state = OptimalityState.start(start.logits[free], problem.volume)
    loss, step = loss_in("fractions", solves), int(solves.state.get("step", 0))
    while True:
        if step < start.blur_steps:
            blurred = _blur_within(free, start.blur_elements * math.sqrt(1 - step / start.blur_steps))
            compliance, by_blurred = loss(blurred(state.fractions).clip(0, 1))
            by_fractions = blurred(by_blurred)
        else:
            compliance, by_fractions = loss(state.fractions)
            window = window.after(compliance)
        if math.isnan(compliance) or window.has_settled(tolerance) or window.is_hopeless(rival):
            return Found(_with_passive(problem, state.fractions), window.least)
        state, step = state.step(by_fractions, problem.volume), step + 1
        solves.mark(solves.state | state._asdict() | {"window": window.losses, "step": np.array(step)})
