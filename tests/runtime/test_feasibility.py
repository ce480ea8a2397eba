"""Runs with constraints, from the job to the summary, the report, the export and the datasets."""

import shutil

import numpy as np
import pandas as pd
import pytest
import trimesh
import xarray
from bars import Bars
from harness import ROOT, cli, fingerprint, mpiexec

from notes_hpc import InputError, evaluate, export, open_results, run
from notes_hpc.job.earlier_runs import read_outcome
from notes_hpc.problems.recipes.generic import DescentRecipe
from notes_hpc.report.page import write_report
from notes_hpc.results.captions import caption
from notes_hpc.results.reader import read_runs
from notes_hpc.results.store import Store
from notes_hpc.results.summary import summarise

# At 0.1 nothing is feasible. At 0.3 the few random samples of CMA-ES are feasible for only some seeds.
JOB = """
[problem]
kind = "bars:Bars"
[sweep]
"problem.max_stretch" = [0.1, 0.3]
seed = { count = 4 }
search = [{ method = "cma-pixels", solves = 12, population = 4 }, { method = "topopt", solves = 60 }]
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bars")
    shutil.copy(ROOT / "tests/bars.py", folder)
    (folder / "job.toml").write_text(JOB)
    return folder / "job.toml"


@pytest.fixture(scope="module")
def serial(job):
    return run(job, job.with_name("serial"), executor="serial")


def rows_of(results, max_stretch, method):
    table = results.table()
    return table[(table["problem.max_stretch"] == max_stretch) & (table["method"] == method)]


def test_the_table_and_the_arrays_hold_the_constraints_of_the_final_design(serial):
    for row in serial.table().to_dict("records"):
        values = Bars(max_stretch=row["problem.max_stretch"]).evaluate([serial.design(row["run"])])[0]
        assert [row[name] for name in ("objective", *Bars.constraint_names)] == values.tolist()
        assert (row["feasible"], row["violation"]) == (max(values[1:]) <= 0, max(0, *values[1:]))
        assert serial.history(row["run"])["constraints"].shape == (row["solves"], 3)
    arrays = xarray.open_zarr(serial.folder / "results.zarr", group="bars_Bars_8")
    np.testing.assert_array_equal(arrays["violation_by_solve"].min("solve"), arrays["violation"])
    np.testing.assert_array_equal(arrays["best_so_far"].notnull().any("solve"), arrays["feasible"])


def test_the_summary_and_the_report_pool_only_feasible_runs(serial):
    mixed, hopeless = rows_of(serial, 0.3, "cma-pixels"), rows_of(serial, 0.1, "topopt")
    feasible = mixed[mixed["feasible"]]["objective"]
    assert 0 < len(feasible) < 4
    assert mixed["objective"].min() < feasible.min()
    store = Store.open(serial.folder)
    summary = summarise(read_runs(store)).set_index(["problem.max_stretch", "search.method"])
    row = summary.loc[0.3, "cma-pixels"]
    assert [row["best"], row["mean"], row["not feasible"]] == [
        feasible.min(),
        feasible.mean(),
        4 - len(feasible),
    ]
    row = summary.loc[0.1, "topopt"]
    assert row[["best", "median", "mean"]].isna().all()
    assert row["best's violation"] == hopeless["violation"].min()
    assert caption("mass", hopeless.to_dict("records")[0]).startswith("NOT FEASIBLE")

    page = write_report(store, {}, 0)
    assert f"<b>{12 - len(feasible)}</b>found no feasible design" in page.read_text()
    assert page.with_name("figures").joinpath("infeasible.png").exists()
    table = pd.read_csv(page.with_name("summary.csv")).set_index(["problem.max_stretch", "search.method"])
    assert table.loc[(0.3, "cma-pixels"), "mean"] == pytest.approx(feasible.mean())
    assert table.loc[0.1, "mean"].isna().all()
    assert table.loc[0.1, "infeasible"].tolist() == [4, 4]
    assert (
        "No run has found a feasible design"
        in write_report(store, {"problem.max_stretch": 0.1}, 0).read_text()
    )


def test_export_and_evaluate_say_which_designs_are_feasible(serial, job, tmp_path, capsys):
    rows = export(serial.folder, tmp_path, only={"search.method": "cma-pixels"}, formats=["npy"])
    mixed = rows_of(serial, 0.3, "cma-pixels")
    assert rows["feasible"].tolist() == [False, True]
    assert rows["objective"][1] == mixed[mixed["feasible"]]["objective"].min()
    assert rows["violation"][0] == rows_of(serial, 0.1, "cma-pixels")["violation"].min()
    assert "found no feasible design" in capsys.readouterr().err
    assert ["NOT FEASIBLE" in path.read_text() for path in sorted(tmp_path.glob("*.txt"))] == [True, False]
    scores = evaluate(job, sorted(tmp_path.glob("*.npy"))[1])
    assert scores["feasible"].tolist() == [False, True]
    assert scores["objective"].tolist() == [rows["objective"][1]] * 2


def test_an_infeasible_design_has_no_objective_in_a_dataset(serial):
    for row in serial.table().itertuples():
        assert np.isnan(read_outcome(Store.open(serial.folder), row.run).objective) != row.feasible
    made = [DescentRecipe.of(Bars(max_stretch=one), solves=200, starts=2).generate(0) for one in (0.1, 0.5)]
    assert np.isnan(made[0].objectives).tolist() == [True, True]
    np.testing.assert_allclose(made[1].objectives, Bars().optimum, rtol=1e-3)


@pytest.mark.mpi
def test_scattered_solves_on_other_ranks_give_the_same_bits(serial, job, out):
    cli("run", job, "--out", out, "--grain", "population", launcher=mpiexec(3))
    assert fingerprint(out) == fingerprint(serial.folder)


def test_solves_under_a_time_limit_give_the_same_bits(serial, job, out):
    run(job, out, executor="serial", overrides={"runtime.solve_timeout_seconds": 60})
    assert fingerprint(out) == fingerprint(serial.folder)


@pytest.mark.parametrize(
    "names", ["stretch", ("a", "a", "b"), ("a.b", "c", "d"), ("seed", "a", "b"), ("feasible", "a", "b")]
)
def test_bad_names_of_constraints_are_refused_before_any_solve(names, out):
    class Named(Bars):
        constraint_names = names

    with pytest.raises(InputError, match="constraint"):
        run({"problem": Named(), "search": {"solves": 10}}, out, executor="serial")


def test_the_guides_chain_reaches_its_closed_form(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec((ROOT / "docs/reference/own-problems.md").read_text().split("```python\n")[1].split("```")[0], names)
    [row] = names["results"].table().to_dict("records")
    assert row["feasible"]
    assert row["objective"] == pytest.approx(np.sqrt([0.1, 0.2, 0.3, 0.4]).sum() ** 2 / 2, rel=1e-5)


def test_the_least_copper_job_gives_a_part_that_keeps_its_limit(out):
    job = ROOT / "jobs/heat-sink/least-copper.toml"
    run(
        job,
        out,
        executor="serial",
        overrides={"problem.cells": 24, "search.solves": 300, "sweep.seed.count": 1},
    )
    [row] = open_results(out).table().to_dict("records")
    design = open_results(out).design(row["run"])
    assert row["feasible"]
    assert -0.05 < row["overheating"] <= 0
    assert row["objective"] == design.mean() < 0.36
    assert set(np.unique(design)) == {0, 1}
    export(out, width_mm=48, thickness_mm=3)
    part = trimesh.load(next(out.glob("export/*.stl")))
    assert part.is_watertight
    assert part.volume == pytest.approx(48 * 48 * 3 * design.mean(), rel=0.02)
