"""Topology optimisation by MMA, for any objective and limits.

A crisp design is sought under a projection that steepens. The physics sees an eroded design, in which a thin
member is worthless, and the volume is that of the design as it will be made.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.numerics.mma import MmaState, mma_step
from notes_hpc.problems.density.cone import ConeFilter
from notes_hpc.problems.density.crisp import steepened
from notes_hpc.problems.elasticity.goals import StructureWithGoals
from notes_hpc.problems.elasticity.search.optimality import fractions_space
from notes_hpc.problems.optimisers import Found, Solves, Space, values_in
from notes_hpc.problems.refining import LossWindow

FULL_STEPS = 160

# A stress has many rival peaks, between which larger steps oscillate and tear the design apart.
_MOVE, _STRESS_MOVE = 0.15, 0.05
_STEEPNESS_AT_FULL_MOVE = 6.0
_FIRST_REACH, _LEAST_REACH = 0.2, 0.002
_STEEPNESSES = (1.5, 16.0)
_POWERS = (4, 30)  # a low one at first finds a stiff layout, and not one that only avoids the first peak
_EROSION_GIVEN_UP = 0.08  # towards the end, so that members get their true proportions
_LEAST_RADIUS_ELEMENTS = 2.5
_STAIRCASE_FACTOR = 1.08  # about how far a finished design's peak stress is above the relaxed one
_GREY_WINDOW_STEPS, _GREY_TOLERANCE, _MOST_GREY_STEPS = 10, 2e-5, 400


class Stage(NamedTuple):
    """How one step relaxes the problem."""

    steepness: float
    level: float  # of the projection that the physics sees
    power: int  # of the p-norms

    @classmethod
    def at(cls, progress: float, erosion: float) -> "Stage":
        """Give the stage at this share of a descent, whose level begins at 1/2 plus `erosion`."""
        steepness = np.exp(np.interp(progress, (0, 0.9), np.log(_STEEPNESSES)))
        level = 0.5 + np.interp(progress, (0.65, 0.85), (erosion, max(erosion - _EROSION_GIVEN_UP, 0)))
        power = np.exp(np.interp(progress**0.6, (0, 1), np.log(_POWERS)))
        return cls(float(steepness), float(level), 2 * round(power / 2))


class Relaxation:
    """Turns the fractions of the designed elements into a smooth field, and that into densities."""

    def __init__(self, problem: StructureWithGoals) -> None:
        structure = problem.structure
        self._problem, self._designed = problem, structure.designed
        self._solid = problem.members.base
        self._free = structure.designed & problem.members.reachable & ~self._solid
        radius = max(problem.filter_radius_elements, problem.member_elements, _LEAST_RADIUS_ELEMENTS)
        self._filter = ConeFilter(problem.shape, radius)
        # The filter sees part of the void beyond a side of the domain, and as much of forced void. With none,
        # a member there could be half as thick as it may be. With all, it would stand off from the side.
        overhung = self._filter.apply(np.where(structure.passive_void, 0.0, 1.0)).clip(1e-9)
        self._scales = self._free * (1 / overhung + self._filter.shares_within) / 2

    def field(self, vector: Floats) -> Floats:
        """Filter a vector, with 1 and 0 wherever the design is forced."""
        fractions = np.maximum(self._problem.structure.with_forced(vector), self._solid)
        return np.asarray(np.minimum(self._filter.apply(fractions) * self._scales + self._solid, 1))

    def by_vector(self, by_field: Floats) -> Floats:
        """Turn a gradient by the field into one by the vector."""
        return np.asarray((self._filter.transpose(by_field * self._scales) * self._free)[self._designed])

    def cells(self, vector: Floats, steepness: float) -> tuple[float, Floats]:
        """Count the solid elements of the design as it will be made, and give the gradient of that."""
        densities, slopes = steepened(self.field(vector), steepness)
        return float(densities.sum()), self.by_vector(slopes)

    def space(self, stage: Stage) -> Space:
        """Give the space of a stage. Each value is a relaxed peak, with a p-norm's gradient scaled to it."""

        def with_gradient(vector: Floats) -> tuple[Floats, Floats]:
            densities, slopes = steepened(self.field(vector), stage.steepness, stage.level)
            values, peaks, gradients = self._problem.linearised(densities, stage.power)
            scales = np.append(1, (1 + peaks[1:]) / (1 + values[1:]))
            return peaks, np.array([self.by_vector(one * slopes) for one in gradients]) * scales[:, None]

        return Space(
            lambda vectors: np.array([self._problem.crisp(self.field(one)) for one in vectors]), with_gradient
        )


relaxation = lru_cache(maxsize=2)(Relaxation)


def steepen(
    problem: StructureWithGoals, solves: Solves, start: Floats, steps: int, first: float, erosion: float
) -> Floats:
    """Take `steps` from the progress `first` to the last stage, and give the field at the end."""
    relaxed = relaxation(problem)
    state = MmaState.start(start[problem.structure.designed], _FIRST_REACH)
    if "step" in solves.state:
        state = MmaState.from_arrays(solves.state)
    for step in range(int(solves.state.get("step", 0)), steps):
        solves.mark(solves.state | state._asdict() | {"step": np.array(step)})
        stage = Stage.at(first + (1 - first) * step / max(steps - 1, 1), erosion)
        values, gradients = values_in("/".join(map(str, ("relaxed", *stage))), solves)(state.vector)
        if math.isnan(values[0]):
            break
        if problem.max_stress:
            values[1] = (1 + values[1]) - 1 / _STAIRCASE_FACTOR
        cells, by_cells = relaxed.cells(state.vector, stage.steepness)
        if problem.minimise == "mass":
            gradients = np.vstack([by_cells, gradients[1:]])
        else:
            values = np.append(values, cells - problem.most_cells)
            gradients = np.vstack([gradients, by_cells])
        haste = max(FULL_STEPS * (1 - first) / steps, 1)  # a short descent has as far to go
        move = haste * (_STRESS_MOVE if problem.has_stress else _MOVE)
        move *= min(_STEEPNESS_AT_FULL_MOVE / stage.steepness, 1)
        state = mma_step(state, values, gradients, move=min(move, 0.5), least_reach=_LEAST_REACH)
    return relaxed.field(state.vector)


def grey_space(problem: StructureWithGoals) -> Space:
    """Describe a grey design by the material in each designed element before filtering."""
    densities_of = fractions_space(problem).designs

    def with_gradient(vector: Floats) -> tuple[Floats, Floats]:
        values, _, (gradient,) = problem.linearised(densities_of(vector[None])[0], power=2)
        return values, problem.cone_filter.transpose(gradient)[problem.structure.designed]

    return Space(densities_of, with_gradient)


def descend_in_grey(problem: StructureWithGoals, solves: Solves, start: Floats, rival: float) -> Found:
    """Descend until the loss settles, and give the grid of fractions at the end and the least loss."""
    state, window = MmaState.start(start[problem.structure.designed]), LossWindow.of(_GREY_WINDOW_STEPS)
    if "window" in solves.state:
        state, window = MmaState.from_arrays(solves.state), LossWindow(solves.state["window"])

    def within_volume(vector: Floats) -> Floats:
        return vector * (problem.volume / max(float(vector.mean()), problem.volume))

    for step in range(int(solves.state.get("step", 0)), _MOST_GREY_STEPS):
        solves.mark(solves.state | state._asdict() | {"step": np.array(step), "window": window.losses})
        state = state._replace(vector=within_volume(state.vector))
        (loss,), (gradient,) = values_in("grey", solves)(state.vector)
        window = window.after(loss)
        is_behind = step > 5 * _GREY_WINDOW_STEPS and window.is_hopeless(rival)
        if math.isnan(loss) or is_behind or window.has_settled(_GREY_TOLERANCE):
            break
        values = np.array([loss, (state.vector - problem.volume).sum()])
        state = mma_step(state, values, np.array([gradient, np.ones_like(gradient)]))
    vector = within_volume(state.vector)
    (loss,) = solves.losses(vector[None], "grey")[1]
    return Found(problem.structure.with_forced(vector), window.after(loss).least)
