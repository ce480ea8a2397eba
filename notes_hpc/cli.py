"""The `notes-hpc` command. Each command imports what it needs, so that help is immediate."""

import os
import re
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from notes_hpc.errors import InputError, Interrupted, RunError, StorageError
from notes_hpc.runtime import choices, stop

if TYPE_CHECKING:
    from notes_hpc.runtime.work import Work

app = typer.Typer(
    help="Inverse design under PDE constraints: a DeepONet decoder searched by CMA-ES.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Job = Annotated[Path, typer.Argument(help="A TOML job file.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A store, live or finished.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The store.  [default: out/JOB]")]
Executor = Annotated[choices.ExecutorName, typer.Option(help="Where the solves run.")]
Workers = Annotated[int | None, typer.Option(metavar="N", help="Worker processes.  [default: all there are]")]
Grain = Annotated[
    choices.Grain, typer.Option(help="Scatter each generation, or give each worker whole runs.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")
]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Repeat runs that failed before.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and write nothing.")]
RayAddress = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Use an existing Ray cluster.")]


def _load(job: Path, out: Path | None, overrides: list[str] | None) -> "Work":
    from notes_hpc.job.file import parse_assignments
    from notes_hpc.runtime.work import Work

    return Work(job, out, parse_assignments(overrides or []))


@app.command()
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
    from notes_hpc.runtime.slurm.submit import read_task

    def load() -> "Work":
        work = _load(job, out, overrides)
        if share:
            if not (parts := re.fullmatch(r"(\d+)/(\d+)", share)) or int(parts[1]) >= int(parts[2]):
                raise InputError(f"--share needs I/N with I from 0 to N - 1, not {share!r}")
            work.take_share(int(parts[1]), int(parts[2]))
        if tasks:
            work.take_only(read_task(tasks, int(os.environ["SLURM_ARRAY_TASK_ID"])))
        return work

    launch = Launch(
        executor=executor,
        workers=workers,
        grain=grain,
        ray_address=ray_address,
        retry_failed=retry_failed,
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
        table = summary.summarise(read_runs(work.store, finished))
        print(text.as_columns(table.rename(columns=summary.short_name)))
        if len(work.runs) == len(work.all_runs):
            picture = work.store.root / "best.png"
            work.store.write(picture, summary.picture_best(table, Results(work.store), problems))
            print(f"\nbest designs: {picture}")
    if failed := work.failed():
        raise RunError(
            f"{len(failed):,} of {len(work.runs):,} runs failed: `notes-hpc status` gives the reasons,"
            " and --retry-failed repeats them"
        )


@app.command()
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


@app.command()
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


@app.command()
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


@app.command()
def status(folder: Folder) -> None:
    """Show what is done, running and failed, and the time left."""
    from notes_hpc.results.status import read_status
    from notes_hpc.results.store import Store
    from notes_hpc.results.text import describe

    print(describe(read_status(Store.open(folder))))


@app.command()
def table(
    folder: Folder, csv: Annotated[bool, typer.Option("--csv", help="At full precision.")] = False
) -> None:
    """Print a row for each run."""
    from notes_hpc.results.reader import open_results
    from notes_hpc.results.text import as_columns, as_csv

    rows = open_results(folder).table()
    print(as_csv(rows).removesuffix("\n") if csv else as_columns(rows))


@app.command()
def report(
    folder: Folder,
    only: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Keep only the runs with this setting.")
    ] = None,
    rescore_seconds: Annotated[
        float, typer.Option(min=0, help="The most time to spend re-scoring training designs.")
    ] = 20.0,
) -> None:
    """Write a page of tables and figures into the store, and print its path."""
    from notes_hpc.job.file import parse_assignments
    from notes_hpc.report.page import write_report
    from notes_hpc.results.store import Store

    print(write_report(Store.open(folder), parse_assignments(only or [], "--only"), rescore_seconds))


@app.command()
def supervise(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    max_stalled_requeues: Annotated[int, typer.Option(help="Requeues in a row that may save nothing.")] = 3,
) -> None:
    """In an sbatch script: run a command, and requeue the job if time runs out."""
    from notes_hpc.runtime.slurm import supervise as slurm

    raise typer.Exit(slurm.supervise(command, max_stalled_requeues))


def main() -> None:
    # Before NumPy loads, which would otherwise start a thread for every core in every rank.
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    # From the first moment, since Slurm may warn early and the default action is to die.
    signal.signal(signal.SIGUSR1, lambda *_: stop.request())
    try:
        app(prog_name="notes-hpc")
    except (InputError, RunError, StorageError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Interrupted:
        print("stopped with its progress saved: run the same command to carry on", file=sys.stderr)
        sys.exit(stop.EXIT_STATUS)
