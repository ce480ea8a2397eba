"""Packing runs into array tasks of about equal length, with one array for each class of resources."""

import heapq
import math
from collections import defaultdict
from typing import NamedTuple

from notes_hpc.job.runs import Case, Run
from notes_hpc.results.status import SolveCosts
from notes_hpc.runtime.backlog import run_seconds
from notes_hpc.runtime.resources import memory_bytes_per_rank, require_memory_for
from notes_hpc.runtime.slurm.site import Site


class Resources(NamedTuple):
    """What one Slurm job or array task asks for."""

    workers: int
    ranks: int  # of each worker
    memory_mb: int  # of each process

    @property
    def processes(self) -> int:
        """The number of Slurm tasks: every rank of every worker, and the driver."""
        cores = self.workers * self.ranks
        return cores + (cores > 1)  # a lone worker is its own driver


class Array(NamedTuple):
    """One Slurm job array of runs that need the same resources."""

    resources: Resources
    tasks: list[list[str]]  # the run ids of each
    seconds: float  # forecast for the longest


def _resources(case: Case, core_seconds: float, site: Site, workers: int | None) -> Resources:
    memory_bytes = memory_bytes_per_rank(case)
    require_memory_for(case, 1e9 * (site.node_memory_gb or math.inf))
    ranks, at_once = case.cost.ranks, case.search.solves_at_once
    if not workers:
        # A long run gets more workers, in a number that divides its generations evenly.
        wanted = core_seconds / ranks / _task_seconds(site)
        counts = [n for n in range(1, at_once + 1) if at_once % n == 0 and n * ranks <= site.max_workers]
        workers = max(site.workers // ranks, next((n for n in counts if n >= wanted), max(counts, default=1)))
    return Resources(workers, ranks, memory_request_mb(memory_bytes, site))


def memory_request_mb(forecast_bytes: float, site: Site) -> int:
    """Round a forecast up to whole GiB, so that similar runs share an array, but never beyond a node."""
    return int(min(1024 * math.ceil(forecast_bytes / 2**30), 1e9 * (site.node_memory_gb or math.inf) / 2**20))


def _task_seconds(site: Site) -> float:
    return 60 * min(site.task_minutes, site.max_minutes / 2)


def pack(runs: list[Run], costs: SolveCosts, site: Site, workers: int | None) -> list[Array]:
    """Divide runs between arrays and their tasks. `workers` fixes each task's number of workers."""
    classes: dict[Resources, list[tuple[float, str]]] = defaultdict(list)
    needs: dict[tuple[str, int], tuple[float, Resources]] = {}
    spans: dict[Resources, float] = defaultdict(float)  # of the longest run, which cannot use every worker
    for run in runs:
        if (key := (run.case.key, run.case.search.solves)) not in needs:
            seconds = run_seconds(run.case, costs)
            needs[key] = seconds, _resources(run.case, seconds, site, workers)
        seconds, resources = needs[key]
        classes[resources].append((seconds / resources.workers / resources.ranks, run.id))
        busy_workers = min(resources.workers, run.case.search.solves_at_once)
        spans[resources] = max(spans[resources], seconds / busy_workers / resources.ranks)

    arrays = []
    for resources, items in sorted(classes.items(), reverse=True):
        # Workers that share a task with a long run need other runs for as long as it lasts.
        task_seconds = max(_task_seconds(site), spans[resources] if resources.workers > 1 else 0.0)
        count = math.ceil(sum(seconds for seconds, _ in items) / task_seconds)
        tasks: list[list[str]] = [[] for _ in range(min(count, len(items), site.max_array_size))]
        loads = [(0.0, index) for index in range(len(tasks))]
        # The longest run goes first, to the emptiest task.
        for seconds, run_id in sorted(items, key=lambda item: -item[0]):
            load, index = loads[0]
            tasks[index].append(run_id)
            heapq.heapreplace(loads, (load + seconds, index))
        arrays.append(Array(resources, tasks, max(max(loads)[0], spans[resources])))
    return arrays
