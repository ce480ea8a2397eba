import pickle

import numpy as np
import pytest

from notes_hpc import Metagrating
from notes_hpc.errors import RunError
from notes_hpc.problems.metagrating import modal

# Cells of 20 nm. A bias of 10 nm or more closes the narrowest ridge or gap.
LENGTHS = np.array([20, 1, 14, 11, 1, 17])
DESIGN = np.repeat([1.0, 0] * 3, LENGTHS)
CORNERS = {
    "edge_bias_nm": [-5, 0, 13],
    "thickness_offset_nm": [-10, 10],
    "wavelength_offset_nm": [-50, 20],
    "polarisations": ["TM", "TE"],
}


def grating(**changes):
    usual = {"wavelength_nm": 1000, "period_nm": 1280, "material": "silicon", "cells": 64, "orders": 8}
    return Metagrating(**usual | changes)


def biased_in_nm_cells(bias_nm):
    fine = DESIGN.repeat(20)
    shifted = [np.roll(fine, shift) for shift in range(-abs(bias_nm), abs(bias_nm) + 1)]
    return (np.max if bias_nm > 0 else np.min)(shifted, axis=0)


@pytest.mark.parametrize("bias_nm", [-47, -13, -10, -1, 3, 10, 20, 31, 200])
def test_a_bias_moves_every_edge_by_less_than_a_cell_and_closes_what_it_must(bias_nm):
    expected = grating(cells=1280, solver="meent").evaluate([biased_in_nm_cells(bias_nm)])[0]
    problem = grating(edge_bias_nm=[bias_nm])
    found = [
        problem.evaluate([DESIGN])[0],
        problem.evaluate_ridges(problem.ridges_nm(DESIGN)),
        problem.space("widths").with_gradient(LENGTHS / 64)[0],
        grating(edge_bias_nm=[bias_nm], solver="meent").evaluate([np.roll(DESIGN, -3)])[0],
    ]
    np.testing.assert_allclose(found, expected, atol=1e-9, rtol=0)


@pytest.fixture(scope="module")
def by_hand():
    return [
        grating(cells=1280, thickness_nm=thickness_nm, wavelength_nm=nm, polarisation=light).evaluate(
            [biased_in_nm_cells(bias_nm)]
        )[0]
        for bias_nm in (-5, 0, 13)
        for thickness_nm in (315, 335)
        for nm in (950, 1020)
        for light in ("TM", "TE")
    ]


@pytest.mark.parametrize("optimise_for", [None, "mean", "nominal"])
def test_the_objective_and_the_columns_are_those_of_separate_problems(by_hand, optimise_for):
    problem = grating(**CORNERS, optimise_for=optimise_for)
    expected = {"worst": min(by_hand), "mean": np.mean(by_hand), "nominal": grating().evaluate([DESIGN])[0]}
    score = problem.evaluate([DESIGN])[0]
    assert score == pytest.approx(expected[optimise_for or "worst"])
    assert problem.corners == (1 if optimise_for == "nominal" else 24)
    metrics = problem.assess(DESIGN, score)
    assert {name: metrics[f"efficiency_{name}"] for name in expected} == pytest.approx(expected)
    assert metrics["verified"] and metrics["efficiency_meent"] == pytest.approx(score)
    with pytest.raises(RunError, match="meent gives"):
        problem.assess(DESIGN, score + 2e-6)


def test_the_period_stays_that_of_the_nominal_wavelength():
    problem = grating(period_nm=None, angle_deg=30, wavelength_offset_nm=[-100])
    assert problem.evaluate([DESIGN]) == pytest.approx(
        grating(wavelength_nm=900, period_nm=2000).evaluate([DESIGN])
    )


@pytest.mark.parametrize("optimise_for", ["worst", "mean"])
@pytest.mark.parametrize("space", ["widths", "fills", "logits"])
def test_gradients_match_finite_differences(optimise_for, space):
    problem, random = grating(**CORNERS, optimise_for=optimise_for), np.random.default_rng(0)
    if space == "logits":
        vector = 4 * DESIGN - 2 + random.normal(size=64)

        def solve(logits):
            return [values[0] for values in problem.evaluate_logits_with_gradient([logits])]
    else:
        vector = LENGTHS / 64 if space == "widths" else 0.7 * DESIGN + random.uniform(0.05, 0.25, 64)
        solve = problem.space(space).with_gradient
    step = random.normal(size=len(vector))
    step = 1e-6 * (step - step.mean())
    slope = (solve(vector + step)[0] - solve(vector - step)[0]) / 2
    assert solve(vector)[1] @ step == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("bias_nm", [-13, 5])
def test_a_binary_cells_gradient_is_its_slope_in_the_way_that_it_can_move(bias_nm):
    problem, steps = grating(edge_bias_nm=[bias_nm]), 1e-7 * (1 - 2 * DESIGN)
    (score,), (gradient,) = problem.evaluate_with_gradient([DESIGN])
    np.testing.assert_allclose(
        gradient, (problem.evaluate(DESIGN + np.diag(steps)) - score) / steps, atol=1e-4
    )


@pytest.mark.parametrize("optimise_for", ["worst", "mean"])
def test_one_failed_corner_fails_the_design(optimise_for, monkeypatch):
    def failing_for_te(stack, series, *rest, respond=modal.respond):
        return respond(stack, series * (1 if stack.polarisation == "TM" else np.nan), *rest)

    monkeypatch.setattr(modal, "respond", failing_for_te)
    assert np.isnan(grating(polarisations=["TM", "TE"], optimise_for=optimise_for).evaluate([DESIGN])[0])


def test_the_identity_holds_each_wavelengths_index_and_rebuilds_the_problem(tmp_path):
    path = tmp_path / "material.csv"
    path.write_text("900,3.7\n1000,3.5\n1100,3.4\n")
    problem = pickle.loads(pickle.dumps(grating(material=path, wavelength_offset_nm=[-100, 100])))
    path.write_text("900,3.65\n1000,3.5\n1100,3.4\n")
    assert grating(material=path, wavelength_offset_nm=[-100, 100]).identity() != problem.identity()
    path.unlink()
    assert problem.identity()["offset_materials"] == [3.7, 3.4]
    assert Metagrating(**problem.identity()).objective == problem.objective
    assert problem.describe_objective().endswith("order +1, over wavelength_offset_nm = [-100.0, 100.0]")
