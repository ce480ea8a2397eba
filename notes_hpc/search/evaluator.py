"""The evaluator, through which alone a search reaches the physics."""

import zlib
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Floats, NamedArrays, Singles
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.errors import RunError
from notes_hpc.problems.optimisers import GRADIENT_SOLVES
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

    @property
    def solves(self) -> int:
        """The solves that this counts for, for each vector and corner."""
        return GRADIENT_SOLVES if self.gradient else FINE_SOLVES if self.fidelity == "fine" else 1


class Scores(NamedTuple):
    """The answer to a query, and the time that it took."""

    objectives: Floats  # NaN where a solve failed
    seconds: float  # of wall time, summed over the cores that worked on them
    gradients: tuple[Floats, ...] = ()  # if asked for; zero where a solve failed
    cpu_seconds: float = 0.0

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Join the answers for consecutive parts of one batch."""
        objectives = np.concatenate([part.objectives for part in parts])
        gradients = tuple(gradient for part in parts for gradient in part.gradients)
        seconds, cpu_seconds = sum(part.seconds for part in parts), sum(part.cpu_seconds for part in parts)
        return cls(objectives, seconds, gradients, cpu_seconds)


class Candidate(NamedTuple):
    """A scored vector, and the name of the space that it lies in."""

    vector: Vectors
    objective: float
    space: str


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
        self.decoder = decoder
        self._score, self._before_solving = score, before_solving
        self._sign, self._relaxed_gradients = -1.0 if maximise else 1.0, relaxed_gradients
        self._fidelity: Fidelity | None = None
        if searches_coarsely and self.budget > FINE_SOLVES:
            self._fidelity = "coarse"
        self._least_coarse_loss = np.inf
        self._columns: NamedArrays = {
            "latents": np.zeros((budget, latent_size), np.float32),  # the decoder's own precision
            "objectives": np.empty(budget),
            "seconds": np.empty(budget, np.float32),
            "cpu_seconds": np.full(budget, np.nan, np.float32),  # an older history does not have them
            "checksums": np.zeros(budget, np.uint32),
            "relaxed": np.zeros(budget, bool),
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
        """The least loss of the designs so far that could be the result."""
        return self._sign * self._best.objective if self._best else np.inf

    def losses(self, vectors: Floats, space: str = "latent") -> tuple[Vectors, Floats]:
        """Score as many as the budget allows. Gives the vectors as scored, and values to minimise.

        A batch's values are all of one fidelity, so that they can be ranked. A lone vector's value is the
        fine one if it was worth confirming.
        """
        affordable = vectors[: self.remaining]
        scored: Vectors = affordable.astype(np.float32) if space in LATENT_SPACES else affordable
        losses = self._answer(scored, Query(space, fidelity=self._fidelity))
        least, is_lone = np.fmin.reduce(losses, initial=np.inf), len(vectors) == 1
        # A coarse record may be an artefact, so it must not keep a polished design from being confirmed.
        to_beat = max(self._least_coarse_loss, self.least_loss if is_lone else -np.inf)
        if self._fidelity and least < to_beat:
            self._least_coarse_loss = min(self._least_coarse_loss, least)
            confirmed = self._answer(scored[[np.argmax(losses == least)]], Query(space, fidelity="fine"))
            return scored, confirmed if is_lone else losses
        return scored, losses

    def gradients(self, vectors: Floats, space: str, *, draft: bool = False) -> tuple[Floats, Floats]:
        """Give the losses and the gradients of as many vectors as the budget allows.

        A `draft` is in a space of coarser designs, and so can never be the result.
        """
        scored = vectors[: self.remaining // GRADIENT_SOLVES].copy()
        first = len(self._gradients)
        losses = self._answer(
            scored, Query(space, gradient=True, fidelity="coarse" if draft else self._fidelity)
        )
        return losses, self._sign * np.reshape(self._gradients[first:], scored.shape)

    def mark(self, state: NamedArrays) -> None:
        """Save `state`, from which a resumed search must carry on. Do not alter its arrays afterwards."""
        self.state, self._gradients = state, []
        self._mark = {f"state.{name}": values for name, values in state.items()}
        self._mark["mark"] = np.array(self._asked)
        if self._fidelity:
            self._mark["least_coarse_loss"] = np.array(self._least_coarse_loss)
        if self._best:
            self._mark |= {
                "best_vector": self._best.vector,
                "best_objective": np.array(self._best.objective),
                "best_space": np.frombuffer(self._best.space.encode(), np.uint8),
            }

    def history(self) -> NamedArrays:
        """Give the history's columns, with a row for each counted solve."""
        columns = {name: values[: self.solves] for name, values in self._columns.items()}
        return {name: rows for name, rows in columns.items() if name not in _OPTIONAL_COLUMNS or rows.any()}

    def checkpoint(self) -> NamedArrays:
        """Give all that a resumed search needs: the history, the last mark and the gradients since."""
        gradients = np.concatenate([*self._gradients, self._gradients_to_replay])
        return self.history() | self._mark | ({"gradients": gradients} if gradients.size else {})

    def best_so_far(self) -> Floats:
        """Give the objective that the run would report after each solve, or NaN until there is one."""
        objectives, relaxed = (self._columns[name][: self.solves] for name in ("objectives", "relaxed"))
        return self._sign * np.fmin.accumulate(np.where(relaxed, np.nan, self._sign * objectives))

    def best(self) -> Candidate:
        """Give the run's result, or raise `RunError` if no design could be one."""
        if not self._best and np.isfinite(self._least_coarse_loss):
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
            self._best = Candidate(stored["best_vector"], float(stored["best_objective"]), space)
        if "mark" in stored:
            self._asked = int(stored["mark"])
            self._least_coarse_loss = float(stored.get("least_coarse_loss", np.inf))
            marked = [name for name in stored if name.startswith("state.")]
            self.mark({name.removeprefix("state."): stored[name] for name in marked})
        self._gradients_to_replay = stored.get("gradients", np.empty(0))

    def _answer(self, vectors: Vectors, query: Query) -> Floats:
        rows = slice(self._asked, self._asked + self._rows(query) * len(vectors))
        replayed = self._replay(vectors, query)
        if replayed < len(vectors):
            self._solve(vectors[replayed:], query)
        self._asked = rows.stop
        losses: Floats = self._sign * self._columns["objectives"][rows][:: self._rows(query)]
        least = np.fmin.reduce(losses, initial=np.inf)
        if least < self.least_loss and not self._is_relaxed(query):
            vector = vectors[np.argmax(losses == least)].copy()
            self._best = Candidate(vector, self._sign * float(least), query.space)
        self._clock = Stopwatch()
        return losses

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
            gradients, self._gradients_to_replay = np.split(self._gradients_to_replay, [known.size])
            self._gradients += list(gradients.reshape(known.shape))
        return len(known)

    def _solve(self, vectors: Vectors, query: Query) -> None:
        clock = self._clock or Stopwatch()
        search_seconds, search_cpu_seconds = clock.seconds, clock.cpu_seconds
        self._before_solving()
        scores = self._score(vectors, query)
        count = self._rows(query) * len(vectors)
        rows = slice(self.solves, self.solves + count)
        self._columns["objectives"][rows] = scores.objectives.repeat(self._rows(query))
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
