"""Latents to logits to designs to objectives, in this process."""

import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from notes_hpc.arrays import Floats, Singles
from notes_hpc.decoders.deeponet import GridDecoder
from notes_hpc.errors import RunError
from notes_hpc.problems.base import Metrics, Problem
from notes_hpc.search.evaluator import Scores

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_CELLS_DECODED_AT_ONCE = 2**25  # bounds memory, yet shares a basis that is too large to keep
_CELLS_SOLVED_AT_ONCE = 2**14  # stays in cache, yet shares the overhead of a call


class Final(NamedTuple):
    design: Floats
    metrics: Metrics
    seconds: float


class Scorer(Protocol):
    def score(self, latents: Singles) -> Scores: ...

    def finish(self, latent: Singles, objective: float) -> Final:
        """The design of a run's best latent, checked and measured."""


class LocalScorer:
    def __init__(
        self, problem: Problem, decoder: GridDecoder, communicator: "Intracomm | None" = None
    ) -> None:
        """Ranks that share a solve each decode their own rows, in rank order."""
        self._problem, self._decoder, self._communicator = problem, decoder, communicator
        self._ranks = communicator.size if communicator else 1
        self._problem.prepare()

    def score(self, latents: Singles) -> Scores:
        start = time.perf_counter()
        objectives = np.concatenate([self._evaluate(designs) for designs in self._designs(latents)])
        objectives[~np.isfinite(objectives)] = np.nan
        return Scores(objectives, (time.perf_counter() - start) * self._ranks)

    def finish(self, latent: Singles, objective: float) -> Final:
        start = time.perf_counter()
        design = next(self._designs(latent[None]))[0]
        metrics = self._problem.assess(design, objective)
        plain = {name: np.asarray(value).item() for name, value in metrics.items()}
        return Final(design, plain, (time.perf_counter() - start) * self._ranks)

    def _designs(self, latents: Singles) -> Iterator[Floats]:
        for batch in self._split(latents, _CELLS_DECODED_AT_ONCE):
            for logits in self._split(self._decoder.logits(batch), _CELLS_SOLVED_AT_ONCE):
                if self._communicator:
                    logits = np.concatenate(self._communicator.allgather(logits), axis=1)
                yield self._problem.project(logits)

    def _split[Batch: (Singles, Floats)](self, batch: Batch, cells: int) -> list[Batch]:
        size = max(1, cells // math.prod(self._problem.shape))
        return [batch[start : start + size] for start in range(0, len(batch), size)]

    def _evaluate(self, designs: Floats) -> Floats:
        try:
            objectives = np.asarray(self._problem.evaluate(designs), np.float64)
        except (np.linalg.LinAlgError, ArithmeticError):
            if len(designs) == 1:
                return np.full(1, np.nan)
            # One design's failure must not depend on which others shared its batch.
            return np.concatenate([self._evaluate(design[None]) for design in designs])
        if objectives.shape != (len(designs),):
            raise RunError(f"evaluate gave shape {objectives.shape} for {len(designs)} designs")
        return objectives
