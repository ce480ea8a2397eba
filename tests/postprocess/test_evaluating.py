"""`evaluate`: a user's own designs at a job's conditions."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from harness import cli
from scipy.io import savemat

from notes_hpc import InputError, MBBBeam, Metagrating, evaluate
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs

GRATINGS = """
[problem]
kind = "metagrating"
wavelength_nm = 1000
material = "index.mat"
orders = 8
[sweep]
seed = { count = 3 }
"search.solves" = [100, 200]
"problem.angle_deg" = [50, 60]
"""
BEAM = "[problem]\nkind = 'mbb'\nwidth = 24\nheight = 8\nvolume = 0.4"


def grating_score(design, angle_deg):
    grating = Metagrating(wavelength_nm=1000, angle_deg=angle_deg, material=3.5, cells=len(design), orders=8)
    return grating.evaluate([design])[0]


@pytest.fixture
def grating_job(write_job, tmp_path):
    savemat(tmp_path / "index.mat", {"WL": [900, 1100], "n": [3.75, 3.25]})
    return write_job(GRATINGS)


def test_each_design_is_scored_on_its_own_cells_once_for_each_condition(grating_job, tmp_path):
    rows, column = (np.random.default_rng(0).integers(0, 2, shape) for shape in ((2, 64), 473))
    np.save(tmp_path / "rows.npy", 2 * rows - 1)
    np.savetxt(tmp_path / "column.csv", column)
    printed = cli("evaluate", grating_job, tmp_path / "rows.npy", tmp_path / "column.csv", "--csv").stdout
    table = pd.read_csv(io.StringIO(printed), float_precision="round_trip")
    assert table[["design", "cells", "problem.angle_deg", "objective"]].to_numpy().tolist() == [
        [number, len(design), angle_deg, grating_score(design, angle_deg)]
        for designs in (rows, [column])
        for angle_deg in (50, 60)
        for number, design in enumerate(designs)
    ]


def test_metrics_check_binary_designs_and_explain_grey_ones(grating_job, tmp_path):
    np.save(tmp_path / "a.npy", [[1, 1, 0, 0, 0], [1, 0.5, 0, 0, 0]])
    table = evaluate(grating_job, tmp_path / "a.npy", metrics=True, overrides={"problem.angle_deg": 30})
    assert table["efficiency_meent"][0] == pytest.approx(table["objective"][0])
    assert table["min_ridge_nm"][0] == pytest.approx(800)
    assert "grey cells" in table["error"][1]


def test_a_structure_is_scored_on_its_own_grid_only_if_that_is_in_proportion(write_job, tmp_path):
    densities = np.random.default_rng(0).uniform(0.2, 1, (4, 12))
    np.savetxt(tmp_path / "a.csv", densities, delimiter=",")
    row = evaluate(write_job(BEAM), tmp_path / "a.csv").iloc[0]
    assert row["objective"] == MBBBeam(width=12, height=4, volume=0.4).evaluate([densities])[0]
    assert (row["cells"], row["fill"]) == ("12 x 4", densities.mean())
    np.save(tmp_path / "a.npy", densities.T)
    with pytest.raises(InputError, match="12 x 4 values are not designs of 8 x 24 cells"):
        evaluate(write_job(BEAM), tmp_path / "a.npy")


def test_an_own_problem_needs_no_decoder_and_keeps_its_grid(write_job, tmp_path):
    job = write_job("[problem]\nkind = 'standin:Match'\nlevel = 0.5")
    np.save(tmp_path / "a.npy", np.full(32, 0.5))
    assert evaluate(job, tmp_path / "a.npy")["objective"].tolist() == [0]
    np.save(tmp_path / "a.npy", np.full(16, 0.5))
    with pytest.raises(InputError, match="16 values are not designs of 32 cells"):
        evaluate(job, tmp_path / "a.npy")


def test_a_missing_solver_is_named(write_job, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "petsc4py", None)
    np.save(tmp_path / "a.npy", np.ones((8, 24)))
    with pytest.raises(InputError, match="pip install petsc4py"):
        evaluate(write_job(BEAM), tmp_path / "a.npy", overrides={"problem.solver": "petsc"})


def test_a_period_replaces_the_jobs_angle_and_an_angle_its_period(grating_job, write_job, tmp_path):
    np.save(file := tmp_path / "a.npy", design := [1, 1, 0, 0, 0])
    table = evaluate(grating_job, file, overrides={"sweep.problem.period_nm": [2000]})
    assert table["objective"].tolist() == pytest.approx([grating_score(design, 30)])
    with pytest.raises(InputError, match="not both"):
        evaluate(grating_job, file, overrides={"problem.period_nm": 2000, "problem.angle_deg": 30})
    by_period = write_job(GRATINGS.replace('"problem.angle_deg" = [50, 60]', '"problem.period_nm" = [1500]'))
    runs = plan_runs(load_job(by_period, {"problem.angle_deg": 30, "search.method": "topopt"}))
    assert {run.case.problem.period_nm for run in runs} == {None}


def test_a_sweep_over_lists_is_a_table(write_job, tmp_path):
    job = write_job(
        GRATINGS.replace('material = "index.mat"', "") + '"problem.material" = [[3, 0.1], [3, 0.2]]'
    )
    np.save(tmp_path / "a.npy", [1, 1, 0, 0, 0])
    lines = cli("evaluate", job, tmp_path / "a.npy").stdout.splitlines()
    assert ["[3.0, 0.2]" in line for line in lines[1:]] == [False, True, False, True]
