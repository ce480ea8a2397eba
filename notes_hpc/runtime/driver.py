"""The search stage: keeps a job's runs in flight until every one has a record."""

import math
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial

from notes_hpc.errors import RunError, StorageError
from notes_hpc.job.runs import Run
from notes_hpc.results.locks import Locks
from notes_hpc.results.provenance import Machine, this_environment
from notes_hpc.runtime import stop
from notes_hpc.runtime.backlog import Backlog, run_seconds
from notes_hpc.runtime.choices import Grain
from notes_hpc.runtime.claims import ATTEMPTS_PREFIX, Attempts, Claims
from notes_hpc.runtime.executors.base import Executor, SerialExecutor
from notes_hpc.runtime.executors.scheduler import Activity, Scheduler
from notes_hpc.runtime.one_run import Ending, RunAttempt, RunTask
from notes_hpc.runtime.progress import Progress, say
from notes_hpc.runtime.solve_tasks import ScatteredScorer
from notes_hpc.runtime.usage import UsageMeter
from notes_hpc.runtime.work import Work

_RECLAIM_SECONDS = 1.0


class Driver:
    """Starts runs as workers fall idle, each either whole on one worker or scattered over many."""

    def __init__(self, work: Work, executor: Executor, grain: Grain, progress: Progress) -> None:
        self._work, self._executor, self._grain, self._progress = work, executor, grain, progress
        self._scheduler = Scheduler(executor, self._tick)
        self._usage = UsageMeter(work.store, work.job.name, self._scheduler)
        self._costs = work.measured_costs()
        self._stop_path = work.store.locks_folder / f"stop-{uuid.uuid4().hex}"
        self._claimed_elsewhere: deque[tuple[float, Run]] = deque()
        self._in_flight = self._scattered = 0
        self._expected_ends: dict[str, float] = {}  # of the runs that workers own
        environment = this_environment()
        software = {"commit": environment.product["commit"], "environment": environment.key}
        self._new_task = partial(RunTask, work.store, self._stop_path, software, work.bundles_runs())
        # Shares of a job do not overlap, and thousands of them must not all read each other's bundles.
        self._expects_rivals = len(work.runs) == len(work.all_runs)

    def drive(self, runs: list[Run]) -> None:
        """Return once each of the runs has finished or failed, here or under another driver."""
        store, self._siblings = self._work.store, self._work.siblings(runs)
        with ExitStack() as stack:
            stack.callback(self._stop_path.unlink, missing_ok=True)
            self._claims = Claims(store, stack.enter_context(closing(Locks(store.locks_folder))))
            stack.callback(self._claims.flush)
            self._attempts = Attempts(store, stack.enter_context(store.announce(ATTEMPTS_PREFIX)))
            for ranks in sorted({run.case.cost.ranks for run in runs}, reverse=True):
                self._executor.regroup(ranks)
                self._backlog = Backlog((run for run in runs if run.case.cost.ranks == ranks), self._costs)
                with self._usage.measuring(ranks):
                    self._scheduler.run(self._activities(), self._is_last_wave)

    def _tick(self) -> None:
        self._progress.tick()
        self._usage.tick()
        if stop.requested():
            with suppress(OSError):  # on a full disk, the workers stop at their own next write
                self._stop_path.touch()
            with suppress(StorageError):  # now, since a kill may follow. `drive` tries again as it ends
                self._claims.flush()

    def _activities(self) -> Iterator[Activity | None]:
        while self._backlog or self._claimed_elsewhere or self._in_flight:
            if self._backlog:
                yield partial(self._start, self._backlog.pop())
            elif self._claimed_elsewhere and self._claimed_elsewhere[0][0] < time.monotonic():
                self._backlog.add(self._claimed_elsewhere.popleft()[1])
            else:
                yield None

    def _is_last_wave(self) -> bool:
        """Whether to start all the remaining runs now, since one left over could not keep workers busy."""
        return 0 < self._scattered < self._scattered + len(self._backlog) <= self._executor.workers

    def _start(self, run: Run) -> None:
        self._in_flight += 1
        ending = self._claim_and_perform(run)
        self._in_flight -= 1

        if ending.status == "claimed elsewhere":  # until its owner finishes it, or dies
            self._claimed_elsewhere.append((time.monotonic() + _RECLAIM_SECONDS, run))
            return
        self._costs.observe(run.case.cost_class, ending.seconds, ending.solves)
        if ending.error:
            say(f"run {run.id} failed: {ending.error}")
        self._progress.advance()

    def _claim_and_perform(self, run: Run) -> Ending:
        if not self._claims.acquire(run.id):
            self._expects_rivals = True
            if not (self._backlog or self._in_flight > 1):  # its owner may likewise be waiting for ours
                self._claims.flush()
            return Ending("claimed elsewhere")
        deadline = time.monotonic() + run.case.runtime.checkpoint_seconds
        ending = self._outcome_elsewhere(run) or self._perform(run)
        if ending.unwritten:
            self._claims.finish(run.id, ending.unwritten, deadline)
        else:
            self._claims.release(run.id)
        return ending

    def _outcome_elsewhere(self, run: Run) -> Ending | None:
        store = self._work.store
        if self._expects_rivals:
            store.bundles.refresh()
        if run.id in store.bundles.locations or store.path("runs", run.id).exists():
            return Ending("done")
        if store.path("failures", run.id).exists():
            return Ending("failed", error="it failed under another driver")
        return None

    def _perform(self, run: Run) -> Ending:
        model_path = self._work.model_path(run.case.model) if run.case.model else None
        with self._attempts.of(run.id) as deaths:
            task = self._new_task(run, model_path, self._siblings.get(run.id, []), deaths)
            return self._scatter(task) if self._should_scatter(run) else self._hand_over(task)

    def _should_scatter(self, run: Run) -> bool:
        if run.case.cost.ranks > 1 or self._grain != "auto":
            return run.case.cost.ranks > 1 or self._grain == "population"
        if isinstance(self._executor, SerialExecutor):  # it costs nothing, and progress shows meanwhile
            return True
        now = time.monotonic()
        busy_seconds = sum(max(0.0, end - now) for end in self._expected_ends.values())
        return self._backlog.scattering_pays(run.case, self._executor.workers, self._scattered, busy_seconds)

    def _scatter(self, task: RunTask) -> Ending:
        machines: set[Machine] = set()

        def on_solved(solves: int, workers: Iterable[Machine]) -> None:
            machines.update(workers)
            self._progress.under_way[task.run.id] += solves / task.run.case.search.solves

        self._scattered += 1
        make_scorer = partial(
            ScatteredScorer, scheduler=self._scheduler, fair_share=self._fair_share, on_solved=on_solved
        )
        ending = RunAttempt(task, make_scorer, stop.requested, machines).complete()
        self._progress.under_way.pop(task.run.id, None)
        self._scattered -= 1
        return ending

    def _fair_share(self) -> int:
        """Return how many tasks to split a generation into, so that with the other runs' no worker waits."""
        workers = self._executor.workers
        return min(workers, max(2, math.ceil(2 * workers / (self._scattered + len(self._backlog)))))

    def _hand_over(self, task: RunTask) -> Ending:
        self._expected_ends[task.run.id] = time.monotonic() + run_seconds(task.run.case, self._costs)
        try:
            ending: Ending = self._scheduler.gather([task])[0]
        except RunError as error:
            return task.fail(error)
        finally:
            del self._expected_ends[task.run.id]
        return ending
