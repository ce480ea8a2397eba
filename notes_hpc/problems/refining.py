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
        """Make an empty window that spans this many steps."""
        return cls(np.full(steps + 1, np.inf))

    def after(self, loss: float) -> Self:
        """Give the window one step later, after a step with this loss."""
        return type(self)(np.append(self.losses[1:], np.fmin(loss, self.least)))

    @property
    def least(self) -> float:
        """The least loss so far."""
        return float(self.losses[-1])

    @property
    def gain(self) -> float:
        """How far the loss has fallen across the window. It is infinite until the window is full."""
        return float(self.losses[0]) - self.least if math.isfinite(self.losses[0]) else math.inf

    def is_hopeless(self, rival: float) -> bool:
        """Say whether the descent would not soon reach `rival` at its present pace, which will only slow."""
        return self.least - self.gain * _STEPS_OF_HOPE / (len(self.losses) - 1) > rival

    def has_settled(self, tolerance: float) -> bool:
        """Say whether the window gained less than `tolerance` times the loss's magnitude."""
        return self.gain < tolerance * abs(self.least)


class CmaSpace(NamedTuple):
    """One of the problem's spaces that is small enough for CMA-ES. Any vector must give a design."""

    space: str
    sigma0: float


class Refiner(ABC):
    """A problem's local search. It describes designs by vectors of its own, which may differ in size."""

    cma_space: CmaSpace | None = None  # where its vectors can be improved without gradients

    def distances(self, conditions: Mapping[str, Floats], grid: tuple[int, ...]) -> Floats | None:
        """Measure how unlike the problem each training design's condition is, where 1 is far, or give None.

        A setting that is unknown for a design, and so NaN, does not count against it.
        """
        return None

    def fresh_start(self, solves: Solves, random: np.random.Generator, number: int) -> Floats | None:
        """Propose where round `number` descends from, in a run that has no decoder.

        It may spend solves, but must not call `solves.mark`. With None, the round starts from random logits.
        """
        return None

    def finer_start(self, solves: Solves, best: Floats) -> Floats | None:
        """Carry the best vector so far to a finer grid, if the time has come, or else give None.

        The round then descends from it, and all earlier vectors and their losses are forgotten.
        """
        return None

    @abstractmethod
    def start(self, logits: Floats) -> Floats:
        """Turn a decoded design's logits into a vector to descend from."""

    @abstractmethod
    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        """Draw a vector from which a descent may find another optimum near `parent`."""

    @abstractmethod
    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        """Follow gradients while the loss might beat `rival`, and score any design worth keeping.

        The rival is the least loss of a feasible design, and is infinite until there is one.
        """

    @abstractmethod
    def same(self, one: Floats, other: Floats) -> bool:
        """Say whether two descents found the same optimum."""
