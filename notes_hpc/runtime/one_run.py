"""One run from its claim to its record. Both grains call this; only the scorer differs."""

import platform
import time
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import Interrupted, RunError, StorageError
from notes_hpc.job.plan import Run
from notes_hpc.results.store import Store
from notes_hpc.runtime.executors.base import as_run_error
from notes_hpc.runtime.scoring import Scene, load_decoder
from notes_hpc.runtime.stop import StopFile
from notes_hpc.search.evaluator import Evaluator
from notes_hpc.search.methods import METHODS
from notes_hpc.search.scorer import Scorer

_PACKAGES = {"notes-hpc", "cma", "meent", "numba", "numpy", "petsc4py", "scipy", "zarr"}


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
    model_path: Path
    stop_path: Path
    sibling: str | None  # a finished run that took the same steps on another budget

    @property
    def scene(self) -> Scene:
        return Scene(self.run.case.problem, self.model_path, self.run.case.runtime.solve_timeout_seconds)

    def __call__(self, communicator: object) -> Report:
        """As a task: the worker owns the run and writes it."""
        return self.perform(None)

    def perform(self, scorer: Scorer | None) -> Report:
        with self.store.claim(self.run.id) as claimed:
            if self.store.path("runs", self.run.id).exists():
                return Report("done")
            if self.store.path("failures", self.run.id).exists():
                return Report("failed", error="it failed under another driver")
            if not claimed:
                return Report("claimed elsewhere")
            return _Attempt(self, scorer).complete()

    def fail(self, error: RunError, history: NamedArrays | None = None) -> Report:
        attributes = self.attributes("failed", history, error=str(error))
        self.store.save(
            "failures", self.run.id, attributes | {"traceback": getattr(error, "__notes__", [])}, {}
        )
        return Report("failed", error=str(error))

    def attributes(self, status: str, history: NamedArrays | None, **columns: Any) -> dict[str, Any]:
        case = self.run.case
        objectives, seconds = (
            history[name] if history else np.empty(0) for name in ("objectives", "seconds")
        )
        row = {
            "run": self.run.id,
            "status": status,
            "method": case.search.method,
            "seed": self.run.seed,
            "solves": len(objectives),
            "failed_solves": int(np.isnan(objectives).sum()),
            "seconds": float(seconds.sum()),
        }
        return {
            "row": columns | row,
            "settings": case.labels(),
            "case": case.key,
            "cost_class": case.cost_class,
            "maximise": case.problem.maximise,
            "shape": list(case.problem.shape),
            "versions": _versions(),
        }


class _Attempt:
    def __init__(self, order: RunOrder, scorer: Scorer | None) -> None:
        self._order, self._store, self._id, self._case = order, order.store, order.run.id, order.run.case
        self._scorer = scorer
        self._stop_file = StopFile(order.stop_path)
        self._checkpoints = Periodically(self._case.runtime.checkpoint_seconds)
        stored = [
            self._store.load("checkpoints", self._id),
            self._store.load("runs", order.sibling) if order.sibling else None,
        ]
        self._evaluator = Evaluator(
            lambda latents: self._get_scorer().score(latents),
            latent_size=load_decoder(order.model_path).latent_size,
            budget=self._case.search.solves,
            maximise=self._case.problem.maximise,
            history=max(filter(None, stored), key=lambda arrays: len(arrays["objectives"]), default=None),
            before_solving=self._pause,
        )
        self._saved_solves = self._evaluator.solves

    def _get_scorer(self) -> Scorer:
        self._scorer = self._scorer or self._order.scene.scorer()
        return self._scorer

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

    def _search(self) -> Report:
        search = METHODS[self._case.search.method].search
        reason = search(self._evaluator, self._case.search, np.random.default_rng(self._order.run.seed))
        latent, objective = self._evaluator.best()
        final, history = self._get_scorer().finish(latent, objective), self._evaluator.history()
        history["seconds"][-1] += final.seconds
        columns = final.metrics | {"objective": objective, "stop_reason": reason}
        attributes = self._order.attributes("done", history, **columns)
        self._store.save("runs", self._id, attributes, history | {"design": final.design, "latent": latent})
        self._store.remove("checkpoints", self._id)
        return Report("done", attributes["row"]["solves"], attributes["row"]["seconds"])

    def _pause(self) -> None:
        if self._stop_file.requested():
            raise Interrupted
        if self._checkpoints.due():
            self._checkpoint()

    def _checkpoint(self) -> None:
        if self._evaluator.solves > self._saved_solves:
            history = self._evaluator.history()
            self._store.save("checkpoints", self._id, self._order.attributes("stopped", history), history)
            self._saved_solves = self._evaluator.solves


@cache
def _versions() -> dict[str, str]:
    found = {d.name: d.version for name in sorted(_PACKAGES) for d in metadata.distributions(name=name)}
    return found | {"python": platform.python_version()}
