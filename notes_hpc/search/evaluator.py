"""The evaluator, through which alone a search reaches the physics."""

import zlib
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Floats, NamedArrays, Singles
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.errors import RunError
from notes_hpc.problems.optimisers import GRADIENT_SOLVES
from notes_hpc.problems.ranking import Rank, order_of, violations
from notes_hpc.search.clocks import Stopwatch

type Vectors = Floats | Singles
type Fidelity = Literal["coarse", "fine"]

FINE_SOLVES = 4  # what it counts for to confirm a coarse solve

# Short vectors, which the history keeps. Of "pixels", and a problem's own spaces, it keeps a checksum.
LATENT_SPACES = ("latent", "pca")
_OPTIONAL_COLUMNS = ("latents", "checksums", "relaxed")


class Query(NamedTuple):
    """How a batch of vectors is to be decoded and solved."""

    space: str = "latent"
    gradient: bool = False
    fidelity: Fidelity | None = None  # None if the run solves everything as its problem states it
    gradient_solves: int = GRADIENT_SOLVES

    @property
    def solves(self) -> int:
        """The solves that this counts for, for each vector and corner."""
        return self.gradient_solves if self.gradient else FINE_SOLVES if self.fidelity == "fine" else 1


class Scores(NamedTuple):
    """The answer to a query, and the time that it took."""

    objectives: Floats  # NaN where a solve failed
    seconds: float  # of wall time, summed over the cores that worked on them
    # If asked for, each vector's is flat: the objective's and then each constraint's. A failure's is zero.
    gradients: tuple[Floats, ...] = ()
    cpu_seconds: float = 0.0
    constraints: tuple[Floats, ...] = ()  # each vector's, if the problem has any

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Join the answers for consecutive parts of one batch."""
        objectives = np.concatenate([part.objectives for part in parts])
        gradients = tuple(gradient for part in parts for gradient in part.gradients)
        seconds, cpu_seconds = sum(part.seconds for part in parts), sum(part.cpu_seconds for part in parts)
        constraints = tuple(row for part in parts for row in part.constraints)
        return cls(objectives, seconds, gradients, cpu_seconds, constraints)


class Candidate(NamedTuple):
    """A scored vector, and the name of the space that it lies in."""

    vector: Vectors
    objective: float
    space: str
    constraints: tuple[float, ...] = ()


class Evaluator:
    """Counts a search's solves, keeps their history, and replays that history when the search resumes.

    A seeded search that is told the same scores takes the same steps, so its history is its checkpoint.
    Gradients are too large to keep for long. A search that uses them marks its own state now and then, and
    is replayed from the last mark only.
    """

    def __init__(
        self,
        score: Callable[[Vectors, Query], Scores],
        *,
        latent_size: int,
        budget: int,
        maximise: bool,
        decoder: Decoder | None = None,
        corners: int = 1,
        constraint_count: int = 0,
        gradient_solves: int = GRADIENT_SOLVES,
        relaxed_gradients: bool = False,
        searches_coarsely: bool = False,
        history: NamedArrays | None = None,
        before_solving: Callable[[], None] = lambda: None,
    ) -> None:
        """With `relaxed_gradients`, a gradient's solve is of a design that cannot be the result.

        With `searches_coarsely`, searches are answered by the problem's coarse version. A design that looks
        the best so far is then confirmed by a fine solve, and only such a solve can be the result.

        A design takes `corners` solves. Searches see their `budget`, and what is `remaining`, in designs.
        """
        self.latent_size, self.budget, self._corners = latent_size, budget // corners, corners
        self.decoder, self.constraint_count, self.gradient_solves = decoder, constraint_count, gradient_solves
        self._score, self._before_solving = score, before_solving
        self._sign, self._relaxed_gradients = -1.0 if maximise else 1.0, relaxed_gradients
        self._fidelity: Fidelity | None = None
        if searches_coarsely and self.budget > FINE_SOLVES:
            self._fidelity = "coarse"
        self._best_coarse = Rank()
        self._columns: NamedArrays = {
            "latents": np.zeros((budget, latent_size), np.float32),  # the decoder's own precision
            "objectives": np.empty(budget),
            "seconds": np.empty(budget, np.float32),
            "cpu_seconds": np.full(budget, np.nan, np.float32),  # an older history does not have them
            "checksums": np.zeros(budget, np.uint32),
            "relaxed": np.zeros(budget, bool),
            "constraints": np.empty((budget, constraint_count)),
        }
        self.solves = self._asked = 0
        self.state: NamedArrays = {}
        self._best: Candidate | None = None
        self._mark: NamedArrays = {}
        self._gradients: list[Floats] = []  # since the mark, and flat
        self._gradients_to_replay: Floats = np.empty(0)
        self._clock: Stopwatch | None = None  # started late, so that imports are not charged to one run
        if history:
            self._restore(history)

    @property
    def remaining(self) -> int:
        """The solves that a search may still ask for. Enough are kept back to confirm its last design."""
        kept_back = FINE_SOLVES if self._fidelity else 0
        return max(0, self.budget - kept_back - self._asked // self._corners)

    @property
    def least_loss(self) -> float:
        """The least loss of the feasible designs so far that could be the result."""
        return self.best_rank.feasible_loss

    @property
    def best_rank(self) -> Rank:
        """The rank of the design that the run would report now, which may be infeasible."""
        if not self._best:
            return Rank()
        return Rank(max((0.0, *self._best.constraints)), self._sign * self._best.objective)

    def losses(
        self, vectors: Floats, space: str = "latent", *, confirm: bool = False
    ) -> tuple[Vectors, Floats]:
        """Do as `constrained_losses`, but leave out the constraints."""
        scored, values = self.constrained_losses(vectors, space, confirm=confirm)
        return scored, values[:, 0]

    def gradients(self, vectors: Floats, space: str, *, draft: bool = False) -> tuple[Floats, Floats]:
        """Do as `constrained_gradients`, but leave out the constraints."""
        values, gradients = self.constrained_gradients(vectors, space, draft=draft)
        return values[:, 0], gradients[:, 0]

    def constrained_losses(
        self, vectors: Floats, space: str = "latent", *, confirm: bool = False
    ) -> tuple[Vectors, Floats]:
        """Score as many vectors as the budget allows, and give them as scored, with (batch, 1 + m) values.

        Each row is a loss to minimise, followed by the constraints. A batch's values are all of one fidelity,
        so that they can be ranked. A lone vector's are the fine ones if it set a record, or with `confirm`.
        """
        affordable = vectors[: self.remaining]
        scored: Vectors = affordable.astype(np.float32) if space in LATENT_SPACES else affordable
        values = self._answer(scored, Query(space, fidelity=self._fidelity))
        if not (self._fidelity and len(values)):
            return scored, values
        leader, is_lone = order_of(values)[0], len(vectors) == 1
        # A coarse record may be an artefact, so it must not keep a polished design from being confirmed.
        to_beat = max(self._best_coarse, self.best_rank) if is_lone else self._best_coarse
        if (rank := Rank.of(values[leader])) < to_beat or confirm:
            self._best_coarse = min(self._best_coarse, rank)
            confirmed = self._answer(scored[[leader]], Query(space, fidelity="fine"))
            return scored, confirmed if is_lone else values
        return scored, values

    def constrained_gradients(
        self, vectors: Floats, space: str, *, draft: bool = False
    ) -> tuple[Floats, Floats]:
        """Give (batch, 1 + m) values and (batch, 1 + m, size) gradients, as far as the budget allows.

        A `draft` is a solve of a coarser or relaxed design, and so can never be the result.
        """
        scored = vectors[: self.remaining // self.gradient_solves].copy()
        first = len(self._gradients)
        values = self._answer(
            scored, Query(space, True, "coarse" if draft else self._fidelity, self.gradient_solves)
        )
        gradients = np.array(self._gradients[first:]).reshape(*values.shape, scored.shape[1])
        gradients[:, 0] *= self._sign
        return values, gradients

    def mark(self, state: NamedArrays) -> None:
        """Save `state`, from which a resumed search must carry on. Do not alter its arrays afterwards."""
        self.state, self._gradients = state, []
        self._mark = {f"state.{name}": values for name, values in state.items()}
        self._mark["mark"] = np.array(self._asked)
        if self._fidelity:
            self._mark["least_coarse_loss"] = np.array(self._best_coarse.loss)
            if self.constraint_count:
                self._mark["least_coarse_violation"] = np.array(self._best_coarse.violation)
        if self._best:
            self._mark |= {
                "best_vector": self._best.vector,
                "best_objective": np.array(self._best.objective),
                "best_space": np.frombuffer(self._best.space.encode(), np.uint8),
            }
            if self.constraint_count:
                self._mark["best_constraints"] = np.array(self._best.constraints)

    def history(self) -> NamedArrays:
        """Give the history's columns, with a row for each counted solve."""
        columns = {name: values[: self.solves] for name, values in self._columns.items()}
        if not self.constraint_count:
            del columns["constraints"]
        return {name: rows for name, rows in columns.items() if name not in _OPTIONAL_COLUMNS or rows.any()}

    def checkpoint(self) -> NamedArrays:
        """Give all that a resumed search needs: the history, the last mark and the gradients since."""
        gradients = np.concatenate([*self._gradients, self._gradients_to_replay])
        return self.history() | self._mark | ({"gradients": gradients} if gradients.size else {})

    def best_so_far(self) -> Floats:
        """Give the objective that the run would report after each solve, or NaN until one is feasible."""
        objectives, relaxed, constraints = (
            self._columns[name][: self.solves] for name in ("objectives", "relaxed", "constraints")
        )
        is_no_result = relaxed | (violations(constraints) > 0)
        return self._sign * np.fmin.accumulate(np.where(is_no_result, np.nan, self._sign * objectives))

    def best(self) -> Candidate:
        """Give the run's result, or raise `RunError` if no design could be one."""
        if not self._best and np.isfinite(self._best_coarse.loss):
            raise RunError(
                "no design's objective converged when it was solved more finely, so the run has no figure"
                " to report: state the solver's resolution yourself to accept an unconverged one"
            )
        if not self._best:
            some = " of designs that can be made" if self._columns["relaxed"].any() else ""
            raise RunError(f"all {self.solves} solves{some} failed numerically")
        return self._best

    def _restore(self, stored: NamedArrays) -> None:
        self.solves = min(self.budget * self._corners, len(stored["objectives"]))
        for name in self._columns.keys() & stored.keys():
            self._columns[name][: self.solves] = stored[name][: self.solves]
        if "best_vector" in stored:
            space = stored["best_space"].tobytes().decode()
            constraints = tuple(map(float, stored.get("best_constraints", ())))
            self._best = Candidate(stored["best_vector"], float(stored["best_objective"]), space, constraints)
        if "mark" in stored:
            self._asked = int(stored["mark"])
            if np.isfinite(loss := float(stored.get("least_coarse_loss", np.inf))):
                self._best_coarse = Rank(float(stored.get("least_coarse_violation", 0)), loss)
            marked = [name for name in stored if name.startswith("state.")]
            self.mark({name.removeprefix("state."): stored[name] for name in marked})
        self._gradients_to_replay = stored.get("gradients", np.empty(0))

    def _answer(self, vectors: Vectors, query: Query) -> Floats:
        rows = slice(self._asked, self._asked + self._rows(query) * len(vectors))
        replayed = self._replay(vectors, query)
        if replayed < len(vectors):
            self._solve(vectors[replayed:], query)
        self._asked = rows.stop
        objectives, constraints = (
            self._columns[name][rows][:: self._rows(query)] for name in ("objectives", "constraints")
        )
        values = np.column_stack([self._sign * objectives, constraints])
        if len(values) and not self._is_relaxed(query):
            leader = order_of(values)[0]
            if Rank.of(values[leader]) < self.best_rank:
                objective, its_constraints = float(objectives[leader]), tuple(constraints[leader].tolist())
                self._best = Candidate(vectors[leader].copy(), objective, query.space, its_constraints)
        self._clock = Stopwatch()
        return values

    def _rows(self, query: Query) -> int:
        return query.solves * self._corners

    def _is_relaxed(self, query: Query) -> bool:
        return query.fidelity == "coarse" or (query.gradient and self._relaxed_gradients)

    def _replay(self, vectors: Vectors, query: Query) -> int:
        """How many of `vectors` the history answers. Another type of CPU may have asked for others."""
        known = vectors[: (self.solves - self._asked) // self._rows(query)]
        rows = slice(self._asked, self._asked + self._rows(query) * len(known), self._rows(query))
        # A run on another budget ends by confirming a design, where this one goes on searching.
        if (differs := self._columns["relaxed"][rows] != self._is_relaxed(query)).any():
            self.solves = self._asked + self._rows(query) * int(differs.argmax())
            return self._replay(vectors, query)
        if _is_kept_whole(query):
            known[:] = self._columns["latents"][rows]
        elif _checksums(known) != self._columns["checksums"][rows].tolist():
            self.solves, self._gradients_to_replay = self._asked, np.empty(0)
            return 0
        elif query.gradient:
            size = (1 + self.constraint_count) * known.shape[1]
            gradients, self._gradients_to_replay = np.split(self._gradients_to_replay, [len(known) * size])
            self._gradients += list(gradients.reshape(len(known), size))
        return len(known)

    def _solve(self, vectors: Vectors, query: Query) -> None:
        clock = self._clock or Stopwatch()
        search_seconds, search_cpu_seconds = clock.seconds, clock.cpu_seconds
        self._before_solving()
        scores = self._score(vectors, query)
        count = self._rows(query) * len(vectors)
        rows = slice(self.solves, self.solves + count)
        self._columns["objectives"][rows] = scores.objectives.repeat(self._rows(query))
        if self.constraint_count:
            self._columns["constraints"][rows] = np.repeat(scores.constraints, self._rows(query), axis=0)
        self._columns["seconds"][rows] = (scores.seconds + search_seconds) / count
        self._columns["cpu_seconds"][rows] = (scores.cpu_seconds + search_cpu_seconds) / count
        self._columns["relaxed"][rows] = self._is_relaxed(query)
        if query.space in LATENT_SPACES:
            self._columns["latents"][rows] = vectors.repeat(self._rows(query), axis=0)
        if not _is_kept_whole(query):
            self._columns["checksums"][rows] = np.repeat(_checksums(vectors), self._rows(query))
        self._gradients += scores.gradients
        self.solves = rows.stop


def _is_kept_whole(query: Query) -> bool:
    return query.space in LATENT_SPACES and not query.gradient


def _checksums(vectors: Vectors) -> list[int]:
    return [zlib.crc32(vector.tobytes()) for vector in vectors]
