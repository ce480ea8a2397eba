"""`results.zarr`: the finished runs as chunked arrays with named dimensions, for xarray."""

import json
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from shutil import rmtree
from typing import TYPE_CHECKING, Any

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.results import record
from notes_hpc.results.reader import Attributes, distinct_settings, read_runs, tabulate
from notes_hpc.results.store import FORMAT_VERSION, Store
from notes_hpc.settings import digest

if TYPE_CHECKING:
    import pandas as pd
    import zarr

_VALUES_PER_CHUNK = 2**21


def gather(store: Store, pause: Callable[[], None]) -> None:
    """Bring `results.zarr` up to date. It is built aside and swapped in, so `pause` may raise at any time."""
    target = store.root / "results.zarr"
    with store.in_turn("gather", pause), store.writing():
        run_ids = store.keys("runs")
        contents = digest(" ".join(sorted(run_ids)).encode())
        if not run_ids or _contents(target) == contents:
            return
        new, old = store.scratch(), store.scratch()
        try:
            _write(new, store, run_ids, {"format": FORMAT_VERSION, "contents": contents}, pause)
            with suppress(OSError):  # absent, or taken by a rival where the file system has no locks
                target.rename(old)
            if not target.exists():
                new.rename(target)
        finally:
            for leftover in (new, old):
                rmtree(leftover, ignore_errors=True)


def _contents(folder: Path) -> object:
    with suppress(OSError, ValueError, KeyError, TypeError):  # whatever is wrong with it, it is built again
        return json.loads((folder / "zarr.json").read_bytes())["attributes"]["contents"]
    return None


def _write(
    folder: Path, store: Store, run_ids: set[str], attributes: dict[str, Any], pause: Callable[[], None]
) -> None:
    import zarr
    from zarr.storage import LocalStore

    def read(run_id: str, name: str) -> Floats:
        pause()
        return record.read_arrays(store.path("runs", run_id), [name])[name]

    grids: dict[str, list[Attributes]] = defaultdict(list)
    for run in read_runs(store, run_ids).values():
        kind = re.sub(r"\W", "_", run["settings"]["problem.kind"])
        grids[f"{kind}_{'x'.join(map(str, run['shape']))}"].append(run)

    root = zarr.create_group(LocalStore(folder), attributes=attributes, zarr_format=3)
    for name, runs in grids.items():
        table = tabulate(runs)
        settings = {key: value for labels in distinct_settings(runs) for key, value in labels.items()}
        shared = {key: value for key, value in settings.items() if key not in table}
        group = root.create_group(name, attributes=shared)
        _write_columns(group, table)
        _write_arrays(group, read, list(table["run"]), tuple(runs[0]["shape"]), int(table["solves"].max()))
    with warnings.catch_warnings(action="ignore"):  # zarr notes that the v3 specification lacks this
        zarr.consolidate_metadata(root.store, zarr_format=3)


def _write_columns(group: "zarr.Group", table: "pd.DataFrame") -> None:
    for name, column in table.dropna(axis=1, how="all").items():
        values = column.to_numpy()
        if values.dtype == object:
            values = column.fillna("").astype(str).to_numpy().astype(np.dtypes.StringDType())
        group.create_array(_array_name(name), data=values, chunks=values.shape, dimension_names=["run"])


def _array_name(column: str) -> str:
    """A user's metric may have a name that zarr takes for a path or its own, or xarray for a dimension."""
    name = re.sub(r"[/\\]", "_", column)
    return f"column_{name}" if re.fullmatch(r"[xyz]|solve|axis_\d+|\.*|__.*|zarr\.json", name) else name


def _write_arrays(
    group: "zarr.Group",
    read: Callable[[str, str], Floats],
    run_ids: list[str],
    shape: tuple[int, ...],
    solves: int,
) -> None:
    axes = ["z", "y", "x"][-len(shape) :] if len(shape) <= 3 else [f"axis_{n}" for n in range(len(shape))]
    histories = [(name, (solves,), ["solve"]) for name in ("objectives", "best_so_far")]
    for name, row_shape, dimensions in (("design", shape, axes), *histories):
        rows = min(len(run_ids), max(1, _VALUES_PER_CHUNK // math.prod(row_shape)))
        array = group.create_array(
            name,
            shape=(len(run_ids), *row_shape),
            chunks=(rows, *row_shape),
            dtype=np.float64,
            fill_value=np.nan,
            dimension_names=["run", *dimensions],
        )
        for start in range(0, len(run_ids), rows):
            chunk_ids = run_ids[start : start + rows]
            chunk = np.full((len(chunk_ids), *row_shape), np.nan)
            for row, run_id in zip(chunk, chunk_ids, strict=True):
                values = read(run_id, name)
                row[: len(values)] = values
            array[start : start + rows] = chunk
