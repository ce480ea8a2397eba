"""One run from its start to its record. Whole and scattered runs differ only in their scorer."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import Interrupted, RunError, StorageError
from notes_hpc.job.runs import Run
from notes_hpc.problems.kinds import physics_of
from notes_hpc.results import bundles, locks, record
from notes_hpc.results.provenance import Machine, this_machine, versions
from notes_hpc.results.reader import RESERVED_NAMES
from notes_hpc.results.record import DamagedFile, Location, Members
from notes_hpc.results.store import Store, warn
from notes_hpc.runtime import stop
from notes_hpc.runtime.executors.base import as_run_error
from notes_hpc.runtime.solve_tasks import ScoringContext, load_decoder
from notes_hpc.runtime.stop import StopFile
from notes_hpc.search.evaluator import LATENT_SPACES, Evaluator
from notes_hpc.search.methods import METHODS
from notes_hpc.search.scorer import Scorer

# A run may keep killing its process, as by running out of memory. After this many deaths its solves go to a
# child process, so that the run fails and the rest of the job goes on.
_DEATHS_BEFORE_ISOLATION = 2
_UNLIMITED_SECONDS = 1e8


class Ending(NamedTuple):
    """How a run ended."""

    status: Literal["done", "failed", "claimed elsewhere"]
    solves: int = 0
    seconds: float = 0.0
    error: str = ""
    unwritten: Members | None = None  # the record of a short run, which is for the driver to bundle


class CheckpointTimer:
    """Says when to save a checkpoint, so that a kill loses at most the interval, or one longer step."""

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds
        self._saved = self._stepped = time.monotonic()

    def due(self) -> bool:
        """Call after each step. Returns True if another step as long would end after the interval."""
        now = time.monotonic()
        next_step_ends, self._stepped = 2 * now - self._stepped, now
        if next_step_ends - self._saved < self._interval_seconds:
            return False
        self._saved = now
        return True


@dataclass(frozen=True)
class RunTask:
    """All that a process needs to carry out a run, which its driver has claimed."""

    store: Store
    stop_path: Path  # a file that appears when the driver is asked to stop
    software: dict[str, str]  # the driver's `commit` and `environment`
    may_bundle: bool
    run: Run
    model_path: Path | None
    siblings: list[Location]  # stored runs that took the same steps on other budgets
    deaths: int  # of drivers that had it in flight, since its last checkpoint

    def __call__(self, communicator: object) -> Ending:
        """Carry out the whole run in a worker, as a task."""
        return RunAttempt(self, ScoringContext.scorer, StopFile(self.stop_path).requested, set()).complete()

    def fail(
        self, error: RunError, history: NamedArrays | None = None, machines: Iterable[Machine] = ()
    ) -> Ending:
        """Record that the run has failed."""
        if stop.requested():  # Slurm signals every process of a job, so the run is not to blame
            raise Interrupted
        attributes = self.attributes("failed", history, machines, error=str(error))
        attributes["traceback"] = getattr(error, "__notes__", [])
        self.store.save("failures", self.run.id, attributes, {})
        return Ending("failed", error=str(error))

    def attributes(
        self, status: str, history: NamedArrays | None, machines: Iterable[Machine], **columns: Any
    ) -> dict[str, Any]:
        """Return the attributes of the run's record, with `columns` added to its row of the table."""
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
        constraints = {"constraints": list(names)} if (names := case.problem.constraint_names) else {}
        return {
            **constraints,
            "row": columns | row,
            "settings": settings,
            "physics": physics_of(type(case.problem)),
            "case": case.key,
            "cost_class": case.cost_class,
            "maximise": case.problem.maximise,
            "shape": list(case.problem.shape),
            "versions": versions(),
            "machines": [machine._asdict() for machine in sorted({this_machine(), *machines})],
            **self.software,
        }


class RunAttempt:
    """A run in progress in this process. Its scorer adds the machines that it uses to `machines`."""

    def __init__(
        self,
        task: RunTask,
        make_scorer: Callable[[ScoringContext], Scorer],
        must_stop: Callable[[], bool],
        machines: set[Machine],
    ) -> None:
        self._task, self._store, self._id, self._case = task, task.store, task.run.id, task.run.case
        self._make_scorer, self._must_stop, self._machines = make_scorer, must_stop, machines
        self._is_suspect = task.deaths >= _DEATHS_BEFORE_ISOLATION
        self._checkpoints = CheckpointTimer(self._case.runtime.checkpoint_seconds)
        stored = self._read_histories([self._store.path("checkpoints", self._id), *task.siblings])
        history, earlier = max(stored, key=lambda pair: len(pair[0]["objectives"]), default=(None, []))
        machines.update(Machine(**machine) for machine in earlier)
        decoder = load_decoder(task.model_path) if task.model_path else None
        self._evaluator = Evaluator(
            lambda vectors, query: self._scorer.score(vectors, query),
            latent_size=decoder.latent_size + len(self._case.problem.scalars) if decoder else 0,
            decoder=decoder,
            budget=self._case.search.solves,
            maximise=self._case.problem.maximise,
            corners=self._case.problem.corners,
            constraint_count=len(self._case.problem.constraint_names),
            gradient_solves=self._case.problem.gradient_solves,
            relaxed_gradients=self._case.problem.thresholds,
            searches_coarsely=self._case.problem.coarse() is not None,
            history=history,
            before_solving=self._pause,
        )
        self._saved_solves = self._evaluator.solves

    @staticmethod
    def _read_histories(locations: list[Location]) -> Iterator[tuple[NamedArrays, list[dict[str, str]]]]:
        """Give the arrays of each record that can be read, and the machines that computed them."""
        for location in locations:
            try:
                with locks.unless_removed():
                    yield record.read_arrays(location), record.read_attributes(location).get("machines", [])
            except DamagedFile as error:
                warn(f"{error.path} is damaged ({error.args[1]}), so the run does without it")

    @cached_property
    def _scorer(self) -> Scorer:
        design_seconds = (self._case.runtime.solve_timeout_seconds or 0) * self._case.problem.corners
        limit_seconds = design_seconds or (_UNLIMITED_SECONDS if self._is_suspect else None)
        return self._make_scorer(ScoringContext(self._case.problem, self._task.model_path, limit_seconds))

    def complete(self) -> Ending:
        """Search from the longest stored history, and record the result, the failure or a checkpoint."""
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
            return self._task.fail(as_run_error(error), history, self._machines)
        finally:
            del self._evaluator  # it points back here, so its arrays would wait for a full collection

    def _search(self) -> Ending:
        search = METHODS[self._case.search.method].search
        generator = np.random.default_rng(self._task.run.seed)
        reason = search(self._evaluator, self._case.problem, self._case.search, generator)
        best = self._evaluator.best()
        final, history = self._scorer.finish(best), self._evaluator.history()
        limits = self._case.problem.constraint_columns(best.constraints)
        if taken := (RESERVED_NAMES | limits.keys()) & final.metrics.keys():
            raise RunError(
                f"the problem's metric {min(taken)!r} has the name of one of the store's own columns"
            )
        history["seconds"][-1] += final.seconds
        history["cpu_seconds"][-1] += final.cpu_seconds
        columns = final.metrics | limits | {"objective": best.objective, "stop_reason": reason}
        attributes = self._task.attributes("done", history, self._machines, **columns)
        arrays = history | {"design": final.design, "best_so_far": self._evaluator.best_so_far()}
        if best.space in LATENT_SPACES:
            arrays["latent"] = best.vector
        dimensions = {name: ["solve"] for name in (*history, "best_so_far")} | {
            "design": record.design_axes(final.design.shape),
            "latents": ["solve", "component"],
            "latent": ["component"],
            "constraints": ["solve", "constraint"],
        }
        members = record.encode(attributes, arrays, dimensions)
        ending = Ending("done", attributes["row"]["solves"], attributes["row"]["seconds"])
        is_short = not self._store.path("checkpoints", self._id).exists()
        if self._task.may_bundle and is_short and bundles.fits(members):
            return ending._replace(unwritten=members)
        self._store.save_members("runs", self._id, members)
        self._store.remove("checkpoints", self._id)
        return ending

    def _pause(self) -> None:
        if self._must_stop():
            raise Interrupted
        if self._checkpoints.due():
            self._checkpoint()

    def _checkpoint(self) -> None:
        if self._evaluator.solves != self._saved_solves:
            history = self._evaluator.checkpoint()
            attributes = self._task.attributes("stopped", history, self._machines)
            self._store.save("checkpoints", self._id, attributes, history)
            self._saved_solves = self._evaluator.solves
