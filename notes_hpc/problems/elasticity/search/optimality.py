"""Topology optimisation by optimality criteria, taken as steps on the logits.

At an optimum, every element that is neither full nor empty saves the same compliance per unit of material.
A step moves each logit by the logarithm of its own saving over that common price, which the volume sets.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.optimisers import Space

# The sigmoid is stretched to reach 0 and 1 here, so that an edge moves on without a long climb from the void.
LOGIT_BOUND = 4.0

# As with MMA's asymptotes, a step size grows while its element keeps direction, and shrinks when it turns.
_FIRST_STEP_SIZE = 1.5
_STEP_SIZE_RANGE = (0.3, 100.0)
_GROWTH, _SHRINKAGE = 1.5, 0.5
_MAX_LOG_RATIO = 1.0


def _fractions(logits: Floats) -> Floats:
    # Most elements are full or empty, and tanh is the dearest part of a step.
    fractions, grey = (logits > 0).astype(np.float64), ~(np.abs(logits) >= LOGIT_BOUND)
    fractions[grey] = (0.5 + np.tanh(logits[grey] / 2) * (0.5 / np.tanh(LOGIT_BOUND / 2))).clip(0, 1)
    return fractions


def _excess_volume(shift: float, logits: Floats, rates: Floats, volume: float) -> float:
    return float(_fractions(logits + shift * rates).mean() - volume)


def _shift_to_volume(logits: Floats, rates: Floats, volume: float) -> Floats:
    """Bounded `logits + shift * rates`, with the shift that gives them `volume`."""
    reach = ((np.abs(logits) + 2 * LOGIT_BOUND) / rates).max()
    # As arguments, since SciPy leaves its function, and whatever that holds, to the garbage collector.
    shift = brentq(_excess_volume, -reach, reach, args=(logits, rates, volume), xtol=1e-12)
    bounded: Floats = np.clip(logits + shift * rates, -LOGIT_BOUND, LOGIT_BOUND)
    return bounded


class OptimalityState(NamedTuple):
    """The optimiser's state, with one value for each designed element."""

    logits: Floats
    step_sizes: Floats
    moves: Floats  # the last step's

    @classmethod
    def start(cls, logits: Floats, volume: float) -> Self:
        """Begin at `logits`, shifted to give `volume`."""
        step_sizes = np.full_like(logits, _FIRST_STEP_SIZE)
        return cls(_shift_to_volume(logits, step_sizes, volume), step_sizes, np.zeros_like(logits))

    @property
    def fractions(self) -> Floats:
        """The material before filtering."""
        return _fractions(self.logits)

    def step(self, by_fractions: Floats, volume: float) -> Self:
        """Take one step, given the gradient of the compliance by `fractions`."""
        savings = np.maximum(-by_fractions, np.finfo(float).tiny)
        fractions = self.fractions
        # Only a first guess at the price, from the elements that are free to move. The shift corrects it.
        price = np.average(savings, weights=fractions * (1 - fractions) * self.step_sizes + 1e-12)
        log_ratios = np.clip(np.log(savings) - np.log(price), -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        agreement = log_ratios * self.moves * (np.abs(self.logits) < LOGIT_BOUND)
        factors = np.where(agreement > 0, _GROWTH, np.where(agreement < 0, _SHRINKAGE, 1))
        step_sizes = np.clip(self.step_sizes * factors, *_STEP_SIZE_RANGE)
        logits = _shift_to_volume(self.logits + step_sizes * log_ratios, step_sizes, volume)
        return type(self)(logits, step_sizes, logits - self.logits)


def fractions_space(problem: Elasticity) -> Space:
    """Describe a design by the material in each designed element before filtering, whatever its volume."""
    structure = problem.structure

    def densities(vector: Floats) -> Floats:
        return problem.filtered(structure.with_forced(vector))

    def with_gradient(vector: Floats) -> tuple[float, Floats]:
        compliance, by_densities = problem.compliance_with_gradient(densities(vector))
        by_fractions = problem.cone_filter.transpose(by_densities)[structure.designed]
        if structure.element_weights is not None:
            # Weight can make material harmful, but a step needs every saving to be positive. At a fixed
            # volume, adding the same amount to each of them changes no optimum.
            by_fractions -= max(by_fractions.max(), 0)
        return compliance, by_fractions

    return Space(lambda vectors: np.array([densities(vector) for vector in vectors]), with_gradient)


def iterate(
    state: OptimalityState, volume: float, solve: Callable[[OptimalityState], tuple[float, Floats]]
) -> Iterator[tuple[OptimalityState, float]]:
    """Yield each state with its compliance, up to the first that fails. `solve` gives the gradient too."""
    while True:
        compliance, by_fractions = solve(state)
        yield state, compliance
        if not math.isfinite(compliance):
            return
        state = state.step(by_fractions, volume)


class Optimum(NamedTuple):
    """The best design of one descent."""

    compliance: float
    fractions: Floats  # of every element, before filtering


def optimise(problem: Elasticity, logits: Floats, solves: int) -> Optimum:
    """Find the best design in `solves` uncounted steps from a grid of `logits`, or up to a failure."""
    structure, with_gradient = problem.structure, fractions_space(problem).with_gradient
    best, least = OptimalityState.start(logits[structure.designed], problem.volume), math.inf
    for state, compliance in islice(
        iterate(best, problem.volume, lambda one: with_gradient(one.fractions)), solves
    ):
        if compliance < least:
            best, least = state, compliance
    return Optimum(least, structure.with_forced(best.fractions))
