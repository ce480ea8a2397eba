"""The commands that carry out a job."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from notes_hpc.cli.options import (
    DryRun,
    Executor,
    Grain,
    Job,
    Out,
    Overrides,
    RayAddress,
    RetryFailed,
    Workers,
)
from notes_hpc.errors import InputError, RunError

if TYPE_CHECKING:
    from notes_hpc.runtime.work import Work


def _load(job: Path, out: Path | None, overrides: list[str] | None) -> "Work":
    from notes_hpc.job.file import parse_assignments
    from notes_hpc.runtime.work import Work

    return Work(job, out, parse_assignments(overrides or []))


def run(
    job: Job,
    out: Out = None,
    executor: Executor = "auto",
    workers: Workers = None,
    grain: Grain = "auto",
    overrides: Overrides = None,
    retry_failed: RetryFailed = False,
    dry_run: DryRun = False,
    ray_address: RayAddress = None,
    share: Annotated[str | None, typer.Option(metavar="I/N", help="Do only share I of N, from 0.")] = None,
    tasks: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run a job, or carry on with it."""
    from notes_hpc.runtime.api import carry_out
    from notes_hpc.runtime.forecast import forecast_runs
    from notes_hpc.runtime.launch import Launch
    from notes_hpc.runtime.slurm.queue import read_tasks

    def load() -> "Work":
        work = _load(job, out, overrides)
        if share:
            if not (parts := re.fullmatch(r"(\d+)/(\d+)", share)) or int(parts[1]) >= int(parts[2]):
                raise InputError(f"--share needs I/N with I from 0 to N - 1, not {share!r}")
            work.take_share(int(parts[1]), int(parts[2]))
        if tasks:
            work.take_only(read_tasks(tasks)[int(os.environ["SLURM_ARRAY_TASK_ID"])])
        return work

    launch = Launch(
        executor=executor, workers=workers, grain=grain, ray_address=ray_address, retry_failed=retry_failed
    )
    if dry_run:
        planned = load()
        runs = planned.unfinished(planned.runs, retry_failed=retry_failed)
        launch.check(runs)
        print(forecast_runs(planned, runs).describe(planned))
    elif work := carry_out(load, launch, "runs"):
        _conclude(work)


def _conclude(work: "Work") -> None:
    from notes_hpc.results import summary, text
    from notes_hpc.results.reader import Results, read_runs

    problems = {run.id: run.case.problem for run in work.runs}
    if finished := work.store.keys("runs") & problems.keys():
        runs = read_runs(work.store, finished)
        table = summary.summarise(runs)
        print(text.as_columns(table.rename(columns=summary.short_name)))
        summary.warn_of_failed_solves(runs)
        summary.warn_of_infeasible_runs(runs)
        if len(work.runs) == len(work.all_runs):
            picture = work.store.root / "best.png"
            work.store.write(picture, summary.picture_best(table, runs, Results(work.store), problems))
            print(f"\nbest designs: {picture}")
    if failed := work.failed():
        raise RunError(
            f"{len(failed):,} of {len(work.runs):,} runs failed: `notes-hpc status` gives the reasons,"
            " and --retry-failed repeats them"
        )


def submit(
    job: Job,
    site: Annotated[Path, typer.Option(metavar="FILE", help="The cluster's profile.")],
    out: Out = None,
    executor: Executor = "auto",
    workers: Annotated[int | None, typer.Option(metavar="N", help="Workers in each array task.")] = None,
    grain: Grain = "auto",
    overrides: Overrides = None,
    retry_failed: RetryFailed = False,
    dry_run: DryRun = False,
) -> None:
    """Queue on Slurm whatever of a job is neither done nor queued."""
    from notes_hpc.runtime.launch import Launch
    from notes_hpc.runtime.slurm import submit as slurm
    from notes_hpc.runtime.slurm.site import load_site

    launch = Launch(executor=executor, workers=workers, grain=grain, retry_failed=retry_failed)
    for text in slurm.submit(_load(job, out, overrides), load_site(site), launch, dry_run=dry_run):
        print(text, flush=True)


def dataset(
    job: Job,
    out: Out = None,
    executor: Executor = "auto",
    workers: Workers = None,
    overrides: Overrides = None,
    ray_address: RayAddress = None,
) -> None:
    """Generate a job's training designs."""
    from notes_hpc.job.plan import recipes_of
    from notes_hpc.results.record import read_attributes
    from notes_hpc.runtime.api import carry_out
    from notes_hpc.runtime.launch import Launch

    launch = Launch(executor=executor, workers=workers, ray_address=ray_address)
    if work := carry_out(lambda: _load(job, out, overrides), launch, "dataset"):
        for path in {work.store.path("datasets", recipe.dataset.key) for recipe in recipes_of(work.runs)}:
            facts = read_attributes(path)
            print(f"{facts['designs']:,} designs in {facts['seconds'] / 60:.1f} CPU minutes", file=sys.stderr)
            print(path)


def train(
    job: Job,
    out: Out = None,
    executor: Executor = "auto",
    workers: Workers = None,
    overrides: Overrides = None,
    ray_address: RayAddress = None,
) -> None:
    """Train a job's decoder, first generating its designs if need be."""
    from notes_hpc.job.plan import recipes_of
    from notes_hpc.runtime.api import carry_out
    from notes_hpc.runtime.launch import Launch

    launch = Launch(executor=executor, workers=workers, ray_address=ray_address)
    if work := carry_out(lambda: _load(job, out, overrides), launch, "model"):
        for recipe in recipes_of(work.runs):
            print(work.model_path(recipe))


def supervise(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    max_stalled_requeues: Annotated[int, typer.Option(help="Requeues in a row that may save nothing.")] = 3,
) -> None:
    """In an sbatch script: run a command, and requeue the job if time runs out."""
    from notes_hpc.runtime.slurm import supervise as slurm

    raise typer.Exit(slurm.supervise(command, max_stalled_requeues))
