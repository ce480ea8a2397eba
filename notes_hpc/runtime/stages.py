"""The stages ahead of a search: a dataset on the workers, then a decoder in the driver."""

import time
from collections.abc import Callable
from functools import partial

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import Interrupted
from notes_hpc.job.model import Dataset, ModelRecipe
from notes_hpc.problems.dataset import DatasetRecipe, Samples
from notes_hpc.results import ledger, record
from notes_hpc.results.store import Store
from notes_hpc.runtime import stop
from notes_hpc.runtime.executors.base import Executor
from notes_hpc.runtime.one_run import Periodically
from notes_hpc.runtime.progress import showing
from notes_hpc.runtime.scheduler import Scheduler
from notes_hpc.runtime.work import Work


def _generate(recipe: DatasetRecipe, batch: int, communicator: object) -> tuple[Samples, float]:
    start = time.process_time()
    return recipe.generate(batch), time.process_time() - start


def make_dataset(work: Work, dataset: Dataset, executor: Executor) -> None:
    store, batches = work.store, range(dataset.recipe.batches)

    def make_batch(batch: int) -> None:
        [(samples, seconds)] = scheduler.gather([partial(_generate, dataset.recipe, batch)])
        store.save("datasets", dataset.batch_key(batch), {"seconds": seconds}, samples.arrays())
        progress.advance()

    with showing("dataset batches", len(batches)) as progress, store.in_turn(dataset.series, stop.pause):
        missing = work.missing_batches(dataset)
        progress.skip(len(batches) - len(missing))
        scheduler = Scheduler(executor, progress.tick)
        scheduler.run(partial(make_batch, batch) for batch in missing)
        if not store.path("datasets", dataset.key).exists():
            paths = [store.path("datasets", dataset.batch_key(batch)) for batch in batches]
            samples = Samples.join([Samples.from_arrays(record.read_arrays(path)) for path in paths])
            attributes = {
                "settings": dataset.recipe.labels("dataset"),
                "designs": len(samples.designs),
                "seconds": sum(record.read_attributes(path)["seconds"] for path in paths),
            }
            store.save("datasets", dataset.key, attributes, samples.arrays())


def make_model(store: Store, model: ModelRecipe, checkpoint_seconds: float) -> None:
    from notes_hpc.decoders.training import train

    def on_step(steps: int, snapshot: Callable[[], NamedArrays]) -> None:
        progress.skip(0 if progress.done else steps - 1)
        progress.advance()
        if stop.requested() or checkpoints.due():
            store.save(
                "checkpoints", model.key, {"steps": steps, "seconds": time.process_time() - start}, snapshot()
            )
        if stop.requested():
            raise Interrupted

    with showing("training steps", model.training.steps) as progress, store.in_turn(model.key, stop.pause):
        if not store.model_path(model.key).exists():
            checkpoints = Periodically(checkpoint_seconds)
            samples = Samples.from_arrays(record.read_arrays(store.path("datasets", model.dataset.key)))
            resume = store.load("checkpoints", model.key)
            earlier = record.read_attributes(store.path("checkpoints", model.key)) if resume else {}
            start = time.process_time() - earlier.get("seconds", 0.0)
            decoder = train(samples, model.dataset.recipe, model.training, resume=resume, on_step=on_step)
            content = decoder.to_bytes()
            ledger.save_training_seconds(store, content, time.process_time() - start)
            store.write(store.model_path(model.key), content)
            store.remove("checkpoints", model.key)
