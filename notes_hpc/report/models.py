"""The decoders that a store's runs used, with the designs and the costs that the store has for each."""

import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from notes_hpc.arrays import Singles
from notes_hpc.decoders.deeponet import Decoder, TrainingRecord
from notes_hpc.errors import InputError
from notes_hpc.report.naming import Labels, Naming
from notes_hpc.report.study import SeedGroup, Study, grouped
from notes_hpc.results import record, timings
from notes_hpc.results.store import Store
from notes_hpc.settings import digest

_SHIPPED_COSTS = Path(__file__).parent.parent / "decoders" / "shipped" / "costs.toml"


@dataclass(eq=False)
class StoredModel:
    """A decoder that runs in the store used, with its dataset's file and its costs in CPU seconds."""

    key: str
    name: str
    groups: list[SeedGroup]
    decoder: Decoder
    dataset: Path | None
    data_seconds: float | None
    training_seconds: float | None

    @cached_property
    def designs(self) -> Singles | None:
        """The (count, *grid) training designs, in the order of the decoder's latents, if stored."""
        return record.read_arrays(self.dataset, ["designs"])["designs"] if self.dataset else None

    @property
    def upfront_seconds(self) -> float | None:
        """The CPU time of the data and the training together, if both are known."""
        if self.data_seconds is None or self.training_seconds is None:
            return None
        return self.data_seconds + self.training_seconds


def read_models(study: Study) -> tuple[list[StoredModel], list[str]]:
    """Return the decoders that the runs used, and a message for each one that could not be read."""
    store = study.store
    users = grouped(study.groups, lambda group: group.settings.get("decoder.digest"))
    users.pop(None, None)
    files = {path.parent.name: path for path in store.root.glob("inputs/*/[!.]*")}
    files |= {path.stem: path for path in store.root.glob("models/*.safetensors")}
    trained = [groups[0] for groups in users.values() if "decoder.model" not in groups[0].settings]
    kinds = grouped(trained, lambda group: group.condition.kind)
    namings = {kind: Naming(map(_recipe_of, groups)) for kind, groups in kinds.items()}
    shipped_costs = tomllib.loads(_SHIPPED_COSTS.read_text())

    models, faults = [], []
    for key, groups in users.items():
        kind, name = groups[0].condition.kind, groups[0].settings.get("decoder.model")
        if not name:
            name = f"{kind}, trained here, {namings[kind].label(_recipe_of(groups[0]))}".removesuffix(", ")
        try:
            if key not in files:
                raise InputError(f"the store has no file for the decoder {key} ({name})")
            decoder = Decoder.load(files[key])
        except InputError as error:
            faults.append(str(error))
            continue
        dataset = _dataset_of(store, decoder.record)
        content = files[key].read_bytes()
        costs = {
            "data_seconds": record.read_attributes(dataset).get("seconds") if dataset else None,
            "training_seconds": timings.read_training_seconds(store, content),
        }
        if None in costs.values():
            costs = shipped_costs.get(digest(content), costs)
        models.append(StoredModel(str(key), name, groups, decoder, dataset, **costs))
    return models, faults


def _recipe_of(group: SeedGroup) -> Labels:
    return {key: value for key, value in group.settings.items() if key.startswith(("dataset.", "training."))}


def _dataset_of(store: Store, training: TrainingRecord) -> Path | None:
    """Find a decoder's dataset by its contents, which also works for a model named as a file."""
    for key in sorted(store.keys("datasets")):
        path = store.path("datasets", key)
        attributes = record.read_attributes(path)
        labels = attributes["settings"]
        same_recipe = all(
            labels.get(f"dataset.{name}_resolved", labels.get(f"dataset.{name}")) == value
            for name, value in training.recipe.items()
        )
        if same_recipe and attributes["designs"] == len(training.latents):
            objectives = record.read_arrays(path, ["objectives"])["objectives"]
            if np.array_equal(objectives, training.objectives, equal_nan=True):
                return path
    return None
