"""Reading a store from Python, live or finished."""

import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notes_hpc.arrays import Floats, NamedArrays
from notes_hpc.errors import InputError
from notes_hpc.results import locks, record
from notes_hpc.results.labels import as_cell, split_nested
from notes_hpc.results.store import Shelf, Store

if TYPE_CHECKING:
    import pandas as pd

type Attributes = dict[str, Any]

_COLUMNS = [
    "run",
    "status",
    "method",
    "seed",
    "objective",
    "solves",
    "failed_solves",
    "seconds",
    "cpu_seconds",
]
_LAST_COLUMNS = ["stop_reason", "error"]
RESERVED_NAMES = {*_COLUMNS, *_LAST_COLUMNS, "design", "objectives", "best_so_far"}
_FACTS = {"row", "settings", "case", "cost_class", "maximise", "shape"}
# A run moves from checkpoints to one of the others, so reading in this order never misses it.
_SHELVES: tuple[Shelf, ...] = ("checkpoints", "failures", "runs")


def read_runs(store: Store, only: Collection[str] | None = None) -> dict[str, Attributes]:
    """The attributes of each run that has stored anything."""
    found: dict[str, Attributes] = {}
    shared: dict[str, Any] = {}
    for shelf in _SHELVES:
        for key in store.keys(shelf) if only is None else store.keys(shelf).intersection(only):
            with locks.unless_removed():  # it has just finished
                run = record.read_attributes(store.path(shelf, key))
                if "row" in run or shelf != "checkpoints":  # training keeps its checkpoints there too
                    if not (run.keys() >= _FACTS and run["row"].get("run") == key):
                        raise record.damaged(store.path(shelf, key), "it is not the record of this run")
                    # Seeds repeat most of a record, which would cost gigabytes in a large sweep.
                    row = {sys.intern(name): value for name, value in run.pop("row").items()}
                    found[key] = shared.setdefault(repr(run), run) | {"row": row}
    for key, run in found.items():
        if run["row"]["status"] == "stopped" and locks.is_held(store.lock_path(key)):
            run["row"]["status"] = "running"
    return found


def tabulate(runs: Iterable[Attributes]) -> "pd.DataFrame":
    import pandas as pd

    runs = sorted(runs, key=lambda run: run["row"]["run"])  # fixes the order of the columns
    rows = pd.DataFrame([run["row"] for run in runs])
    metrics = [name for name in rows if name not in _COLUMNS + _LAST_COLUMNS]
    rows = rows.reindex(columns=_COLUMNS + metrics + _LAST_COLUMNS).astype(
        {"objective": float, "cpu_seconds": float}
    )
    labels = [{key: as_cell(value) for key, value in table.items()} for table in distinct_settings(runs)]
    places = {identity: place for place, identity in enumerate(_by_identity(runs))}
    settings = pd.DataFrame(labels).iloc[[places[id(run["settings"])] for run in runs]].set_axis(rows.index)
    varied = [name for name in settings if _varies(settings[name], rows["method"])]
    return pd.concat([rows, settings[varied]], axis=1).sort_values([*varied, "seed", "run"], key=_sortable)


def _by_identity(runs: Iterable[Attributes]) -> dict[int, dict[str, Any]]:
    """`read_runs` gives all the seeds of a case one table of settings."""
    return {id(run["settings"]): run["settings"] for run in runs}


def distinct_settings(runs: Iterable[Attributes]) -> list[dict[str, Any]]:
    """Under the names that their columns would have."""
    return split_nested(list(_by_identity(runs).values()))


def _varies(setting: "pd.Series", methods: "pd.Series") -> bool:
    """Among the methods that have this setting at all."""
    return bool(setting[methods.isin(methods[setting.notna()].unique())].nunique(dropna=False) > 1)


def _sortable(column: "pd.Series") -> "pd.Series":
    return column.astype(str) if column.dtype == object else column


class Results:
    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def folder(self) -> Path:
        return self._store.root

    def table(self) -> "pd.DataFrame":
        """A row for each run that has stored anything, with a column for each setting that differs."""
        return tabulate(read_runs(self._store).values()).reset_index(drop=True)

    def design(self, run_id: str) -> Floats:
        """The physical design that was scored."""
        return record.read_arrays(self._finished(run_id), ["design"])["design"]

    def history(self, run_id: str) -> NamedArrays:
        """A row for each solve: its objective, its times, `best_so_far`, and any `latents` and `relaxed`."""
        arrays = record.read_arrays(self._finished(run_id))
        return {name: arrays[name] for name in arrays if name not in ("design", "latent", "checksums")}

    def settings(self, run_id: str) -> dict[str, Any]:
        return dict(record.read_attributes(self._finished(run_id))["settings"])

    def _finished(self, run_id: str) -> Path:
        path = self._store.path("runs", run_id)
        if not path.is_file():
            raise InputError(f"{self.folder} has no finished run {run_id!r}")
        return path


def open_results(folder: str | Path) -> Results:
    return Results(Store.open(folder))
