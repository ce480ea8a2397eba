"""Carrying out a job, for Python and for the command line."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from notes_hpc.errors import InputError, require_extra
from notes_hpc.job.file import JobSource
from notes_hpc.job.plan import recipes_of
from notes_hpc.numerics.threads import one_thread
from notes_hpc.results import provenance
from notes_hpc.results.gather import gather
from notes_hpc.results.reader import Results, open_results
from notes_hpc.runtime import stages, stop
from notes_hpc.runtime.choices import ExecutorName, Grain
from notes_hpc.runtime.executors.base import Executor
from notes_hpc.runtime.forecast import forecast
from notes_hpc.runtime.launch import Launch
from notes_hpc.runtime.progress import say
from notes_hpc.runtime.work import Work, default_out
from notes_hpc.user_code.packing import user_code_released

type Stage = Literal["dataset", "model", "runs"]


@user_code_released()
def run(
    job: JobSource,
    out: str | Path | None = None,
    *,
    executor: ExecutorName = "auto",
    workers: int | None = None,
    grain: Grain = "auto",
    overrides: dict[str, Any] | None = None,
    retry_failed: bool = False,
    ray_address: str | None = None,
) -> Results:
    """Run what a job's store lacks. Under MPI, every rank calls this. Failed runs show in the table."""
    launch = Launch(
        executor=executor, workers=workers, grain=grain, ray_address=ray_address, retry_failed=retry_failed
    )
    carry_out(lambda: Work(job, out, overrides), launch, "runs")
    return open_results(out or default_out(job))


def carry_out(load: Callable[[], Work], launch: Launch, last_stage: Stage) -> Work | None:
    """Load a job and do its stages up to `last_stage`. Returns None on the MPI ranks that are workers."""
    with stop.on_signals(), one_thread(), ExitStack() as stack:
        executor: Executor | None = None
        if world := launch.mpi_world():
            from notes_hpc.runtime.executors.mpi import MpiExecutor, serve

            if world.rank:
                serve(world)
                return None
            # Before anything can fail, so that the other ranks are always released.
            executor = stack.enter_context(MpiExecutor(world, launch.workers))

        work = load()
        runs = work.unfinished(work.runs, retry_failed=launch.retry_failed) if last_stage == "runs" else []
        recipes = recipes_of(runs if last_stage == "runs" else work.runs)
        if last_stage != "runs" and not recipes:
            raise InputError("the job makes no decoder: give it [dataset] or [training], and no [decoder]")
        needs = (
            work.needs(datasets=[one.dataset for one in recipes])
            if last_stage == "dataset"
            else work.needs(recipes)
        )
        searches = [*runs, *needs.searches]
        launch.check_ranks(searches, world)
        launch.check(searches)
        if needs.models:
            require_extra("train", "torch")

        work.prepare_store()
        if searches or needs.datasets or needs.models:
            for differences in provenance.describe_differences(work.store, work.sample_of_stored_runs()):
                say(f"earlier work in this store was done in another environment: {differences}")
            provenance.record_environment(work.store)
        if last_stage == "runs":
            work.freeze()
        if launch.retry_failed:
            work.forget_failures()
        expected = forecast(work, runs, needs)
        for notice in expected.notices():
            say(notice)
        parallel_seconds = expected.dataset_seconds + expected.round_seconds + expected.search_seconds
        executor = executor or stack.enter_context(launch.workers_without_mpi(searches, parallel_seconds))
        with work.present(executor.workers):
            stages.prepare(work, needs, executor, launch.grain)
            if last_stage != "runs":
                return work
            stages.search(work, runs, executor, launch.grain)

        stack.close()  # the workers need not wait for this
        if work.is_complete():  # of drivers that share a job, the last to end does it
            gather(work.store, stop.pause)
            work.store.tidy()
        return work
