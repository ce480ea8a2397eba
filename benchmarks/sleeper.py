"""A problem that only waits, so that many workers fit on few cores."""

import time

import numpy as np
from numpy.typing import ArrayLike

from notes_hpc import Problem
from notes_hpc.arrays import Floats
from notes_hpc.problems.base import Cost


class Sleeper(Problem):
    maximise = False
    shipped_decoder = "metagrating"

    seconds: float = 0.05

    @property
    def shape(self) -> tuple[int, ...]:
        return (256,)

    def project(self, logits: ArrayLike) -> Floats:
        return np.tanh(self.as_batch(logits, "logits") / 50)

    def evaluate(self, designs: ArrayLike) -> Floats:
        batch = self.as_batch(designs, "designs")
        time.sleep(self.seconds * len(batch))
        return (batch**2).mean(axis=1)

    def cost(self) -> Cost:
        return Cost(max(self.seconds, 1e-5), 0)
