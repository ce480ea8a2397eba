"""`results.zarr`: the finished runs as chunked arrays with named dimensions, for xarray."""

import json
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from shutil import rmtree
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from notes_hpc.errors import InputError
from notes_hpc.problems.ranking import violations
from notes_hpc.results import record
from notes_hpc.results.reader import distinct_settings, read_runs, tabulate
from notes_hpc.results.record import Attributes, DamagedFile, Location
from notes_hpc.results.store import FORMAT_VERSION, Store
from notes_hpc.settings import digest

if TYPE_CHECKING:
    import pandas as pd
    import zarr

_VALUES_PER_CHUNK = 2**21
_LARGEST_EXACT_INTEGER = 2**53
_VIOLATIONS = "violation_by_solve"


def gather(store: Store, pause: Callable[[], None]) -> None:
    """Bring `results.zarr` up to date. It is built aside and swapped in, so `pause` may raise at any time."""
    with store.in_turn("gather", pause), store.writing():
        while True:
            try:
                return _replace_if_stale(store, pause)
            except DamagedFile as error:
                store.set_aside(error)


def _replace_if_stale(store: Store, pause: Callable[[], None]) -> None:
    target = store.root / "results.zarr"
    sources = [*(store.path("runs", key) for key in store.files("runs")), *store.bundles.paths()]
    contents = _fingerprint(store.root, sources)
    with suppress(OSError, ValueError, KeyError, TypeError):  # whatever is wrong with it, it is built again
        written = json.loads((target / record.METADATA).read_bytes())["attributes"]
        if (written["contents"], written["files"]) == (contents, _fingerprint_of_arrays(target)):
            return
    new, old = store.scratch(), store.scratch()
    try:
        if sources:
            _write(new, store, contents, pause)
        with suppress(OSError):  # absent, or taken by a rival where the file system has no locks
            target.rename(old)
        if sources and not target.exists():
            new.rename(target)
    finally:
        for leftover in (new, old):
            rmtree(leftover, ignore_errors=True)


def _fingerprint(folder: Path, paths: Iterable[Path]) -> str:
    """Return a digest that changes when one of the files is added, removed or written again."""
    stats = {str(path.relative_to(folder)): path.stat() for path in paths}
    return digest({name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()})


def _fingerprint_of_arrays(folder: Path) -> str:
    return _fingerprint(folder, filter(Path.is_file, folder.glob("*/**/*")))


def _raise(error: InputError) -> None:
    raise error


def _write(folder: Path, store: Store, contents: str, pause: Callable[[], None]) -> None:
    import zarr
    from zarr.storage import LocalStore

    grids: dict[str, list[Attributes]] = defaultdict(list)
    for run in read_runs(store, kinds=("runs",), on_damage=_raise).values():
        kind = re.sub(r"\W", "_", run["settings"]["problem.kind"])
        grids[f"{kind}_{'x'.join(map(str, run['shape']))}"].append(run)

    root = zarr.create_group(LocalStore(folder), zarr_format=3)
    for name, runs in grids.items():
        table = tabulate(runs)
        settings = {key: value for labels in distinct_settings(runs) for key, value in labels.items()}
        shared = {key: value for key, value in settings.items() if key not in table}
        group = root.create_group(name, attributes=shared)
        for column, cells in table.dropna(axis=1, how="all").items():
            values = _column_values(cells)
            missing = np.nan if values.dtype == float else ""
            group.create_array(
                _array_name(column),
                data=values,
                chunks=values.shape,
                fill_value=missing,
                dimension_names=["run"],
            )
        _write_arrays(group, store, table, runs, pause)
    files = _fingerprint_of_arrays(folder)
    root.update_attributes({"format": FORMAT_VERSION, "contents": contents, "files": files})
    with warnings.catch_warnings(action="ignore"):  # zarr notes that the v3 specification lacks this
        zarr.consolidate_metadata(root.store, zarr_format=3)


def _column_values(cells: "pd.Series") -> NDArray[Any]:
    """Return floats or text. Integers and booleans have no value that would show a chunk to be lost."""
    import pandas as pd

    kind = pd.api.types.infer_dtype(cells)
    if kind in ("floating", "boolean") or (kind == "integer" and cells.abs().max() <= _LARGEST_EXACT_INTEGER):
        return np.asarray(cells.astype(float))
    return np.asarray(cells.fillna("").astype(str)).astype(np.dtypes.StringDType())


def _array_name(column: str) -> str:
    """A user's metric may have a name that zarr takes for a path or its own, or xarray for a dimension."""
    name = re.sub(r"[/\\]", "_", column)
    return f"column_{name}" if re.fullmatch(r"[xyz]|solve|axis_\d+|\.*|__.*|zarr\.json", name) else name


def _write_arrays(
    group: "zarr.Group",
    store: Store,
    table: "pd.DataFrame",
    runs: list[Attributes],
    pause: Callable[[], None],
) -> None:
    run_ids, history = list(table["run"]), ((int(table["solves"].max()),), ["solve"])
    shape = tuple(runs[0]["shape"])
    layouts = {"design": (shape, record.design_axes(shape)), "objectives": history, "best_so_far": history}
    if any("constraints" in run for run in runs):
        layouts[_VIOLATIONS] = history
    for name, (row_shape, dimensions) in layouts.items():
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
                pause()
                values = _read_array(store.locate(run_id), name)
                row[: len(values)] = values
            array[start : start + rows] = chunk


def _read_array(location: Location, name: str) -> NDArray[Any]:
    if name != _VIOLATIONS:
        return record.read_arrays(location, [name])[name]
    arrays = record.read_arrays(location, ["objectives"], optional=["constraints"])
    return violations(arrays.get("constraints", 0 * arrays["objectives"][:, None]))
