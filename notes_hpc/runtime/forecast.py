"""What a job would cost, for dry runs and for choosing resources."""

import math
from dataclasses import dataclass

from notes_hpc.decoders.settings import TrainingSettings
from notes_hpc.job.plan import cases_of, recipes_of
from notes_hpc.job.runs import Dataset, Run
from notes_hpc.job.sweep_recipe import recipe_for_sweep
from notes_hpc.numerics.memory import gigabytes
from notes_hpc.numerics.resampling import evenly_chosen
from notes_hpc.results.text import seconds_text
from notes_hpc.runtime.backlog import run_seconds
from notes_hpc.runtime.resources import dataset_memory_bytes, memory_bytes_per_rank, training_memory_bytes
from notes_hpc.runtime.work import Needs, Work
from notes_hpc.settings import files_located_by

_BYTES_PER_SOLVE = 250  # a latent of some 60 single-precision numbers, with its score and time
_BYTES_PER_CELL = 16  # in the run's record and in results.zarr, uncompressed
_SHARE_SAVED = 0.5  # of the solves, by a sweep's decoder: see benchmarks/sweep_decoder.py
_TORCH_IMPORT_SECONDS = 4
_MOST_PROBLEMS_SAMPLED = 200


@dataclass(frozen=True)
class Forecast:
    """The work that a job has left, with each stage's time in core-seconds."""

    runs: list[Run]
    needs: Needs
    batches: int
    dataset_seconds: float
    training_seconds: float
    round_seconds: float
    search_seconds: float
    dataset_bytes: int  # the peak memory of one process, or zero if the stage is not needed
    training_bytes: int

    def notices(self) -> list[str]:
        """List what the job will spend time on though its file does not ask for it."""
        reasons = list(dict.fromkeys(model.reason for model in self.needs.models if model.reason))
        if not reasons:
            return []
        others = f" (and {len(reasons) - 1:,} more such)" if len(reasons) > 1 else ""
        minutes = (self.dataset_seconds + self.round_seconds + self.training_seconds) / 60
        decoders = f"{count:,} decoders" if (count := len(self.needs.models)) > 1 else "a decoder"
        return [
            f"no shipped decoder fits: {reasons[0]}{others}. The job first makes its own data and {decoders},"
            f" in about {minutes:,.1f} CPU minutes. Name a model under [decoder] to use that instead"
        ]

    def describe(self, work: Work, queued: int = 0) -> str:
        """Write the summary of a dry run. `queued` counts the runs that Slurm already holds."""
        reused = len(work.runs) - len(work.unfinished(work.runs, retry_failed=True))
        failed = len(work.runs) - len(self.runs) - reused - queued
        others = {"queued": queued, "failed before": failed}
        rest = "".join(f", {count:,} {state}" for state, count in others.items() if count)
        stages = {
            "dataset": self.dataset_seconds,
            "rounds' searches": self.round_seconds,
            "training": self.training_seconds,
            "search": self.search_seconds,
        }
        times = ", ".join(f"{stage} {seconds_text(seconds)}" for stage, seconds in stages.items() if seconds)
        disk_bytes = sum(
            _BYTES_PER_SOLVE * run.case.search.solves + _BYTES_PER_CELL * math.prod(run.case.problem.shape)
            for run in self.runs
        )
        memory_bytes = max(map(memory_bytes_per_rank, cases_of(self.runs)), default=0)
        datasets, models, searches = self.needs
        solves = sum(run.case.search.solves for run in searches)
        rounds = f", {len(searches):,} searches for data ({solves:,} solves)" if searches else ""
        peaks = {"the dataset": self.dataset_bytes, "training": self.training_bytes}
        earlier = "".join(f", {gigabytes(size)} for {stage}" for stage, size in peaks.items() if size)
        run_files = len(self.runs)
        if work.bundles_runs() and (interval_seconds := work.runs[0].case.runtime.checkpoint_seconds):
            run_files = min(run_files, math.ceil(self.search_seconds / interval_seconds))
        lines = {
            "store": work.store.root,
            "runs": f"{len(work.runs):,} ({len(self.runs):,} new, {reused:,} reused{rest})",
            "to make first": f"{len(datasets)} datasets, {len(models)} decoders{rounds}",
            "CPU time": f"about {seconds_text(sum(stages.values()))}" + (f" ({times})" if models else ""),
            "memory": f"about {gigabytes(memory_bytes)} in each process{earlier}",
            "disk": f"up to {disk_bytes / 1e6:,.1f} MB",
            "files": f"about {run_files + len(searches) + self.batches + len(datasets) + len(models):,}",
        } | self._advice(work)
        return "\n".join([*self.notices(), *(f"{name + ':':<15}{value}" for name, value in lines.items())])

    def _advice(self, work: Work) -> dict[str, str]:
        """Say if one decoder for the sweep would cost less than the solves that it is likely to save."""
        runs = [run for run in self.runs if run.case.search.method == "notes-plus" and not run.case.model]
        cases = [case for case in cases_of(runs) if case.kind.key == runs[0].case.kind.key]
        if not cases:
            return {}
        with files_located_by(work.job.locate):
            recipe = recipe_for_sweep([case.problem for case in evenly_chosen(cases, _MOST_PROBLEMS_SAMPLED)])
        if not recipe:
            return {}
        training_seconds = TrainingSettings(**recipe.training_defaults).forecast_seconds()
        seconds = recipe.batches * recipe.batch_seconds() + training_seconds + _TORCH_IMPORT_SECONDS
        saved_seconds = _SHARE_SAVED * sum(
            run.case.search.solves * run.case.cost.core_seconds for run in runs
        )
        advice = (
            f"likely to pay. An empty [dataset] table makes one for this sweep in about"
            f" {seconds_text(seconds)} of CPU time, and halving search.solves then saves about"
            f" {seconds_text(saved_seconds)}"
        )
        return {"a decoder": advice} if saved_seconds > seconds else {}


def forecast_runs(work: Work, runs: list[Run], *, has_gpu: bool = False) -> Forecast:
    """Forecast the cost of `runs`, and of the datasets and decoders that they still need."""
    return forecast(work, runs, work.needs(recipes_of(runs)), has_gpu=has_gpu)


def forecast(work: Work, runs: list[Run], needs: Needs, *, has_gpu: bool = False) -> Forecast:
    """Forecast the cost of `runs` and `needs`, from the store's measured times where it has any."""
    costs = work.measured_costs()
    series = {one.key: one for dataset in sorted(needs.datasets, key=_batches) for one in dataset.series}
    missing = {one: len(work.missing_batches(one)) for one in series.values()}
    shapes = (
        (case.problem.shape for case in cases_of(runs or work.runs)) if needs.models or needs.datasets else ()
    )
    shape = max(shapes, key=math.prod, default=())
    return Forecast(
        runs,
        needs,
        sum(missing.values()),
        sum(count * one.batch_seconds() for one, count in missing.items()),
        sum(model.training.forecast_seconds() for model in needs.models),
        sum(run_seconds(run.case, costs) for run in needs.searches),
        sum(run_seconds(run.case, costs) for run in runs),
        max((dataset_memory_bytes(dataset, shape) for dataset in needs.datasets), default=0),
        max((training_memory_bytes(model, shape, has_gpu=has_gpu) for model in needs.models), default=0),
    )


def _batches(dataset: Dataset) -> int:
    """Of datasets that share their first batches, the longest stands for all."""
    return dataset.recipe.batches
