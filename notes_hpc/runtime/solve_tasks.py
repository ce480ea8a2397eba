"""Turning a run's solves into tasks: for this process, for a timed child, or for all the workers."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.problems.base import Problem
from notes_hpc.results.provenance import Machine, this_machine
from notes_hpc.runtime.executors.scheduler import Scheduler
from notes_hpc.runtime.executors.timeout import SETUP_SECONDS, TimedScorer, timed_out
from notes_hpc.search.evaluator import Candidate, Query, Scores, Vectors
from notes_hpc.search.scorer import Final, LocalScorer, Scorer, grid_of

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_ALWAYS_BALANCED_SECONDS = 0.5  # solves so slow that one driver keeps up with hundreds of workers
_WORTH_A_TASK_SECONDS = 8e-3  # several times the round trip to a worker


class ScoringContext(NamedTuple):
    """What a worker needs to score vectors: the problem, the decoder's file and a solve's time limit."""

    problem: Problem
    model_path: Path | None
    timeout_seconds: float | None

    def scorer(self, communicator: "Intracomm | None" = None) -> Scorer:
        """Build a scorer for this process, or for this rank's part in solves that `communicator` shares."""
        if self.timeout_seconds and not communicator:
            return TimedScorer(self._replace(timeout_seconds=None).scorer, self.timeout_seconds)
        problem = self.problem.on(communicator) if communicator else self.problem
        place = (communicator.rank, communicator.size) if communicator else (0, 1)
        grid = grid_of(load_decoder(self.model_path), problem.shape, *place) if self.model_path else None
        return LocalScorer(problem, grid, communicator)


# A store names its models by their contents, so the path is a safe key.
load_decoder = lru_cache(maxsize=4)(Decoder.load)


def _score(
    context: ScoringContext, vectors: Vectors, query: Query, communicator: "Intracomm | None"
) -> Scores:
    scorer = context.scorer(communicator)
    if not (communicator and context.timeout_seconds):
        return scorer.score(vectors, query)
    # Ranks cannot be stopped inside a collective, so they agree on the time after each solve.
    parts = []
    for vector in vectors:
        parts.append(scorer.score(vector[None], query))
        if max(communicator.allgather(parts[-1].seconds)) > context.timeout_seconds * communicator.size:
            raise timed_out(context.timeout_seconds)
    return Scores.join(parts)


def _score_on_machine(*arguments: Any) -> tuple[Scores, Machine]:
    return _score(*arguments), this_machine()


def _finish(context: ScoringContext, best: Candidate, communicator: "Intracomm | None") -> Final | None:
    final = context.scorer(communicator).finish(best)
    return None if communicator and communicator.rank else final


def chunk_sizes(count: int, workers: int, solve_seconds: float) -> list[int]:
    """Divide `count` solves into tasks, and return the size of each.

    Cheap solves get equal shares. Expensive ones go out in shrinking rounds, so that workers end together.
    """
    if solve_seconds < _WORTH_A_TASK_SECONDS:
        return [len(range(first, count, workers)) for first in range(min(count, workers))]
    sizes: list[int] = []
    while size := 2 * (count - sum(sizes)) // (3 * workers):
        sizes += [size] * workers
    return sizes + [1] * (count - sum(sizes))


class ScatteredScorer:
    """A scorer that divides each generation's vectors between the workers."""

    def __init__(
        self,
        context: ScoringContext,
        scheduler: Scheduler,
        fair_share: Callable[[], int],
        on_solved: Callable[[int, Iterable[Machine]], None],
    ) -> None:
        self._on_solved = on_solved
        self._context, self._scheduler, self._fair_share = context, scheduler, fair_share
        self._solve_seconds = 0.0

    def score(self, vectors: Vectors, query: Query) -> Scores:
        """Score (batch, size) vectors on the workers."""
        share = self._fair_share()
        # While other runs fill the gaps, more tasks would only load the driver.
        balances = share == self._scheduler.executor.workers or self._solve_seconds > _ALWAYS_BALANCED_SECONDS
        sizes = chunk_sizes(len(vectors), share, self._solve_seconds if balances else 0.0)
        chunks = [vectors[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]
        tasks = [partial(_score_on_machine, self._context, chunk, query) for chunk in chunks]
        parts, machines = zip(
            *self._scheduler.gather(tasks, self._limit_seconds(len(chunks[0]))), strict=True
        )
        scores = Scores.join(parts)
        if self._scheduler.executor.workers > 1:  # one worker has nothing to balance
            self._solve_seconds = scores.seconds / len(vectors)
        self._on_solved(len(vectors) * query.solves * self._context.problem.corners, machines)
        return scores

    def finish(self, best: Candidate) -> Final:
        """Compute the best candidate's final design and metrics on one worker."""
        task = partial(_finish, self._context, best)
        final: Final = self._scheduler.gather([task], self._limit_seconds(1))[0]
        return final

    def _limit_seconds(self, solves: int) -> float | None:
        """Return the time after which ranks that share solves are given up. A lone worker times itself."""
        timeout_seconds = self._context.timeout_seconds
        if timeout_seconds and self._context.problem.cost().ranks > 1:
            return SETUP_SECONDS + 2 * solves * timeout_seconds
        return None
