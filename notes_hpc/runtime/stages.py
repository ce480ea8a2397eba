"""A job's stages: datasets on the workers, decoders in the driver, and searches."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import Interrupted, RunError
from notes_hpc.job import earlier_runs
from notes_hpc.job.runs import Dataset, ModelRecipe, Round, Run
from notes_hpc.job.series import Series
from notes_hpc.problems.dataset import Samples
from notes_hpc.results import record, timings
from notes_hpc.results.store import Store
from notes_hpc.runtime import stop
from notes_hpc.runtime.choices import Grain
from notes_hpc.runtime.driver import Driver
from notes_hpc.runtime.executors.base import Executor
from notes_hpc.runtime.executors.scheduler import Scheduler
from notes_hpc.runtime.one_run import CheckpointTimer
from notes_hpc.runtime.progress import say, showing
from notes_hpc.runtime.work import Needs, Work, searches_for
from notes_hpc.search.clocks import cpu_seconds


def prepare(work: Work, needs: Needs, executor: Executor, grain: Grain) -> None:
    """Make the datasets and decoders that the runs need.

    This goes round by round, so that the searches of all of a sweep's conditions share the workers.
    """
    depths = {dataset.depth for dataset in (*needs.datasets, *(model.dataset for model in needs.models))}
    for depth in sorted(depths):
        datasets = [dataset for dataset in needs.datasets if dataset.depth == depth]
        if searches := searches_for(datasets):
            _search_for_data(work.of_rounds(searches), depth, executor, grain)
        for dataset in datasets:
            _make_dataset(work, dataset, executor)
        models = [model for model in needs.models if model.dataset.depth == depth]
        while models:
            # Drivers that share the job each take one that no other is training.
            taken = work.store.held(model.key for model in models)
            model = min(models, key=lambda model: model.key in taken)
            models.remove(model)
            _make_model(work.store, model, work.runs[0].case.runtime.checkpoint_seconds)


def search(work: Work, runs: list[Run], executor: Executor, grain: Grain, what: str = "runs") -> None:
    """Carry out runs on the workers, and show the progress under the name `what`."""
    say(f"{len(runs):,} of {len(work.runs):,} {what} to do in {work.store.root}")
    if runs:
        with showing(what, len(work.runs)) as progress:
            progress.skip(len(work.runs) - len(runs))
            Driver(work, executor, grain, progress).drive(runs)


def _search_for_data(rounds: Work, number: int, executor: Executor, grain: Grain) -> None:
    rounds.prepare_store()
    rounds.forget_failures()
    search(rounds, rounds.unfinished(rounds.runs), executor, grain, f"searches of round {number}")
    # Going on without them would put other data under the same id.
    if failed := rounds.unfinished(rounds.runs, retry_failed=True):
        raise RunError(
            f"{len(failed):,} of the searches of round {number} failed, so its data are incomplete:"
            " run the same command to repeat them"
        )


def _timed(make: Callable[[], Samples], communicator: object) -> tuple[Samples, float]:
    start = cpu_seconds()
    return make(), cpu_seconds() - start


def _make_batches(work: Work, series: Series, executor: Executor) -> None:
    def make_batch(batch: int) -> None:
        [(samples, seconds)] = scheduler.gather([partial(_timed, series.task(batch))])
        work.store.save("datasets", series.batch_key(batch), {"seconds": seconds}, samples.arrays())
        progress.advance()

    with showing("dataset batches", series.batches) as progress, work.store.in_turn(series.key, stop.pause):
        missing = work.missing_batches(series)
        progress.skip(series.batches - len(missing))
        scheduler = Scheduler(executor, progress.tick)
        scheduler.run(partial(make_batch, batch) for batch in missing)


def _make_dataset(work: Work, dataset: Dataset, executor: Executor) -> None:
    for series in dataset.series:
        _make_batches(work, series, executor)
    store = work.store
    with store.in_turn(dataset.key, stop.pause):
        if not store.has("datasets", dataset.key):
            parts, costs = _of_round(work, dataset.round) if dataset.round else _of_series(store, dataset)
            samples = Samples.join(parts, periodic=dataset.recipe.periodic)
            attributes = {"settings": dataset.labels, "designs": len(samples.designs), **costs}
            store.save("datasets", dataset.key, attributes, samples.arrays())


def _read(store: Store, key: str) -> tuple[Samples, dict[str, Any]]:
    path = store.path("datasets", key)
    try:
        return Samples.from_arrays(record.read_arrays(path)), record.read_attributes(path)
    except record.DamagedFile as error:  # planning sees only whether a file is cut short
        store.set_aside(error)
        raise


def _of_series(store: Store, dataset: Dataset) -> tuple[list[Samples], dict[str, Any]]:
    parts, seconds = [], 0.0
    for series in dataset.series:
        stored = [_read(store, series.batch_key(batch)) for batch in range(series.batches)]
        seconds += sum(attributes["seconds"] for _, attributes in stored)
        chosen = series.chosen([samples for samples, _ in stored])
        kept, read = sum(len(one.designs) for one in chosen), sum(len(one.designs) for one, _ in stored)
        if kept < read:
            say(f"the filter keeps {kept:,} of {read:,} imported designs")
        parts += chosen
    return parts, {"seconds": seconds}


def _of_round(work: Work, round_: Round) -> tuple[list[Samples], dict[str, Any]]:
    """Return a round's designs and their cost, which includes the earlier data, decoder and searches."""
    store, rounds = work.store, work.of_rounds(round_.searches).store
    earlier, costs = _read(store, round_.model.dataset.key)
    outcomes = [earlier_runs.read_outcome(rounds, run.id) for run in round_.searches]
    results = earlier_runs.as_samples(
        outcomes,
        type(round_.searches[0].case.problem),
        earlier.designs.shape[1:],
        periodic=round_.model.dataset.recipe.periodic,
    )
    rows = [record.read_attributes(rounds.locate(run.id))["row"] for run in round_.searches]
    training_seconds = timings.read_training_seconds(store, store.model_path(round_.model.key).read_bytes())
    parts = [results] if round_.model.dataset.is_placeholder else [earlier, results]
    # Searches that an earlier release stored have only their wall time.
    search_seconds = sum(row.get("cpu_seconds") or row["seconds"] for row in rows)
    return parts, {
        "seconds": costs["seconds"] + (training_seconds or 0.0) + search_seconds,
        "search_solves": costs.get("search_solves", 0) + sum(row["solves"] for row in rows),
    }


def _make_model(store: Store, model: ModelRecipe, checkpoint_seconds: float) -> None:
    from notes_hpc.decoders.training import train

    checkpoints = CheckpointTimer(checkpoint_seconds)

    def on_step(steps: int, snapshot: Callable[[], NamedArrays]) -> None:
        nonlocal checkpoints
        progress.skip(0 if progress.done else steps - 1)
        progress.advance()
        if stop.requested() or checkpoints.due():
            store.save(
                "checkpoints", model.key, {"steps": steps, "seconds": cpu_seconds() - start}, snapshot()
            )
            checkpoints = CheckpointTimer(checkpoint_seconds)  # or a slow disk would be written at every step
        if stop.requested():
            raise Interrupted

    with showing("training steps", model.training.steps) as progress, store.in_turn(model.key, stop.pause):
        if not store.model_path(model.key).exists():
            samples, _ = _read(store, model.dataset.key)
            try:
                resume = store.load("checkpoints", model.key)
            except record.DamagedFile as error:
                store.set_aside(error)
                resume = None
            earlier = record.read_attributes(store.path("checkpoints", model.key)) if resume else {}
            start = cpu_seconds() - earlier.get("seconds", 0.0)
            decoder = train(
                samples,
                model.dataset.recipe,
                model.training,
                may_shrink=model.may_shrink,
                resume=resume,
                on_step=on_step,
            )
            if (size := decoder.latent_size) < model.training.latent_size:
                say(f"the designs span only {size} directions, so the decoder has {size} latents")
            recorded = replace(decoder.record, recipe=model.dataset.identity)
            content = replace(decoder, record=recorded).to_bytes()
            timings.save_training_seconds(store, content, cpu_seconds() - start)
            # If locks do not reach other nodes, a rival's model may be in use already, so that one stays.
            store.write(store.model_path(model.key), content, replace=False)
            store.remove("checkpoints", model.key)
