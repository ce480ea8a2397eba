"""From the amplitudes of a device's target orders to its objective, and back for the gradient."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.errors import RunError
from notes_hpc.settings import brief

type Merit = Callable[[Complexes], float]  # of one corner's (targets, 2) amplitudes

_MERIT_STEP = 1e-6  # of an amplitude, in the central differences of a user's merit


class Reading(NamedTuple):
    """One target at one corner: which solve gives its amplitude, and where in that solve it is."""

    solve: int
    side: int
    order: int
    share: float


class Scoring(NamedTuple):
    """An objective over targets and corners.

    Its amplitudes have the shape (readings, 2): the part in the incident polarisation, then the crossed part.
    """

    readings: tuple[Reading, ...]  # each corner's targets in turn
    targets: int = 1
    takes_worst: bool = True
    merit: Merit | None = None

    @property
    def has_kinks(self) -> bool:
        """Whether the objective is the worst of several scores."""
        return self.takes_worst and len(self.readings) > (self.targets if self.merit else 1)

    def scores(self, amplitudes: Complexes) -> Floats:
        """Give each reading's efficiency over its share, or else each corner's merit."""
        if self.merit:
            corners = amplitudes.reshape(-1, self.targets, 2)
            return np.array([_merit_of(self.merit, one) for one in corners])
        return np.asarray(efficiencies(amplitudes) / [reading.share for reading in self.readings])

    def to_converge(self, amplitudes: Complexes) -> Floats:
        """Give what must settle as the truncation rises: the scores, unless their unit is a merit's."""
        return amplitudes.view(np.float64) if self.merit else self.scores(amplitudes)

    def value(self, amplitudes: Complexes) -> float:
        """Give the worst score or the mean. It is NaN if any solve failed."""
        scores = self.scores(amplitudes)
        return float(scores.min() if self.takes_worst else scores.mean())

    def with_gradient(self, amplitudes: Complexes, softness: float = 0.0) -> tuple[float, Complexes]:
        """Give the objective and `by_amplitudes`, with d objective = Re(vdot(by_amplitudes, d amplitudes)).

        The worst score has a kink wherever two scores cross, which is where its optimum lies. A `softness`
        rounds the kinks off over about that difference of scores.
        """
        scores = self.scores(amplitudes)
        least = scores.min()
        if not self.has_kinks:
            value, weights = scores.mean(), np.full(len(scores), 1 / len(scores))
        elif softness and not self.merit:  # a merit may have any unit
            weights = np.exp((least - scores) / softness)
            value, weights = least - softness * np.log(weights.mean()), weights / weights.sum()
        else:
            value, weights = least, np.arange(len(scores)) == scores.argmin()
        if not self.merit:
            factors = 2 * weights / [reading.share for reading in self.readings]
            return float(value), factors[:, None] * amplitudes
        by_corners = np.zeros_like(amplitudes).reshape(-1, self.targets, 2)
        for corner in np.flatnonzero(weights * np.isfinite(value) > 0):
            one = amplitudes.reshape(by_corners.shape)[corner]
            by_corners[corner] = weights[corner] * _differences(self.merit, one)
        return float(value), by_corners.reshape(amplitudes.shape)


def efficiencies(amplitudes: Complexes) -> Floats:
    """Give the share of the incident power in each pair of amplitudes, along the last axis."""
    return np.asarray((amplitudes.real**2 + amplitudes.imag**2).sum(axis=-1))


def _merit_of(merit: Merit, amplitudes: Complexes) -> float:
    """Call a user's merit on a copy, unless a solve failed, and check that it gives one real number."""
    if not np.isfinite(amplitudes).all():
        return math.nan
    value = np.asarray(given := merit(amplitudes.copy()))
    if value.shape or value.dtype.kind not in "biuf":
        raise RunError(f"merit must give one real number, not {brief(given)}")
    return float(value)


def _differences(merit: Merit, amplitudes: Complexes) -> Complexes:
    """A merit has few arguments and needs no solve, so differences spare its author a derivative."""
    gradient = np.zeros_like(amplitudes)
    for place in np.ndindex(amplitudes.shape):
        for direction in 1, 1j:
            step = np.zeros_like(amplitudes)
            step[place] = _MERIT_STEP * direction
            gradient[place] += direction * (merit(amplitudes + step) - merit(amplitudes - step))
    return gradient / (2 * _MERIT_STEP)
