"""Vectors to designs to objectives, in this process."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.decoders.deeponet import Decoder, GridDecoder
from notes_hpc.problems import scalars
from notes_hpc.problems.base import NUMERICAL_FAILURES, Metrics, Problem
from notes_hpc.search.clocks import Stopwatch
from notes_hpc.search.evaluator import LATENT_SPACES, Candidate, Query, Scores, Vectors

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_CELLS_DECODED_AT_ONCE = 2**25  # bounds memory, yet shares a basis that is too large to keep
_CELLS_SOLVED_AT_ONCE = 2**14  # stays in cache, yet shares the overhead of a call
_MAX_CELLS_FOR_GRADIENT_NORM = 2**17  # beyond it, a gradient needs memory that the search did not
_GREY_LOGIT = math.log(9)  # an output between 0.1 and 0.9


@lru_cache(maxsize=2)
def _kept_grid(decoder: Decoder, shape: tuple[int, ...], rows: slice) -> GridDecoder:
    return decoder.on_grid(shape, rows)


def grid_of(decoder: Decoder, shape: tuple[int, ...], rank: int = 0, ranks: int = 1) -> GridDecoder:
    """Give the decoder on one rank's rows of a grid. The runs in a process share it."""
    return _kept_grid(decoder, shape, slice(shape[0] * rank // ranks, shape[0] * (rank + 1) // ranks))


class Final(NamedTuple):
    """A run's final design, its table columns, and the time that they took."""

    design: Floats
    metrics: Metrics
    seconds: float
    cpu_seconds: float


class Scorer(Protocol):
    """What turns a search's vectors into objectives, wherever the solves happen."""

    def score(self, vectors: Vectors, query: Query) -> Scores:
        """Decode and solve a batch of vectors."""

    def finish(self, best: Candidate) -> Final:
        """Decode a run's best vector, and check and measure its design."""


class LocalScorer:
    """A scorer that decodes and solves in this process."""

    def __init__(
        self, problem: Problem, decoder: GridDecoder | None, communicator: "Intracomm | None" = None
    ) -> None:
        """Ranks that share a solve each decode their own rows, in rank order."""
        self._problem, self._grid, self._communicator = problem, decoder, communicator
        self._ranks = communicator.size if communicator else 1
        self._coarse = problem.coarse() or problem
        self._problem.prepare()

    def score(self, vectors: Vectors, query: Query) -> Scores:
        """Decode and solve a batch of vectors."""
        clock = Stopwatch(self._ranks)
        gradients: tuple[Floats, ...] = ()
        problem = self._coarse if query.fidelity == "coarse" else self._problem
        if query.gradient:
            solved = (self._with_gradient(problem, one, query.space) for one in vectors)
            rows, by_rows = zip(*solved, strict=True)
            values, gradients = np.array(rows), tuple(map(np.ravel, by_rows))
        elif problem.scalars:
            values = np.concatenate(
                [self._evaluate(*self._made(problem, one, query.space)) for one in vectors]
            )
        else:
            values = np.concatenate(
                [self._evaluate(problem, part) for part in self._designs(vectors, query.space)]
            )
        constraints = tuple(values[:, 1:]) if problem.constraint_names else ()
        return Scores(values[:, 0], clock.seconds, gradients, clock.cpu_seconds, constraints)

    def finish(self, best: Candidate) -> Final:
        """Decode a run's best vector, and check and measure its design."""
        clock = Stopwatch(self._ranks)
        made, (design,) = self._made(self._problem, best.vector, best.space)
        metrics = scalars.split(self._problem.scalars, best.vector).values | made.assess(
            design.copy(), best.objective
        )
        metrics = metrics | self._greyness(best) | self._gradient_norms(best)
        # A column with a dot is a setting, by which runs are grouped.
        plain = {name.replace(".", "_"): np.asarray(value).item() for name, value in metrics.items()}
        return Final(design, plain, clock.seconds, clock.cpu_seconds)

    @property
    def _decoder(self) -> GridDecoder:
        assert self._grid, "only a method that uses a decoder has latent vectors"
        return self._grid

    def _made(self, problem: Problem, vector: Vectors, space: str) -> tuple[Problem, Floats]:
        """The problem at a vector's scalars, and a batch of that vector's one design."""
        cells, values, _ = scalars.split(problem.scalars, vector)
        return problem.with_scalars(values), next(self._designs(cells[None], space))

    def _greyness(self, best: Candidate) -> Metrics:
        """What the threshold hides."""
        if best.space != "latent" or not self._problem.thresholds:
            return {}
        latent = scalars.split(self._problem.scalars, best.vector).cells
        logits = self._whole(self._own_logits(latent[None], best.space), best.space)
        return {"grey_cells": int(np.count_nonzero(abs(logits) < _GREY_LOGIT))}

    def _gradient_norms(self, best: Candidate) -> Metrics:
        too_large = math.prod(self._problem.shape) > _MAX_CELLS_FOR_GRADIENT_NORM
        if best.space != "latent" or too_large or self._problem.why_no_gradient():
            return {}
        values, gradients = self._with_gradient(self._coarse, best.vector, best.space)
        if math.isnan(values[0]):
            return {}
        gradient = gradients[0, : len(self._decoder.latent_spreads)]
        return {
            "latent_gradient_norm": math.hypot(*gradient),
            "raw_latent_gradient_norm": math.hypot(*gradient / self._decoder.latent_spreads),
        }

    def _designs(self, vectors: Vectors, space: str) -> Iterator[Floats]:
        doubles = np.asarray(vectors, np.float64)
        if space not in (*LATENT_SPACES, "pixels"):
            yield self._problem.space(space).designs(doubles)
            return
        for batch in self._split(doubles, _CELLS_DECODED_AT_ONCE):
            for logits in self._split(self._own_logits(batch, space), _CELLS_SOLVED_AT_ONCE):
                yield self._problem.designs_of(self._whole(logits, space))

    def _own_logits(self, vectors: Vectors, space: str) -> Floats:
        if space == "pixels":  # a copy, since the search keeps its vectors and `project` may work in place
            return np.array(vectors, np.float64).reshape(-1, *self._problem.shape)
        return self._decoder.logits(vectors) if space == "latent" else self._decoder.linear_logits(vectors)

    def _whole(self, logits: Floats, space: str) -> Floats:
        if self._communicator and space == "latent":
            return np.concatenate(self._communicator.allgather(logits), axis=1)
        return logits

    def _split(self, batch: Floats, cells: int) -> list[Floats]:
        size = max(1, cells // math.prod(self._problem.shape))
        return [batch[start : start + size] for start in range(0, len(batch), size)]

    def _evaluate(self, problem: Problem, designs: Floats) -> Floats:
        try:
            return problem.values_of(designs)
        except NUMERICAL_FAILURES:
            if len(designs) == 1:
                return np.full((1, 1 + len(problem.constraint_names)), np.nan)
            # One design's failure must not depend on which others shared its batch.
            return np.concatenate([self._evaluate(problem, design[None]) for design in designs])

    def _with_gradient(self, problem: Problem, vector: Vectors, space: str) -> tuple[Floats, Floats]:
        """Give one vector's (1 + m,) objective and constraints, and their (1 + m, size) gradients."""
        with suppress(*NUMERICAL_FAILURES):
            if space in ("latent", "pixels"):
                values, gradients = self._through_logits(problem, vector, space)
            else:
                values, gradients = _in_space(problem, space, vector.astype(np.float64))
            if np.isfinite(values).all() and np.isfinite(gradients).all():
                return values, gradients
        rows = 1 + len(problem.constraint_names)
        return np.full(rows, np.nan), np.zeros((rows, len(vector)))

    def _through_logits(self, problem: Problem, vector: Vectors, space: str) -> tuple[Floats, Floats]:
        cells, angles = np.split(vector, [len(vector) - len(problem.scalars)])
        (logits,) = self._whole(self._own_logits(cells[None], space), space)
        if problem.scalars:
            values, gradients = _in_space(problem, "logits", np.append(logits, angles))
        else:
            values, gradients = problem.gradients_of(logits)
        by_cells, by_angles = np.split(gradients.reshape(len(values), -1), [logits.size], axis=1)
        if space == "latent":
            own = np.array(
                [self._decoder.latent_gradient(cells, row.reshape(logits.shape)) for row in by_cells]
            )
            by_cells = np.sum(self._communicator.allgather(own), 0) if self._communicator else own
        return values, np.hstack([by_cells, by_angles], dtype=np.float64)


def _in_space(problem: Problem, space: str, vector: Floats) -> tuple[Floats, Floats]:
    values, gradients = problem.space(space).with_gradient(vector)
    rows = 1 + len(problem.constraint_names)
    return np.reshape(values, rows).astype(np.float64), gradients.reshape(rows, len(vector))
