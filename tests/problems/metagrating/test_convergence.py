import numpy as np
import pytest

from notes_hpc import InputError, Metagrating, export, run
from notes_hpc.problems.optics.convergence import TOLERANCE, converge
from notes_hpc.results.captions import caption
from notes_hpc.results.reader import read_runs
from notes_hpc.results.store import Store
from notes_hpc.results.summary import summarise

# Thick and of high index, so that 12 orders are far too few.
JOB = """
[problem]
kind = "metagrating"
wavelength_nm = 1000
angle_deg = 24
material = 3.8
thickness_nm = 560
[search]
solves = 150
"""
SETTINGS = {"wavelength_nm": 1000, "angle_deg": 24, "material": 3.8, "thickness_nm": 560}


@pytest.mark.parametrize("method", ["notes-plus", "topopt", "cma-pixels", "glonet"])
def test_a_default_run_reports_the_converged_efficiency(write_job, out, method):
    results = run(write_job(JOB), out, overrides={"search.method": method})
    [row] = results.table().to_dict("records")
    design, history = results.design(row["run"]), results.history(row["run"])
    [limit] = Metagrating(**SETTINGS, orders=420).evaluate([design])
    assert row["objective"] == pytest.approx(limit, abs=TOLERANCE / 2)
    assert row["objective"] == Metagrating(**SETTINGS).evaluate([design])[0] == history["best_so_far"][-1]
    assert row["verified"] and row["solves"] <= 150


def test_stated_orders_are_obeyed_and_shown_beside_the_converged_figure(write_job, out):
    results = run(write_job(JOB), out, overrides={"problem.orders": 12})
    [row] = results.table().to_dict("records")
    design = results.design(row["run"])
    [stated], [limit] = (Metagrating(**SETTINGS, orders=orders).evaluate([design]) for orders in (12, "auto"))
    assert (row["objective"], row["objective_converged"], row["converged"]) == (stated, limit, False)
    assert summarise(read_runs(Store.open(out)))["best's objective_converged"].tolist() == [limit]
    assert f"(converged: {limit:.5g}), narrowest feature" in caption("efficiency", row)
    assert export(out)["objective_converged"].tolist() == [limit]


def test_a_larger_budget_continues_a_run_that_ended_on_a_confirmation(write_job, out, tmp_path):
    job, changes = write_job(JOB), {"search.method": "cma-pixels", "problem.angle_deg": 60}
    run(job, out, overrides=changes | {"search.solves": 40})
    continued, fresh = (run(job, folder, overrides=changes) for folder in (out, tmp_path / "fresh"))
    [run_id] = fresh.table()["run"]
    assert np.array_equal(continued.history(run_id)["objectives"], fresh.history(run_id)["objectives"])


@pytest.mark.parametrize(("angle_deg", "cells"), [(80, 256), (30, 256), (20, 512), (10, 1024), (5, 2048)])
def test_cells_double_with_a_long_period(angle_deg, cells):
    assert Metagrating(wavelength_nm=700, angle_deg=angle_deg, material=2).shape == (cells,)
    assert Metagrating(wavelength_nm=700, angle_deg=angle_deg, material=2, cells=100).shape == (100,)


def test_a_long_period_starts_from_a_blazed_grating(write_job, out):
    changes = {"problem.angle_deg": 9, "problem.material": 2.3, "problem.thickness_nm": 900}
    for order in 1, -1:
        table = run(write_job(JOB), out, overrides=changes | {"problem.order": order}).table()
    assert (table["objective"] > 0.85).all() and len(table) == 2


def test_a_grating_that_cannot_converge_is_refused():
    settings = {"wavelength_nm": 10_000, "angle_deg": 3, "material": (12, 60)}
    with pytest.raises(InputError, match=r"orders = 'auto' would need at least .* limit here is 900"):
        Metagrating(**settings)
    assert Metagrating(**settings, orders=30).stack.orders == 30


@pytest.mark.parametrize("power", [1, 2, 3])
@pytest.mark.parametrize("first_error", [0.002, 0.02, 0.3])
def test_a_figure_is_converged_or_missing(power, first_error):
    def solve(orders):
        return np.array([0.5 + first_error * (40 / orders) ** power])

    [value], _ = converge(solve, abs, 40, 3000, is_erratic=False)
    assert abs(value - 0.5) < TOLERANCE or (np.isnan(value) and first_error / 11**power > 1e-3)


def test_errors_that_swing_are_not_taken_for_convergence():
    values = iter([0.5, 0.5025, 0.502, 0.51, 0.49, 0.5, 0.52])
    assert np.isnan(
        converge(lambda orders: np.array([next(values)]), abs, 40, 3000, is_erratic=True)[0]
    ).all()


@pytest.mark.parametrize(("method", "budgets"), [("glonet", [12, 13, 14, 24]), ("topopt", [1, 2, 5, 6])])
def test_a_budget_that_barely_pays_for_a_confirmation_gives_a_result(out, method, budgets):
    problem = Metagrating(wavelength_nm=1000, period_nm=1200, material=1.7, cells=32)
    table = run(
        {"problem": problem, "search": {"method": method}, "sweep": {"search.solves": budgets}}, out
    ).table()
    assert table["status"].tolist() == ["done"] * 4 and (table["solves"] <= table["search.solves"]).all()


def test_nothing_is_solved_for_a_converged_figure_that_is_out_of_reach():
    problem = Metagrating(wavelength_nm=10_000, angle_deg=3, material=(12, 60), orders=30)
    amplitudes, _ = problem.converged().objective.settled(lambda objective: pytest.fail("it solved"))
    assert np.isnan(problem.objective.scoring.value(amplitudes))
