"""What `notes-plus` asks of a problem: local search from a decoded design, and ways out of its optimum."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.optimisers import Found, Solves

_STEPS_OF_HOPE = 20


class LossWindow(NamedTuple):
    """A descent's least loss over its last few steps, oldest first."""

    losses: Floats

    @classmethod
    def of(cls, steps: int) -> Self:
        return cls(np.full(steps + 1, np.inf))

    def after(self, loss: float) -> Self:
        return type(self)(np.append(self.losses[1:], np.fmin(loss, self.least)))

    @property
    def least(self) -> float:
        return float(self.losses[-1])

    @property
    def gain(self) -> float:
        return float(self.losses[0]) - self.least if math.isfinite(self.losses[0]) else math.inf

    def is_hopeless(self, rival: float) -> bool:
        """Descents only slow down, so one that would not soon catch its rival at this pace never will."""
        return self.least - self.gain * _STEPS_OF_HOPE / (len(self.losses) - 1) > rival

    def has_settled(self, tolerance: float) -> bool:
        return self.gain < tolerance * abs(self.least)


class CmaSpace(NamedTuple):
    """One of the problem's spaces that is small enough for CMA-ES. Any vector must give a design."""

    space: str
    sigma0: float


class Refiner(ABC):
    """It describes designs by vectors of its own choice, which may differ in size."""

    cma_space: CmaSpace | None = None  # where its vectors can be improved without gradients

    def distances(self, conditions: Mapping[str, Floats], grid: tuple[int, ...]) -> Floats | None:
        """How unlike the problem each training design's condition is: 1 is far. None if it cannot tell.

        A setting that is unknown for a design, and so NaN, does not count against it.
        """
        return None

    def fresh_start(self, solves: Solves, random: np.random.Generator, number: int) -> Floats | None:
        """Propose where round `number` descends from, in a run that has no decoder.

        It may spend solves, but must not call `solves.mark`. With None, the round starts from random logits.
        """
        return None

    @abstractmethod
    def start(self, logits: Floats) -> Floats:
        """Where to descend from, for a decoded design."""

    @abstractmethod
    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        """Where to descend from, for another optimum near `parent`."""

    @abstractmethod
    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        """Follow gradients while the loss might beat `rival`, and score any design worth keeping."""

    @abstractmethod
    def same(self, one: Floats, other: Floats) -> bool:
        """Whether two descents found one optimum."""
