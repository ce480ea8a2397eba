"""Times that belong to no run: each training's CPU time, and how busy each driver kept its workers."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from notes_hpc.results.store import Store, warn
from notes_hpc.settings import digest


@dataclass
class Usage:
    """How busy one driver kept its workers, while they had one number of ranks each."""

    job: str
    executor: str
    workers: int
    ranks: int  # in each worker
    started: float  # Unix time
    samples: list[tuple[float, float]]  # the seconds elapsed, and the workers' busy seconds until then

    @property
    def seconds(self) -> float:
        """The wall time that the samples cover."""
        return self.samples[-1][0]

    @property
    def busy_fraction(self) -> float:
        """The share of that time, from 0 to 1, for which the average worker held a task."""
        return self.samples[-1][1] / (self.workers * self.seconds)


def save_usage(store: Store, key: str, usage: Usage) -> None:
    """Write a driver's usage, replacing what it wrote earlier under the same key."""
    store.write(store.root / "usage" / f"{key}.json", json.dumps(asdict(usage)).encode())


def read_usage(store: Store) -> list[Usage]:
    """Read every driver's usage, oldest first."""
    found = []
    for path in store.root.glob("usage/[!.]*.json"):
        try:
            found.append(Usage(**json.loads(path.read_bytes())))
        except (ValueError, TypeError) as error:
            warn(f"{path} is damaged ({error}): delete it, which loses no result")
    return sorted(found, key=lambda usage: usage.started)


def _training_path(store: Store, model: bytes) -> Path:
    # Not in the model file, whose bytes must not depend on the clock.
    return store.root / "trainings" / f"{digest(model)}.json"


def save_training_seconds(store: Store, model: bytes, seconds: float) -> None:
    """Record the CPU seconds that a training took, given the contents of its model file."""
    store.write(_training_path(store, model), json.dumps({"seconds": seconds}).encode())


def read_training_seconds(store: Store, model: bytes) -> float | None:
    """Return the CPU seconds that a model's training took, or None if this store has no record of it."""
    try:
        return float(json.loads(_training_path(store, model).read_bytes())["seconds"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
