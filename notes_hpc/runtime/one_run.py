"""One run from its claim to its record. Both grains call this; only the scorer differs."""

import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import Interrupted, RunError, StorageError
from notes_hpc.job.runs import Run
from notes_hpc.problems.kinds import physics_of
from notes_hpc.results import locks
from notes_hpc.results.reader import RESERVED_NAMES
from notes_hpc.results.store import Shelf, Store
from notes_hpc.runtime import stop
from notes_hpc.runtime.executors.base import as_run_error
from notes_hpc.runtime.scoring import Scene, load_decoder
from notes_hpc.runtime.stop import StopFile
from notes_hpc.search.evaluator import LATENT_SPACES, Evaluator
from notes_hpc.search.methods import METHODS
from notes_hpc.search.scorer import Scorer

_PACKAGES = {"notes-hpc", "cma", "meent", "numba", "numpy", "petsc4py", "scipy", "zarr"}
# A run that keeps ending its process, as by running out of memory, then solves in a child and fails alone.
_DEATHS_BEFORE_ISOLATION = 2
_UNLIMITED_SECONDS = 1e8


class Report(NamedTuple):
    status: Literal["done", "failed", "claimed elsewhere"]
    solves: int = 0
    seconds: float = 0.0
    error: str = ""


class Periodically:
    """Says when to checkpoint, so that no more than the interval, or one step, is ever at risk."""

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds
        self._saved = self._stepped = time.monotonic()

    def due(self) -> bool:
        now = time.monotonic()
        next_step_ends, self._stepped = 2 * now - self._stepped, now
        if next_step_ends - self._saved < self._interval_seconds:
            return False
        self._saved = now
        return True


@dataclass(frozen=True)
class RunOrder:
    run: Run
    store: Store
    model_path: Path | None
    stop_path: Path
    siblings: list[tuple[Shelf, str]]  # stored runs that took the same steps on other budgets

    def __call__(self, communicator: object) -> Report:
        """As a task: the worker owns the run and writes it."""
        return self.perform(Scene.scorer, StopFile(self.stop_path).requested)

    def perform(self, make_scorer: Callable[[Scene], Scorer], must_stop: Callable[[], bool]) -> Report:
        with self.store.claim(self.run.id) as claimed:
            if self.store.path("runs", self.run.id).exists():
                return Report("done")
            if self.store.path("failures", self.run.id).exists():
                return Report("failed", error="it failed under another driver")
            if not claimed:
                return Report("claimed elsewhere")
            return _Attempt(self, make_scorer, must_stop).complete()

    def fail(self, error: RunError, history: NamedArrays | None = None) -> Report:
        if stop.requested():  # Slurm signals every process of a job, so the run is not to blame
            raise Interrupted
        attributes = self.attributes("failed", history, error=str(error))
        self.store.save(
            "failures", self.run.id, attributes | {"traceback": getattr(error, "__notes__", [])}, {}
        )
        return Report("failed", error=str(error))

    def attributes(self, status: str, history: NamedArrays | None, **columns: Any) -> dict[str, Any]:
        case = self.run.case
        objectives, seconds, cpu_seconds = (
            history[name] if history else np.empty(0) for name in ("objectives", "seconds", "cpu_seconds")
        )
        row = {
            "run": self.run.id,
            "status": status,
            "method": case.search.method,
            "seed": self.run.seed,
            "solves": len(objectives),
            "failed_solves": int(np.isnan(objectives).sum()),
            "seconds": float(seconds.sum()),
            "cpu_seconds": None if np.isnan(cpu_seconds).any() else float(cpu_seconds.sum()),
        }
        settings = case.labels()
        if self.model_path and "training.latent_size" in settings:  # a default shrinks to fit few designs
            settings["training.latent_size"] = load_decoder(self.model_path).latent_size
        return {
            "row": columns | row,
            "settings": settings,
            "physics": physics_of(type(case.problem)),
            "case": case.key,
            "cost_class": case.cost_class,
            "maximise": case.problem.maximise,
            "shape": list(case.problem.shape),
            "versions": _versions(),
        }


class _Attempt:
    def __init__(
        self, order: RunOrder, make_scorer: Callable[[Scene], Scorer], must_stop: Callable[[], bool]
    ) -> None:
        self._order, self._store, self._id, self._case = order, order.store, order.run.id, order.run.case
        self._make_scorer, self._must_stop = make_scorer, must_stop
        self._is_suspect = locks.count_deaths(self._store.lock_path(self._id)) >= _DEATHS_BEFORE_ISOLATION
        self._checkpoints = Periodically(self._case.runtime.checkpoint_seconds)
        stored = [
            self._store.load("checkpoints", self._id),
            *(self._store.load(*other) for other in order.siblings),
        ]
        decoder = load_decoder(order.model_path) if order.model_path else None
        self._evaluator = Evaluator(
            lambda vectors, query: self._scorer.score(vectors, query),
            latent_size=decoder.latent_size if decoder else 0,
            decoder=decoder,
            budget=self._case.search.solves,
            maximise=self._case.problem.maximise,
            corners=self._case.problem.corners,
            relaxed_gradients=self._case.problem.thresholds,
            searches_coarsely=self._case.problem.coarse() is not None,
            history=max(filter(None, stored), key=lambda arrays: len(arrays["objectives"]), default=None),
            before_solving=self._pause,
        )
        self._saved_solves = self._evaluator.solves

    @cached_property
    def _scorer(self) -> Scorer:
        design_seconds = (self._case.runtime.solve_timeout_seconds or 0) * self._case.problem.corners
        limit_seconds = design_seconds or (_UNLIMITED_SECONDS if self._is_suspect else None)
        return self._make_scorer(Scene(self._case.problem, self._order.model_path, limit_seconds))

    def complete(self) -> Report:
        try:
            return self._search()
        except StorageError:
            raise
        except Interrupted:
            self._checkpoint()
            raise
        except Exception as error:
            history = self._evaluator.history()
            if np.isnan(history["objectives"]).all():  # replaying these would only fail again
                self._store.remove("checkpoints", self._id)
            else:
                self._checkpoint()
            return self._order.fail(as_run_error(error), history)
        finally:
            del self._evaluator  # it points back here, so its arrays would wait for a full collection

    def _search(self) -> Report:
        search = METHODS[self._case.search.method].search
        generator = np.random.default_rng(self._order.run.seed)
        reason = search(self._evaluator, self._case.problem, self._case.search, generator)
        best = self._evaluator.best()
        final, history = self._scorer.finish(best), self._evaluator.history()
        if taken := RESERVED_NAMES & final.metrics.keys():
            raise RunError(
                f"the problem's metric {min(taken)!r} has the name of one of the store's own columns"
            )
        history["seconds"][-1] += final.seconds
        history["cpu_seconds"][-1] += final.cpu_seconds
        columns = final.metrics | {"objective": best.objective, "stop_reason": reason}
        attributes = self._order.attributes("done", history, **columns)
        arrays = history | {"design": final.design, "best_so_far": self._evaluator.best_so_far()}
        if best.space in LATENT_SPACES:
            arrays["latent"] = best.vector
        self._store.save("runs", self._id, attributes, arrays)
        self._store.remove("checkpoints", self._id)
        return Report("done", attributes["row"]["solves"], attributes["row"]["seconds"])

    def _pause(self) -> None:
        if self._must_stop():
            raise Interrupted
        if self._checkpoints.due():
            self._checkpoint()

    def _checkpoint(self) -> None:
        if self._evaluator.solves != self._saved_solves:
            history = self._evaluator.checkpoint()
            self._store.save("checkpoints", self._id, self._order.attributes("stopped", history), history)
            self._saved_solves = self._evaluator.solves
            locks.forget_deaths(self._store.lock_path(self._id))


@cache
def _versions() -> dict[str, str]:
    found = {d.name: d.version for name in sorted(_PACKAGES) for d in metadata.distributions(name=name)}
    return found | {"python": platform.python_version()}
