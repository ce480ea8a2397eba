"""The one door from a search to the physics. It counts solves, keeps their history and replays it."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Floats, NamedArrays, Singles
from notes_hpc.errors import RunError


class Scores(NamedTuple):
    objectives: Floats  # NaN where a solve failed
    seconds: float  # core-seconds spent on them

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.objectives for part in parts]), sum(part.seconds for part in parts))


class Evaluator:
    """A seeded search that is told the same scores takes the same steps, so its history is its checkpoint."""

    def __init__(
        self,
        score: Callable[[Singles], Scores],
        *,
        latent_size: int,
        budget: int,
        maximise: bool,
        history: NamedArrays | None = None,
        before_solving: Callable[[], None] = lambda: None,
    ) -> None:
        self.latent_size = latent_size
        self._score, self._before_solving = score, before_solving
        self._sign = -1.0 if maximise else 1.0
        self._latents = np.empty((budget, latent_size), np.float32)  # the decoder's own precision
        self._objectives = np.empty(budget)
        self._seconds = np.empty(budget, np.float32)
        self._asked = 0
        self.solves = min(budget, len(history["objectives"])) if history else 0
        if history:
            for name, values in self.history().items():
                values[:] = history[name][: self.solves]
        self._clock: float | None = None  # started late, so that imports are not charged to one run

    @property
    def remaining(self) -> int:
        return len(self._objectives) - self._asked

    def losses(self, latents: Floats) -> tuple[Singles, Floats]:
        """Score as many as the budget allows. Gives the latents as scored, and values to minimise."""
        asked = slice(self._asked, self._asked + min(len(latents), self.remaining))
        if asked.stop > self.solves:
            new = slice(self.solves, asked.stop)
            self._latents[new] = latents[new.start - asked.start : new.stop - asked.start]
            search_seconds = time.perf_counter() - self._clock if self._clock else 0.0
            self._before_solving()
            scores = self._score(self._latents[new])
            self._objectives[new] = scores.objectives
            self._seconds[new] = (scores.seconds + search_seconds) / (new.stop - new.start)
            self.solves = new.stop
        self._asked = asked.stop
        self._clock = time.perf_counter()
        return self._latents[asked], self._sign * self._objectives[asked]

    def history(self) -> NamedArrays:
        arrays: NamedArrays = {
            "latents": self._latents,
            "objectives": self._objectives,
            "seconds": self._seconds,
        }
        return {name: values[: self.solves] for name, values in arrays.items()}

    def best(self) -> tuple[Singles, float]:
        objectives = self._objectives[: self.solves]
        if np.isnan(objectives).all():
            raise RunError(f"all {self.solves} solves failed numerically")
        index = np.nanargmin(self._sign * objectives)
        return self._latents[index], float(objectives[index])
