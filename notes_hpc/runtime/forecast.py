"""What a job would cost, for dry runs and for choosing resources."""

import math
from dataclasses import dataclass

from notes_hpc.job.model import Dataset, ModelRecipe
from notes_hpc.job.plan import Run, cases_of, recipes_of
from notes_hpc.runtime.backlog import run_seconds
from notes_hpc.runtime.resources import gigabytes, memory_bytes_per_rank
from notes_hpc.runtime.work import Work

_BYTES_PER_SOLVE = 250  # a latent of some 60 single-precision numbers, with its score and time
_BYTES_PER_CELL = 16  # in the run's record and in results.zarr, uncompressed


@dataclass(frozen=True)
class Forecast:
    runs: list[Run]
    models: list[ModelRecipe]
    datasets: list[Dataset]
    batches: int
    dataset_seconds: float
    training_seconds: float
    search_seconds: float

    def describe(self, work: Work, queued: int = 0) -> str:
        finished = work.store.keys("runs")
        reused = sum(run.id in finished for run in work.runs)
        failed = len(work.runs) - len(self.runs) - reused - queued
        counts = f"{len(work.runs):,} ({len(self.runs):,} new, {reused:,} reused"
        counts += f", {queued:,} queued" * bool(queued) + f", {failed:,} failed before" * bool(failed) + ")"
        stages = {
            "dataset": self.dataset_seconds,
            "training": self.training_seconds,
            "search": self.search_seconds,
        }
        hours = ", ".join(f"{stage} {seconds / 3600:.3g}" for stage, seconds in stages.items() if seconds)
        disk_bytes = sum(
            _BYTES_PER_SOLVE * run.case.search.solves + _BYTES_PER_CELL * math.prod(run.case.problem.shape)
            for run in self.runs
        )
        memory_bytes = max(map(memory_bytes_per_rank, cases_of(self.runs)), default=0)
        lines = {
            "store": work.store.root,
            "runs": counts,
            "to make first": f"{len(self.datasets)} datasets, {len(self.models)} decoders",
            "CPU-hours": f"about {sum(stages.values()) / 3600:.3g}" + f" ({hours})" * bool(self.models),
            "memory": f"about {gigabytes(memory_bytes)} in each process",
            "disk": f"up to {disk_bytes / 1e6:,.1f} MB",
            "files": f"about {len(self.runs) + self.batches + len(self.datasets) + len(self.models):,}",
        }
        return "\n".join(f"{name + ':':<15}{value}" for name, value in lines.items())


def forecast_runs(work: Work, runs: list[Run]) -> Forecast:
    """For `runs` and whatever they still need."""
    models = work.untrained(recipes_of(runs))
    return forecast(work, runs, models, work.ungenerated(models))


def forecast(work: Work, runs: list[Run], models: list[ModelRecipe], datasets: list[Dataset]) -> Forecast:
    costs = work.measured_costs()
    batches = [len(work.missing_batches(dataset)) for dataset in datasets]
    return Forecast(
        runs,
        models,
        datasets,
        sum(batches),
        sum(count * dataset.recipe.batch_seconds() for count, dataset in zip(batches, datasets, strict=True)),
        sum(model.training.forecast_seconds() for model in models),
        sum(run_seconds(run.case, costs) for run in runs),
    )
