"""`notes-hpc submit`: queue whatever of a job is neither done nor queued."""

import math
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from notes_hpc.errors import InputError, require_extra
from notes_hpc.job.plan import cases_of
from notes_hpc.numerics.memory import require_memory
from notes_hpc.results.status import SolveCosts
from notes_hpc.results.store import Store
from notes_hpc.runtime import stop
from notes_hpc.runtime.forecast import Forecast, forecast_runs
from notes_hpc.runtime.launch import Launch
from notes_hpc.runtime.resources import PROCESS_BYTES
from notes_hpc.runtime.slurm.packing import Resources, memory_request_mb, pack
from notes_hpc.runtime.slurm.queue import Submission, check_script, enqueue, queued_keys, tasks_path
from notes_hpc.runtime.slurm.script import batch_script
from notes_hpc.runtime.slurm.site import Site
from notes_hpc.runtime.work import Work

_PROCESSES_ON_A_NODE = 8  # that a job of many can count on sharing the driver's


@dataclass
class _Batch:
    """One call of sbatch."""

    stage: str
    name: str  # unique, and the stem of its files in the store: the queue tells the rest
    script: str
    tasks: list[list[str]]  # the keys that each array task makes: run ids, or datasets or models
    needs: set[str]  # the keys that must be made first


def submit(work: Work, site: Site, launch: Launch, *, dry_run: bool) -> Iterator[str]:
    """Check every stage that the job lacks, then queue them, and yield each message for the user.

    The messages come as things happen, since a limit on queued jobs may still stop a later stage.
    """
    _, batches, queued, summary = _plan(work, site, launch)  # any refusal comes before the first write
    if dry_run:
        yield from (*(batch.script for batch in batches), summary)
        return

    for batch in batches:
        try:
            check_script(batch.script, _clusters(batch, site, queued))
        except InputError as error:
            raise InputError(f"nothing was queued, because of the {batch.stage} job: {error}") from None
    work.prepare_store()
    with work.store.in_turn("submit", stop.pause):
        work.freeze()
        expected, batches, queued, summary = _plan(work, site, launch)
        yield summary
        if launch.retry_failed:
            work.forget_failures()
        for batch in batches:
            yield _queue(batch, work.store, site, queued)
    if not expected.runs:
        yield "nothing to submit"


def _clusters(batch: _Batch, site: Site, queued: dict[str, Submission]) -> str | None:
    """A job id means nothing on another cluster, so a job goes where those that it waits for are."""
    allowed, awaited = site.clusters(), {queued[key].clusters for key in batch.needs if key in queued}
    if not awaited:
        return allowed
    if len(awaited) > 1 or not (allowed == "all" or awaited <= {allowed, *(allowed or "").split(",")}):
        raise InputError("it must wait for a job on another cluster: submit it once that has ended")
    return awaited.pop()


def _queue(batch: _Batch, store: Store, site: Site, queued: dict[str, Submission]) -> str:
    after = sorted({queued[key].job_id for key in batch.needs if key in queued})
    planned = Submission(store, batch.name, clusters=_clusters(batch, site, queued), after=after)
    submission = enqueue(planned, batch.script, batch.tasks)
    queued |= {key: submission for task in batch.tasks for key in task}
    waits = f", after {', '.join(after)}" if after else ""
    return f"submitted {batch.name} as job {submission.label}{waits}"


def _dataset_resources(expected: Forecast, site: Site, workers: int | None, trains: bool) -> Resources:
    searches = expected.needs.searches
    wanted = math.ceil((expected.dataset_seconds + expected.round_seconds) / (60 * site.task_minutes / 4))
    side_by_side = max([expected.batches, *Counter(run.case.model for run in searches).values()])
    count = workers or max(1, site.workers, min(wanted, site.max_workers, side_by_side))
    solving = [array.resources for array in pack(searches, SolveCosts(), site, 1)]
    ranks = max((one.ranks for one in solving), default=1)
    resources = Resources(workers or max(1, count // ranks), ranks, 0)
    # Slurm pools a node's memory, so the driver can join and train in what its idle workers leave.
    driver_bytes = max(expected.dataset_bytes, expected.training_bytes if trains else 0)
    sharers = min(resources.processes, _PROCESSES_ON_A_NODE)
    mean_bytes = PROCESS_BYTES + (driver_bytes - PROCESS_BYTES) / sharers
    memory_mb = max([memory_request_mb(mean_bytes, site), *(one.memory_mb for one in solving)])
    return resources._replace(memory_mb=memory_mb)


def _plan(
    work: Work, site: Site, launch: Launch
) -> tuple[Forecast, list[_Batch], dict[str, Submission], str]:
    queued = queued_keys(work.store, site)  # first, so that a run that ends meanwhile is here or in the store
    unfinished = work.unfinished(work.runs, retry_failed=launch.retry_failed)
    for run_id in work.failed():  # its task may still be running, but has passed it
        queued.pop(run_id, None)
    has_gpu = any(re.match("--gpus|--gres=gpu", option) for option in (*site.options, *site.training_options))
    expected = forecast_runs(work, [run for run in unfinished if run.id not in queued], has_gpu=has_gpu)
    if site.node_memory_gb:
        peak_bytes = max(expected.dataset_bytes, expected.training_bytes)
        require_memory(
            peak_bytes, "making the decoder", "use less data", node_bytes=1e9 * site.node_memory_gb
        )
    needs = expected.needs
    for case in cases_of([*expected.runs, *needs.searches]):
        case.problem.check_installed()
    if needs.models:
        require_extra("train", "torch")
    workers = 1 if launch.executor == "serial" else launch.workers
    stem = re.sub(r"[^\w.-]", "_", work.job.name, flags=re.ASCII)[:40].lstrip("-.")

    def batch(
        stage: str,
        resources: Resources,
        seconds: float,
        tasks: list[list[str]],
        after: set[str],
        trains: bool,
    ) -> _Batch:
        if resources.ranks > 1 and launch.executor in ("serial", "ray"):
            raise InputError(f"a solve shared by {resources.ranks} ranks needs the MPI executor")
        name, is_array = f"{stem}-{stage}-{uuid.uuid4().hex[:8]}", stage == "runs"
        arguments = ["run" if is_array else stage, str(work.frozen_path), "--out", str(work.store.root)]
        if is_array:
            arguments += ["--grain", launch.grain, "--tasks", str(tasks_path(work.store, name))]
        script = batch_script(
            name,
            arguments,
            site,
            resources,
            seconds,
            uses_ray=launch.executor == "ray",
            array_size=len(tasks) if is_array else None,
            options=site.training_options if trains else (),
        )
        return _Batch(stage, name, script, tasks, after)

    batches = []
    datasets, models = ({item.key for item in items} for items in (needs.datasets, needs.models))
    # The dataset job runs every round, and so trains each decoder but the last.
    between = {one.round.model.key: one.round.model for one in needs.datasets if one.round}
    between = {key: model for key, model in between.items() if key in models}
    if datasets - queued.keys():
        resources = _dataset_resources(expected, site, workers, bool(between))
        seconds = (expected.dataset_seconds + expected.round_seconds) / (resources.workers * resources.ranks)
        seconds += sum(model.training.forecast_seconds() for model in between.values())
        needs_gpu = any(model.training.device == "cuda" for model in between.values())
        batches.append(
            batch("dataset", resources, seconds, [sorted(datasets | between.keys())], set(), needs_gpu)
        )
    if (last := models - between.keys()) - queued.keys():
        resources = Resources(1, 1, memory_request_mb(expected.training_bytes, site))
        batches.append(batch("train", resources, expected.training_seconds, [sorted(last)], datasets, True))
    for array in pack(expected.runs, work.measured_costs(), site, workers):
        batches.append(batch("runs", array.resources, array.seconds, array.tasks, models, False))
    return expected, batches, queued, expected.describe(work, len(unfinished) - len(expected.runs))
