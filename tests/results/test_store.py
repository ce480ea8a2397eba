import io
import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from harness import STAND_IN, cli, contents

from notes_hpc import InputError, Metagrating, open_results, run
from notes_hpc.results.reader import read_runs
from notes_hpc.results.store import Store
from notes_hpc.results.summary import summarise
from notes_hpc.results.text import as_csv


def test_a_grating_run_stores_a_binary_design_that_meent_confirms(real_store):
    results = open_results(real_store)
    rows = results.table().dropna(subset="efficiency_meent").to_dict("records")
    assert len(rows) == 4
    for row in rows:
        settings = results.settings(row["run"])
        names = ("wavelength_nm", "angle_deg", "material", "orders")
        problem = Metagrating(**{name: settings[f"problem.{name}"] for name in names})
        design = results.design(row["run"])
        assert set(design) == {0, 1}
        assert (
            problem.evaluate(design[None])[0]
            == row["objective"]
            == results.history(row["run"])["best_so_far"][-1]
        )
        assert row["efficiency_meent"] == pytest.approx(row["objective"], abs=1e-9)
        assert row["verified"]
        assert 0 < row["efficiency_100_orders"] < 1
        assert row["aspect_ratio"] == pytest.approx(325 / min(row["min_ridge_nm"], row["min_gap_nm"]))


def test_plain_zarr_opens_a_run_and_plain_xarray_the_sweep(real_store):
    results = open_results(real_store)
    sweep = xr.open_zarr(real_store / "results.zarr", group="metagrating_256")
    assert sweep["design"].dims == ("run", "x")
    assert sweep.sizes == {"run": 4, "x": 256, "solve": 60}
    for run_id in sweep["run"].values:
        one = sweep.sel(run=run_id)
        with zarr.storage.ZipStore(real_store / "runs" / f"{run_id}.zarr.zip") as store:
            group = zarr.open_group(store, mode="r")
            np.testing.assert_array_equal(one["design"], group["design"][:])
            assert one["objective"] == group.attrs["row"]["objective"] == one["best_so_far"].max()
        assert one["problem.angle_deg"] == results.settings(run_id)["problem.angle_deg"]


def test_unmade_solves_read_as_missing_and_a_grown_sweep_is_gathered_again(write_job, out):
    for solves in (10, 20):
        run(write_job(), out, overrides={"search.solves": solves})
    objectives = xr.open_zarr(out / "results.zarr", group="standin_Match_32")["objectives"]
    assert objectives.notnull().sum("solve").values.tolist() == [10, 20]


def test_the_csv_is_the_table(real_store):
    printed = pd.read_csv(io.StringIO(cli("table", real_store, "--csv").stdout), float_precision="round_trip")
    table = open_results(real_store).table()
    assert list(printed) == list(table)
    assert list(table)[:8] == [
        "run",
        "status",
        "method",
        "seed",
        "objective",
        "solves",
        "failed_solves",
        "seconds",
    ]
    assert printed["objective"].tolist() == table["objective"].tolist()
    assert "problem.angle_deg" in table
    assert "search.population" not in table


def test_labels_stay_text_in_a_spreadsheet():
    assert as_csv(pd.DataFrame({"label": ["=1+1"], "value": [-1.0]})).splitlines()[1] == "'=1+1,-1.0"


def test_summaries_never_pool_unlike_runs(write_job, out):
    sweep = "[sweep]\nseed = [0, 1]\n'problem.level' = [0.2, 0.6]\n'search.solves' = [10, 20]"
    table = run(write_job(STAND_IN + sweep), out).table()
    summary = summarise(read_runs(Store.open(out)))
    assert summary["runs"].tolist() == [2] * 4
    assert (
        summary["best"].tolist()
        == table.groupby(["problem.level", "search.solves"])["objective"].min().tolist()
    )


def test_foreign_folders_and_newer_stores_are_refused_untouched(write_job, out):
    out.mkdir()
    (out / "thesis.tex").write_text("precious")
    with pytest.raises(InputError, match="holds other files"):
        run(write_job(), out)
    with pytest.raises(InputError, match="Not a directory"):
        run(write_job(), out / "thesis.tex")
    (out / "notes-hpc-store.json").write_text(json.dumps({"format": 3}))
    before = contents(out)
    for attempt in (lambda: run(write_job(), out), lambda: open_results(out)):
        with pytest.raises(InputError, match="format 3, newer"):
            attempt()
    assert contents(out) == before
    assert len(before) == 2


def test_xarray_opens_one_run(write_job, out):
    results = run(write_job(), out)
    [run_id] = results.table()["run"]
    with zarr.storage.ZipStore(out / "runs" / f"{run_id}.zarr.zip") as store:
        one = xr.open_zarr(store, consolidated=False).load()
    assert one["design"].dims == ("x",)
    assert one["latents"].dims == ("solve", "component")
    assert (
        one["best_so_far"].isel(solve=-1) == one["objectives"].min("solve") == one.attrs["row"]["objective"]
    )


def test_the_summary_says_when_many_solves_failed(write_job, out):
    result = cli("run", write_job(STAND_IN + "[sweep]\n'problem.nan_above' = [0.45, 1.0]"), "--out", out)
    failed, none = open_results(out).table()["failed_solves"]
    assert failed > 6 > none == 0
    header, patchy, sound = result.stdout.splitlines()[:3]
    assert "failed solves" in header
    assert f"{failed} of 60" in patchy
    assert " of " not in sound
    assert f"in 1 of 2 runs, as many as {failed / 60:.0%}" in result.stderr
