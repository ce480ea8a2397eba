"""Optimality criteria as a search: its solves are counted, and it can be resumed at any step."""

import math
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import gaussian_filter

from notes_hpc.arrays import Booleans, Floats
from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.elasticity.search.optimality import OptimalityState, iterate
from notes_hpc.problems.elasticity.search.starts import refined_logits, side_elements
from notes_hpc.problems.optimisers import Found, Options, Solves, loss_in
from notes_hpc.problems.refining import LossWindow

_START_BLUR_SIDES = 0.05
_START_SPREAD = 1.0
# A start ends when this many steps have gained less than this share of the compliance.
_PATIENCE_STEPS, _LEAST_GAIN = 10, 2e-4


class Start(NamedTuple):
    """Where a descent begins: a grid of logits, and a blur that fades over its first steps.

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


def descend(problem: Elasticity, solves: Solves, options: Options, random: np.random.Generator) -> None:
    """Make one start of `topopt`, and score the design where it ends."""
    noise = gaussian_filter(
        random.standard_normal(problem.shape), _START_BLUR_SIDES * side_elements(problem.shape)
    )
    spread = 0.0 if options.uniform_start else _START_SPREAD / np.sqrt(np.mean(noise**2))
    start = Start(spread * noise)
    if solves.remaining == solves.budget and (own := problem.start_densities()) is not None:
        start = Start(refined_logits(own, problem.shape))
    end = converge(problem, solves, start, LossWindow.of(_PATIENCE_STEPS), _LEAST_GAIN)
    solves.losses(end.vector[problem.structure.designed][None], "fractions")


def converge(
    problem: Elasticity,
    solves: Solves,
    start: Start,
    window: LossWindow,
    tolerance: float,
    rival: float = math.inf,
    halvings: int = 0,
    must_stop: Callable[[], bool] = lambda: False,
) -> Found:
    """Descend from `start`, and give the grid of fractions at the end and the least compliance.

    With `halvings`, `problem` is a draft of the run's own, and none of its designs can be the result.
    """
    free = problem.structure.designed
    if "window" in solves.state:
        state = OptimalityState(*(solves.state[name] for name in OptimalityState._fields))
        window = LossWindow(solves.state["window"])
    else:
        state = OptimalityState.start(start.logits[free], problem.volume)
    loss = loss_in(f"fractions/{halvings}", solves, draft=True) if halvings else loss_in("fractions", solves)
    steps = count(int(solves.state.get("step", 0)))

    def solve(state: OptimalityState) -> tuple[float, Floats]:
        nonlocal window
        if step := next(steps):
            solves.mark(solves.state | state._asdict() | {"window": window.losses, "step": np.array(step)})
        if step < start.blur_steps:
            blurred = _blur_within(free, start.blur_elements * math.sqrt(1 - step / start.blur_steps))
            compliance, by_blurred = loss(blurred(state.fractions).clip(0, 1))
            return compliance, blurred(by_blurred)
        compliance, by_fractions = loss(state.fractions)
        window = window.after(compliance)
        return compliance, by_fractions

    for state, _ in iterate(state, problem.volume, solve):  # noqa: B007, B020 - the last state is the result
        if window.has_settled(tolerance) or window.is_hopeless(rival) or must_stop():
            break
    return Found(problem.structure.with_forced(state.fractions), window.least)
