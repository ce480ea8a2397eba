"""Reading a store from Python, live or finished."""

import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notes_hpc.arrays import Floats, NamedArrays
from notes_hpc.errors import InputError
from notes_hpc.numerics.collector import collector_paused
from notes_hpc.results import bundles, locks, record
from notes_hpc.results.labels import as_cell, split_nested
from notes_hpc.results.record import Attributes
from notes_hpc.results.store import OnDamage, RecordKind, Store, warn

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ["run", "status", "method", "seed", "objective", "solves", "failed_solves", *record.TIMES]
_LAST_COLUMNS = ["stop_reason", "error"]
RESERVED_NAMES = {*_COLUMNS, *_LAST_COLUMNS, "design", "objectives", "best_so_far"}


@collector_paused()
def read_runs(
    store: Store,
    only: Collection[str] | None = None,
    *,
    # A run moves from checkpoints to one of the others, so reading in this order never misses it.
    kinds: Iterable[RecordKind] = ("checkpoints", "failures", "runs"),
    on_damage: OnDamage = warn,
) -> dict[str, Attributes]:
    """Read the attributes of each run that has stored anything. Unreadable files go to `on_damage`."""
    found: dict[str, Attributes] = {}
    wanted = None if only is None else set(only)
    for kind in kinds:
        if kind == "runs":
            found |= _read_bundles(store, wanted, on_damage)
        found |= _read_files(store, kind, wanted, on_damage)
    if stopped := [key for key, run in found.items() if run["row"]["status"] == "stopped"]:
        for key in store.held(stopped):
            found[key]["row"]["status"] = "running"
    return found


def _read_bundles(
    store: Store, only: set[str] | None, on_damage: OnDamage
) -> Iterator[tuple[str, Attributes]]:
    if only is None:
        paths = store.bundles.paths()
    else:
        bundled = store.keys("runs") & only & store.bundles.locations.keys()
        paths = sorted({store.bundles.locations[key].path for key in bundled}.union(store.bundles.damaged))
    for path in reversed(paths):  # of two copies of a run, the earlier counts
        try:
            with locks.unless_removed():
                runs = ((run["row"]["run"], run) for run in bundles.read_runs(path))
                yield from (pair for pair in runs if only is None or pair[0] in only)
        except InputError as error:
            on_damage(error)


def _read_files(
    store: Store, kind: RecordKind, only: set[str] | None, on_damage: OnDamage
) -> Iterator[tuple[str, Attributes]]:
    shared: dict[str, Attributes] = {}
    for key in store.files(kind) if only is None else store.files(kind) & only:
        try:
            if run := store.read_run(kind, key):
                # Seeds repeat most of a record, which would cost gigabytes in a large sweep.
                row = {sys.intern(name): value for name, value in run.pop("row").items()}
                yield key, shared.setdefault(repr(run), run) | {"row": row}
        except InputError as error:
            on_damage(error)


@collector_paused()
def tabulate(runs: Iterable[Attributes]) -> "pd.DataFrame":
    """Build a table with a row for each run, and a column for each setting that differs between them."""
    import pandas as pd

    runs = list(runs)
    run_ids, tables = [run["row"]["run"] for run in runs], _by_identity(runs)
    rows = _frame([run["row"] for run in runs], run_ids)
    metrics = [name for name in rows if name not in _COLUMNS + _LAST_COLUMNS]
    rows = rows.reindex(columns=_COLUMNS + metrics + _LAST_COLUMNS)
    rows = rows.astype({"objective": float, "cpu_seconds": float})
    labels = dict(zip(tables, split_nested(_without_constants(list(tables.values()))), strict=True))
    settings = _frame([labels[id(run["settings"])] for run in runs], run_ids)
    settings = settings.assign(
        **{name: _cells(settings[name]) for name in settings if settings[name].dtype == object}
    )
    varied = [name for name in settings if _varies(settings[name], rows["method"])]
    return pd.concat([rows, settings[varied]], axis=1).sort_values([*varied, "seed", "run"], key=_sortable)


def _frame(rows: list[dict[str, Any]], run_ids: list[str]) -> "pd.DataFrame":
    """Order the columns by the first id that has each, and so not by the order in which files were read."""
    import pandas as pd

    first_ids: dict[tuple[str, ...], str] = {}
    for names, run_id in zip(map(tuple, rows), run_ids, strict=True):
        first_ids[names] = min(run_id, first_ids.get(names, run_id))
    columns = dict.fromkeys(name for names in sorted(first_ids, key=first_ids.__getitem__) for name in names)
    return pd.DataFrame(rows, columns=list(columns), index=range(len(rows)))


def _cells(values: "pd.Series") -> "pd.Series":
    """Write lists and tables as TOML, which is slow, so each distinct one only once."""
    cells = {text: as_cell(value) for text, value in {repr(value): value for value in values}.items()}
    return values.map(lambda value: cells[repr(value)])


def _by_identity(runs: Iterable[Attributes]) -> dict[int, dict[str, Any]]:
    """`read_runs` lets the seeds of a case share a table of settings, which need be looked at only once."""
    return {id(run["settings"]): run["settings"] for run in runs}


def _without_constants(tables: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Leave out the settings that all the tables have alike, which are most of them."""
    constant = tables[0] if tables else {}
    for table in tables:
        if not constant.items() <= table.items():
            constant = {key: value for key, value in constant.items() if (key, value) in table.items()}
    return [{key: table[key] for key in table if key not in constant} for table in tables]


def distinct_settings(runs: Iterable[Attributes]) -> list[dict[str, Any]]:
    """Return the runs' tables of settings, under the names that their columns would have."""
    return split_nested(list(_by_identity(runs).values()))


def _varies(setting: "pd.Series", methods: "pd.Series") -> bool:
    """Whether a setting differs among the runs of the methods that have it at all."""
    return bool(setting[methods.isin(methods[setting.notna()].unique())].nunique(dropna=False) > 1)


def _sortable(column: "pd.Series") -> "pd.Series":
    return column.astype(str) if column.dtype == object else column


class Results:
    """The runs of a store. Each call reads what the store holds at that moment."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def folder(self) -> Path:
        """The store's folder."""
        return self._store.root

    def table(self) -> "pd.DataFrame":
        """Return a row for each run that has stored anything, with a column for each setting that differs."""
        return tabulate(read_runs(self._store).values()).reset_index(drop=True)

    def design(self, run_id: str) -> Floats:
        """Return a finished run's best design as it was scored, in the problem's `shape`."""
        return record.read_arrays(self._store.locate(run_id), ["design"])["design"]

    def history(self, run_id: str) -> NamedArrays:
        """Return arrays with a row for each solve: `objectives`, `best_so_far`, the times and any others."""
        arrays = record.read_arrays(self._store.locate(run_id))
        return {name: arrays[name] for name in arrays if name not in ("design", "latent", "checksums")}

    def settings(self, run_id: str) -> dict[str, Any]:
        """Return every setting of a finished run, under its dotted name."""
        return dict(record.read_attributes(self._store.locate(run_id))["settings"])

    def provenance(self, run_id: str) -> dict[str, Any]:
        """Return the `machines`, `versions`, `commit` and `environment` that computed a finished run."""
        run = record.read_attributes(self._store.locate(run_id))
        return {name: run.get(name) for name in ("machines", "versions", "commit", "environment")}


def open_results(folder: str | Path) -> Results:
    """Open the store in a folder for reading."""
    return Results(Store.open(folder))
