"""A planned job beside its store: what is already there, and what is still to do."""

import copy
import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from notes_hpc.errors import InputError
from notes_hpc.job.file import JobSource, job_name, load_job
from notes_hpc.job.imported_designs import Imported
from notes_hpc.job.plan import plan_runs, recipes_of, stem_of
from notes_hpc.job.runs import Dataset, Model, ModelFile, ModelRecipe, Run
from notes_hpc.job.series import Series
from notes_hpc.results import record
from notes_hpc.results.bundles import MAX_UNBUNDLED_RUNS
from notes_hpc.results.reader import read_runs
from notes_hpc.results.record import Attributes, Location
from notes_hpc.results.status import DRIVER_PREFIX, SolveCosts
from notes_hpc.results.store import Store
from notes_hpc.runtime.backlog import group_by_cost
from notes_hpc.settings import digest, read_file

_RUNS_SAMPLED = 5  # for each cost class


def default_out(job: JobSource) -> Path:
    """Return the store that a job uses if none is named."""
    return Path("out", job_name(job))


class Needs(NamedTuple):
    """What must be made before some runs can start."""

    datasets: list[Dataset]
    models: list[ModelRecipe]
    searches: list[Run]  # of the datasets' rounds


def searches_for(datasets: Iterable[Dataset]) -> list[Run]:
    """List the searches whose results these datasets are made of, each once."""
    return list({run.id: run for one in datasets if one.round for run in one.round.searches}.values())


def _snapshots_of(runs: list[Run]) -> dict[str, bytes]:
    imports = (series for model in recipes_of(runs) for series in model.dataset.first.series)
    return {
        name: content
        for one in imports
        if isinstance(one, Imported)
        for name, content in one.snapshots.items()
    }


class Work:
    """A job's runs together with its store. Creating one validates the whole job and writes nothing."""

    def __init__(self, job: JobSource, out: str | Path | None, overrides: dict[str, Any] | None) -> None:
        self.job = load_job(job, overrides)
        self.all_runs = self.runs = plan_runs(self.job)
        self._home = self.store = Store.inspect(out or default_out(job))
        self._snapshots = _snapshots_of(self.all_runs)
        for name in self._snapshots:
            if self.job.find(name).resolve() == self.store.root.resolve():
                raise InputError(
                    f"[dataset] stores names {name}, this job's own store, so its data would change with"
                    " every run: give it another --out, or use `rounds` to train on its own results"
                )

    def take_share(self, index: int, count: int) -> None:
        """Keep every `count`th run. Drivers with the same job and the other indices take the rest."""
        self.runs = [run for group in group_by_cost(self.all_runs) for run in group][index::count]

    def take_only(self, run_ids: list[str]) -> None:
        """Keep just these runs, which `submit` has assigned to an array task."""
        wanted = set(run_ids)
        self.runs = [run for run in self.all_runs if run.id in wanted]
        if len(self.runs) < len(wanted):
            raise InputError(
                "notes-hpc or its inputs have changed since this job was submitted: submit it again"
            )

    def unfinished(self, runs: list[Run], *, retry_failed: bool = False) -> list[Run]:
        """Return the runs that have neither finished nor failed. A damaged record counts as none."""
        store, damaged = self.store, self.store.find_damage(run.id for run in runs)
        finished, failed = store.keys("runs"), set() if retry_failed else store.keys("failures")
        if damaged:
            finished = {key for key in finished if record.file_of(store.locate(key)) not in damaged}
            failed = {key for key in failed if store.path("failures", key) not in damaged}
        return [run for run in runs if run.id not in finished and run.id not in failed]

    def is_complete(self) -> bool:
        """Whether every run of the job has finished or failed, those of other shares included."""
        settled = self.store.files("runs") | self.store.files("failures")
        if len(settled) + self.store.bundles.count_runs() < len(self.all_runs):  # spares reading the bundles
            return False
        return (settled | self.store.keys("runs")).issuperset(run.id for run in self.all_runs)

    def failed(self) -> set[str]:
        """Return the ids of the runs that have failed."""
        failed = self.store.keys("failures").intersection(run.id for run in self.runs)
        return failed - self.store.keys("runs") if failed else failed

    def forget_failures(self) -> None:
        """Delete the records of the failed runs, so that they count as still to do."""
        for run_id in self.failed():
            self.store.remove("failures", run_id)

    def prepare_store(self) -> None:
        """Create or repair the store, and move aside any damaged records of these runs."""
        self.store.create()
        for error in self.store.find_damage(run.id for run in self.runs).values():
            self.store.set_aside(error)

    def bundles_runs(self) -> bool:
        """Whether the store will hold so many runs that short ones are to share files."""
        return len(self.store.keys("runs").union(run.id for run in self.all_runs)) > MAX_UNBUNDLED_RUNS

    def siblings(self, runs: list[Run]) -> dict[str, list[Location]]:
        """For each run that has any, find the stored runs that differ from it only in their budget."""
        stems, stored = {stem_of(run.id) for run in runs}, defaultdict[str, list[Location]](list)
        for key in self.store.keys("runs"):
            if stem_of(key) in stems:
                stored[stem_of(key)].append(self.store.locate(key))
        for key in self.store.keys("checkpoints"):
            stored[stem_of(key)].append(self.store.path("checkpoints", key))
        return {
            run.id: [one for one in stored[stem_of(run.id)] if one != self.store.path("checkpoints", run.id)]
            for run in runs
            if stem_of(run.id) in stored
        }

    def needs(self, models: Iterable[ModelRecipe] = (), datasets: Iterable[Dataset] = ()) -> Needs:
        """Find which of these the store lacks, and what it lacks of the earlier rounds that lead to them."""
        lacking_models: dict[str, ModelRecipe] = {}
        lacking_datasets: dict[str, Dataset] = {}

        def need_model(model: ModelRecipe) -> None:
            if not self.store.model_path(model.key).exists():
                need_dataset(model.dataset)
                lacking_models.setdefault(model.key, model)

        def need_dataset(dataset: Dataset) -> None:
            if dataset.key not in lacking_datasets and not self.store.has("datasets", dataset.key):
                lacking_datasets[dataset.key] = dataset
                if dataset.round:
                    need_dataset(dataset.round.model.dataset)
                    need_model(dataset.round.model)

        for dataset in datasets:
            need_dataset(dataset)
        for model in models:
            need_model(model)
        searches = searches_for(lacking_datasets.values())
        unfinished = self.of_rounds(searches).unfinished(searches, retry_failed=True)
        return Needs(list(lacking_datasets.values()), list(lacking_models.values()), unfinished)

    def of_rounds(self, searches: list[Run]) -> "Work":
        """Return the searches that make training data as work of their own, in the store `rounds/`."""
        work = copy.copy(self)
        work.all_runs = work.runs = searches
        work.store = Store(self._home.root / "rounds")
        return work

    def missing_batches(self, series: Series) -> list[int]:
        """List the numbers of a series' batches that the store lacks."""
        batches = range(series.batches)
        return [batch for batch in batches if not self.store.has("datasets", series.batch_key(batch))]

    def model_path(self, model: Model) -> Path:
        """Return where workers find a model in the store."""
        if isinstance(model, ModelFile):
            return self._home.input_path(model.key, model.path.name)
        return self._home.model_path(model.key)

    def sample_of_stored_runs(self) -> list[Attributes]:
        """Read the attributes of a few of the job's finished or checkpointed runs, of each cost class."""
        stored = self.store.keys("runs") | self.store.keys("checkpoints")
        groups = group_by_cost(run for run in self.all_runs if run.id in stored)
        sample = [run.id for group in groups for run in group[:_RUNS_SAMPLED]]
        return list(read_runs(self.store, sample, on_damage=lambda error: None).values())

    def measured_costs(self) -> SolveCosts:
        """Return what the job's solves have cost so far."""
        return SolveCosts(self.sample_of_stored_runs())

    @cached_property
    def key(self) -> str:
        """A digest of the job's run ids, which identifies the job in `status`."""
        return digest(" ".join(run.id for run in self.all_runs).encode())

    @cached_property
    def _inputs(self) -> dict[str, tuple[Path, bytes]]:
        """The path of each input file's copy in the store, and its contents."""
        contents = {name: (path, read_file(path, "input")) for name, path in self.job.inputs.items()}
        contents |= {
            name: (Path("results.safetensors"), content) for name, content in self._snapshots.items()
        }
        return {
            name: (self.store.input_path(digest(content), path.name), content)
            for name, (path, content) in contents.items()
        }

    @cached_property
    def _frozen(self) -> dict[str, Any]:
        copies = {name: f"../{path.relative_to(self.store.root)}" for name, (path, _) in self._inputs.items()}
        return self.job.frozen(copies) | {"key": self.key}

    @cached_property
    def frozen_path(self) -> Path:
        """Where `freeze` writes the job."""
        return self.store.job_path(digest(self._frozen))

    def freeze(self) -> None:
        """Copy the job and its inputs to the store, where later edits cannot reach them."""
        for path, content in self._inputs.values():
            self.store.write_once(path, content)
        groups = [
            {
                "cost_class": (case := group[0].case).cost_class,
                "forecast_seconds": case.cost.core_seconds,
                "solves": case.search.solves,
                "ids": [run.id for run in group],
            }
            for group in group_by_cost(self.all_runs)
        ]
        self.store.write_once(self.frozen_path, json.dumps(self._frozen | {"runs": groups}).encode())

    def present(self, cores: int) -> AbstractContextManager[Path]:
        """Tell `status`, for the block, how many cores work on this job."""
        return self.store.announce(f"{DRIVER_PREFIX}{self.key}-{cores}-")
