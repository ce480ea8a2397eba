"""Settings and metrics of any shape and name stay readable, and stay text."""

import csv
import io
import tomllib

import pandas as pd
import pytest
import xarray as xr
from harness import STAND_IN
from hypothesis import given
from hypothesis import strategies as st

from notes_hpc import run
from notes_hpc.report.study import Study
from notes_hpc.results.labels import as_toml
from notes_hpc.results.reader import read_runs
from notes_hpc.results.store import Store
from notes_hpc.results.summary import summarise
from notes_hpc.results.text import as_columns, as_csv, with_footnotes

LOADED = """
from notes_hpc.settings import Settings
class Load(Settings):
    force: tuple[float, float]
    x: float | None = None
class Loaded(Match):
    loads: tuple[Load, ...] = (Load(force=(0, 1)),)
    def assess(self, design, objective):
        return {"mass/area": 1.5, "x": 2.5}
"""
TWO_LOADS = "[{force = [0.0, -1.0], x = 1.0}, {force = [1.0, 0.0]}]"


@pytest.fixture
def sweep(write_job, out, tmp_path):
    with (tmp_path / "standin.py").open("a") as module:
        module.write(LOADED)
    job = STAND_IN.replace('Match"', f'Loaded"\nloads = {TWO_LOADS}')
    return lambda axes: run(write_job(f"{job}[sweep]\nseed = [0, 1]\n{axes}"), out).table()


def test_a_swept_part_of_a_nested_setting_is_a_column_of_numbers(sweep, out):
    table = sweep("problem.loads.0.x = [10, 2]")
    assert [name for name in table if "." in name] == ["problem.loads.0.x"]
    assert summarise(read_runs(Store.open(out)))[["problem.loads.0.x", "runs"]].values.tolist() == [
        [2, 2],
        [10, 2],
    ]
    gathered = xr.open_zarr(out / "results.zarr", group="standin_Loaded_32")
    assert gathered["problem.loads.0.x"].values.tolist() == [2, 2, 10, 10]
    assert gathered.attrs["problem.loads.0.force"] == [0, -1]
    assert "problem.loads" not in gathered.attrs
    assert (gathered["mass_area"].values[0], gathered["column_x"].values[0]) == (1.5, 2.5)


def test_unlike_nested_settings_are_text_that_set_accepts_and_footnotes_on_a_terminal(sweep, out):
    one_load = "[{force = [0.0, -2.0]}]"
    table = sweep(f"problem.loads = [{TWO_LOADS}, {one_load}]")
    assert table["problem.loads"].tolist() == [TWO_LOADS] * 2 + [one_load] * 2
    _, first, second, _, *footnotes = as_columns(summarise(read_runs(Store.open(out)))).splitlines()
    assert [first.split()[:2], second.split()[:2]] == [["#1", "2"], ["#2", "2"]]
    assert footnotes == [f"problem.loads #1 = {TWO_LOADS}", f"problem.loads #2 = {one_load}"]


LEAVES = st.floats(allow_nan=False) | st.integers() | st.booleans() | st.text()
NESTED = st.recursive(LEAVES, lambda part: st.lists(part) | st.dictionaries(st.text(), part), max_leaves=5)


@given(NESTED)
def test_a_label_is_the_toml_of_its_value(value):
    assert tomllib.loads(f"value = {as_toml(value)}") == {"value": value}


@given(st.lists(st.text('=+-@\t\r\n ,"a', min_size=1, max_size=4), min_size=1, max_size=3))
def test_no_label_or_heading_starts_a_formula_or_a_row(labels):
    written = as_csv(pd.DataFrame({labels[0]: labels, "number": -1.0}))
    rows = list(csv.reader(io.StringIO(written, newline="")))
    assert [row[0].removeprefix("'") for row in rows] == [labels[0], *labels]
    assert not any(row[0].lstrip().startswith(tuple("=+-@")) for row in rows)
    assert {row[1] for row in rows[1:]} == {"-1.0"}


def test_a_sweep_of_layers_has_the_same_short_labels_in_the_summary_and_the_report(out):
    grating = {"kind": "metagrating", "wavelength_nm": 900, "period_nm": 1000, "material": 2, "orders": 3}
    layers = [[{"material": "SiO2", "thickness_nm": nm}] * count for nm, count in [(30, 1), (10, 2), (20, 1)]]
    sweep = {"problem.cover": [1.0, 1.1], "problem.layers_after": layers}
    run({"problem": grating, "search": {"solves": 1}, "sweep": sweep}, out)
    summary, _ = with_footnotes(summarise(read_runs(store := Store.open(out))))
    assert [name for name in summary if "." in name] == ["problem.cover", "problem.layers_after"]
    labels = {one.best_run["row"]["run"]: one.label for one in Study(store, {}).conditions}
    for row in summary.to_dict("records"):
        expected = f"cover={row['problem.cover']:g}, layers_after={row['problem.layers_after']}"
        assert labels[row["best run"]] == expected
