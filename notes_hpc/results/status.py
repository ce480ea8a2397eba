"""How far each job in a store has got, and how long the rest should take."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from notes_hpc.errors import InputError
from notes_hpc.results.reader import read_runs
from notes_hpc.results.record import Attributes
from notes_hpc.results.store import Store

DRIVER_PREFIX = "driver-"  # of a live driver's announcement, which goes on with its job's key and its cores


class SolveCosts:
    """The wall seconds that a solve of each cost class has taken so far, summed over its cores."""

    def __init__(self, runs: Iterable[Attributes] = ()) -> None:
        self._totals: dict[str, tuple[float, int]] = {}
        for run in runs:
            self.observe(run["cost_class"], run["row"]["seconds"], run["row"]["solves"])

    def observe(self, cost_class: str, seconds: float, solves: int) -> None:
        """Add a run's time and its number of solves."""
        total_seconds, total_solves = self._totals.get(cost_class, (0.0, 0))
        self._totals[cost_class] = total_seconds + seconds, total_solves + solves

    def seconds(self, cost_class: str, forecast_seconds: float) -> float:
        """Return the mean core-seconds of a solve, or the forecast if none has been measured."""
        total_seconds, solves = self._totals.get(cost_class, (0.0, 0))
        return total_seconds / solves if solves else forecast_seconds


@dataclass
class JobStatus:
    """How far one job has got."""

    name: str
    counts: Counter[str]  # runs that are done, running, stopped, pending or failed
    core_seconds_left: float
    seconds_left: float | None  # None while nothing works on it


@dataclass
class Status:
    """The progress of a store's jobs, and what has gone wrong in it."""

    jobs: list[JobStatus]
    failures: dict[str, list[str]]  # run ids by reason
    damaged: list[InputError]  # one for each file that was left out


def read_status(store: Store) -> Status:
    """Count each job's runs by their state, and estimate the time that the rest will take."""
    damaged: list[InputError] = []
    runs, stored_jobs = read_runs(store, on_damage=damaged.append), store.jobs(damaged.append)
    planned = (run_id for job in stored_jobs for group in job["runs"] for run_id in group["ids"])
    held = store.held(run_id for run_id in planned if run_id not in runs)
    drivers = [path.name.split("-") for path in store.announcements(DRIVER_PREFIX, alive=True)]
    costs = SolveCosts(runs.values())
    jobs = []
    for job in stored_jobs:
        counts, core_seconds_left = Counter[str](), 0.0
        for group in job["runs"]:
            solve_seconds = costs.seconds(group["cost_class"], group["forecast_seconds"])
            for run_id in group["ids"]:
                row = runs[run_id]["row"] if run_id in runs else {}
                state = row.get("status", "running" if run_id in held else "pending")
                counts[state] += 1
                if state not in ("done", "failed"):
                    core_seconds_left += solve_seconds * (group["solves"] - row.get("solves", 0))
        cores = sum(int(cores) for _, key, cores, _ in drivers if key == job["key"])
        jobs.append(
            JobStatus(job["name"], counts, core_seconds_left, core_seconds_left / cores if cores else None)
        )

    failures: dict[str, list[str]] = {}
    for run_id, run in sorted(runs.items()):
        if run["row"]["status"] == "failed":
            failures.setdefault(run["row"]["error"], []).append(run_id)
    return Status(jobs, failures, damaged)
