"""How far each job in a store has got, and how long the rest should take."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from notes_hpc.results.reader import Attributes, read_runs
from notes_hpc.results.store import Store

DRIVER_LOCK_PREFIX = "driver-"


class SolveCosts:
    """Core-seconds per solve of each cost class, as measured so far."""

    def __init__(self, runs: Iterable[Attributes] = ()) -> None:
        self._totals: dict[str, tuple[float, int]] = {}
        for run in runs:
            self.observe(run["cost_class"], run["row"]["seconds"], run["row"]["solves"])

    def observe(self, cost_class: str, seconds: float, solves: int) -> None:
        total_seconds, total_solves = self._totals.get(cost_class, (0.0, 0))
        self._totals[cost_class] = total_seconds + seconds, total_solves + solves

    def seconds(self, cost_class: str, forecast_seconds: float) -> float:
        total_seconds, solves = self._totals.get(cost_class, (0.0, 0))
        return total_seconds / solves if solves else forecast_seconds


@dataclass
class JobStatus:
    name: str
    counts: Counter[str]  # runs that are done, running, stopped, pending or failed
    core_seconds_left: float
    seconds_left: float | None  # None while nothing works on it


@dataclass
class Status:
    jobs: list[JobStatus]
    failures: dict[str, list[str]]  # run ids by reason


def read_status(store: Store) -> Status:
    runs, held = read_runs(store), store.held_locks()
    costs = SolveCosts(runs.values())
    jobs = []
    for job in store.jobs():
        counts, core_seconds_left = Counter[str](), 0.0
        for group in job["runs"]:
            solve_seconds = costs.seconds(group["cost_class"], group["forecast_seconds"])
            for run_id in group["ids"]:
                row = runs[run_id]["row"] if run_id in runs else {}
                state = row.get("status", "running" if run_id in held else "pending")
                counts[state] += 1
                if state not in ("done", "failed"):
                    core_seconds_left += solve_seconds * (group["solves"] - row.get("solves", 0))
        cores = _cores_at_work(held, job["key"])
        jobs.append(
            JobStatus(job["name"], counts, core_seconds_left, core_seconds_left / cores if cores else None)
        )

    failures: dict[str, list[str]] = {}
    for run_id, run in sorted(runs.items()):
        if run["row"]["status"] == "failed":
            failures.setdefault(run["row"]["error"], []).append(run_id)
    return Status(jobs, failures)


def _cores_at_work(held: set[str], job_key: str) -> int:
    cores = 0
    for name in held:
        if name.startswith(f"{DRIVER_LOCK_PREFIX}{job_key}-"):
            cores += int(name.split("-")[2])
    return cores
