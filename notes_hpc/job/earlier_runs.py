"""Finished runs as training designs."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from notes_hpc.arrays import Singles
from notes_hpc.errors import InputError
from notes_hpc.numerics.resampling import resampled
from notes_hpc.problems.base import Problem
from notes_hpc.problems.dataset import Samples
from notes_hpc.problems.ranking import violation_of
from notes_hpc.results import record
from notes_hpc.results.store import Store
from notes_hpc.settings import read_file


class Outcome(NamedTuple):
    """A finished run's design, objective and problem."""

    design: Singles
    objective: float  # NaN if the design breaks a constraint
    problem: dict[str, Any]  # its settings, with its kind


def read_outcome(store: Store, run_id: str) -> Outcome:
    """Read the outcome of a finished run."""
    location = store.locate(run_id)
    run, design = record.read_attributes(location), record.read_arrays(location, ["design"])["design"]
    settings = {
        key.partition(".")[2]: value for key, value in run["settings"].items() if key.startswith("problem.")
    }
    objective = np.nan if violation_of(run["row"]) else run["row"]["objective"]
    return Outcome(design.astype(np.float32), objective, settings)


def as_samples(
    outcomes: list[Outcome], problem_class: type[Problem], shape: tuple[int, ...], *, periodic: bool
) -> Samples:
    """Turn outcomes into training designs on a grid of this shape."""
    designs = np.concatenate(
        [resampled(outcome.design[None], shape, periodic=periodic) for outcome in outcomes]
    )
    rows = [problem_class.conditions_of(outcome.problem) for outcome in outcomes]
    conditions = {
        name: np.array([row[name] for row in rows]) for name in rows[0] if all(name in row for row in rows)
    }
    objectives = np.array([outcome.objective for outcome in outcomes])
    return Samples(designs, objectives, np.arange(len(outcomes)), conditions)


def snapshot(path: Path) -> bytes:
    """Return a store's outcomes as the bytes of one file, which a job can freeze.

    For a frozen job, `path` is that file.
    """
    if path.is_file():
        return read_file(path, "store")
    store = Store.open(path)
    return _pack(read_outcome(store, run_id) for run_id in sorted(store.keys("runs")))


def _pack(outcomes: Iterable[Outcome]) -> bytes:
    designs, facts = {}, []
    for index, outcome in enumerate(outcomes):
        designs[str(index)] = outcome.design
        facts.append(outcome[1:])
    return safetensors.numpy.save(designs | {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)})


def unpack(content: bytes, name: str) -> list[Outcome]:
    """Return the outcomes in a snapshot of the store `name`."""
    try:
        arrays = safetensors.numpy.load(content)
        facts = json.loads(arrays["facts"].tobytes())
    except (safetensors.SafetensorError, KeyError):
        raise InputError(f"{name} is not a store's folder: name a design file under `files`") from None
    return [Outcome(arrays[str(index)], *values) for index, values in enumerate(facts)]
