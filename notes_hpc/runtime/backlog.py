"""The runs that are still to start, and whether each is best done whole or scattered over the workers."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable

from notes_hpc.job.runs import Case, Run
from notes_hpc.results.status import SolveCosts

# The driver's own time for a scattered generation: see benchmarks/scaling.py.
_DRIVER_SECONDS_PER_GENERATION = 1.5e-3
_DRIVER_SECONDS_PER_TASK = 0.5e-3


def group_by_cost(runs: Iterable[Run]) -> list[list[Run]]:
    """Group the runs that have the same cost class and budget, and so take about as long."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.case.cost_class, run.case.search.solves].append(run)
    return list(groups.values())


def run_seconds(case: Case, costs: SolveCosts) -> float:
    """Estimate a run's core-seconds, from measured solves if there are any."""
    return case.search.solves * costs.seconds(case.cost_class, case.cost.core_seconds)


class Backlog:
    """A queue of runs, from which the most expensive comes first."""

    def __init__(self, runs: Iterable[Run], costs: SolveCosts) -> None:
        self._groups = [deque(group) for group in group_by_cost(runs)]
        self._costs = costs

    def __len__(self) -> int:
        return sum(map(len, self._groups))

    def add(self, run: Run) -> None:
        """Put a run back in the queue."""
        self._groups.append(deque([run]))

    def pop(self) -> Run:
        """Remove and return the run that is expected to take the longest."""
        group = max(self._groups, key=lambda group: run_seconds(group[0].case, self._costs))
        run = group.popleft()
        self._groups = [group for group in self._groups if group]
        return run

    def scattering_pays(self, case: Case, workers: int, scattered_runs: int, busy_seconds: float) -> bool:
        """Whether a run just popped would, on one worker, still be going after all the rest had ended.

        `busy_seconds` is what remains of the runs that workers own.
        """
        own_seconds = run_seconds(case, self._costs)
        waiting_seconds = sum(len(group) * run_seconds(group[0].case, self._costs) for group in self._groups)
        total_seconds = own_seconds + waiting_seconds
        # At worst, every waiting run that costs about as much as this one is scattered too.
        like_runs = scattered_runs + total_seconds / own_seconds
        tasks = min(case.search.solves_at_once, math.ceil(2 * workers / like_runs), workers)
        generations = like_runs * case.search.solves / case.search.solves_at_once
        driver_seconds = generations * (_DRIVER_SECONDS_PER_GENERATION + tasks * _DRIVER_SECONDS_PER_TASK)
        return (
            case.search.solves_at_once > 1
            and (total_seconds + busy_seconds) / workers + driver_seconds < own_seconds
        )
