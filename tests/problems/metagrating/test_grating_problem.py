import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from notes_hpc import InputError, Metagrating
from notes_hpc.errors import RunError
from notes_hpc.problems.metagrating.modal import meent_solver

# One ridge of 4 + 3 cells wraps around the period. The narrowest ridge has 5 cells and the narrowest gap 6.
WRAPPED = np.repeat([1.0, 0, 1, 0, 1, 0, 1], [4, 6, 20, 10, 5, 16, 3])


def grating(**changes):
    return Metagrating(**{"wavelength_nm": 1100, "angle_deg": 60, "material": 3.55, "cells": 64} | changes)


@pytest.fixture
def designs():
    return np.random.default_rng(0).integers(0, 2, (5, 16)).repeat(4, axis=1)


@pytest.mark.parametrize("material", [3.55, [3.55, 0.05], "silicon"])
def test_both_solvers_give_the_same_efficiencies(designs, material):
    modal, meent = (grating(material=material, orders=15, solver=solver) for solver in ("modal", "meent"))
    np.testing.assert_allclose(modal.evaluate(designs), meent.evaluate(designs), atol=1e-9, rtol=0)


def test_light_is_bent_towards_increasing_fill():
    rising = np.linspace(0, 1, 64)[None]
    blazed = grating(material=2.0, angle_deg=20, wavelength_nm=600, orders=20)
    assert blazed.evaluate(rising)[0] > 3 * blazed.evaluate(rising[:, ::-1])[0]


def test_a_score_does_not_depend_on_its_batch(designs):
    problem = grating(orders=15)
    assert problem.evaluate(designs).tolist() == [problem.evaluate([design])[0] for design in designs]
    assert problem.evaluate(designs[:0]).shape == (0,)


def test_the_gradient_matches_finite_differences(designs):
    problem, fills = grating(orders=12), 0.1 + 0.8 * designs
    direction = np.random.default_rng(1).standard_normal(fills.shape)
    efficiencies, by_design = problem.evaluate_with_gradient(fills)
    slopes = (problem.evaluate(fills + 1e-6 * direction) - problem.evaluate(fills - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose(efficiencies, problem.evaluate(fills), atol=1e-10)
    np.testing.assert_allclose((by_design * direction).sum(axis=1), slopes, atol=1e-5)


def test_projection_thresholds():
    assert grating(cells=4).project([[-3, 0, 1e-9, 2]]).tolist() == [[0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"angle_deg": 90}, "angle_deg = 90"),
        ({"wavelength_nm": 1.1}, "wavelength_nm = 1.1"),
        ({"orders": 10**6}, "orders = 1000000"),
        ({"angle": 50}, "did you mean 'angle_deg'"),
        ({"material": "silicone"}, "did you mean 'silicon'"),
        ({"material": [3.5, -0.1]}, "k = -0.1"),
        ({"material": float("nan")}, "n = nan"),
        ({"material": True}, "expected n, .* not True"),
        ({"material": [3.5, 0, 0]}, "expected n, "),
        ({"material": "silicon", "wavelength_nm": 20000}, "20000 is outside .* 250 to 14000 nm"),
        ({"material": "absent.csv"}, "absent.csv: No such file"),
    ],
)
def test_bad_settings_name_their_cause(changes, message):
    with pytest.raises(InputError, match=message):
        grating(**changes)


def test_material_has_no_default():
    with pytest.raises(InputError, match="material is required"):
        Metagrating(wavelength_nm=900, angle_deg=60)


def test_bad_designs_name_their_cause():
    with pytest.raises(InputError, match="is nan"):
        grating().evaluate(np.full((1, 64), np.nan))
    with pytest.raises(InputError, match=r"only cells of 0 or 1, not 0\.5"):
        grating(solver="meent").evaluate(np.full((1, 64), 0.5))
    with pytest.raises(InputError, match="no gradient"):
        grating(solver="meent").evaluate_with_gradient(np.ones((1, 64)))


def test_silicon_is_interpolated_in_greens_table():
    assert grating(material="silicon", wavelength_nm=900).stack.index == 3.614 + 0.0021701j
    assert grating(material="silicon-lossless", wavelength_nm=900).stack.index == 3.614
    ends = [grating(material="silicon", wavelength_nm=nm).stack.index for nm in (1440, 1445, 1450)]
    assert ends[1] == pytest.approx((ends[0] + ends[2]) / 2)


def test_a_table_is_known_by_its_index_and_is_not_needed_again(tmp_path):
    path = tmp_path / "material.csv"
    path.write_text("1000,3.5\n1200,3.0\n")
    pickled = pickle.dumps(grating(material=path))
    path.write_text("1000,3.5\n1200,2.50\n")
    assert grating(material=path).identity() == grating(material=3.0, solver="modal").identity()
    path.unlink()
    assert pickle.loads(pickled).identity() == grating(material=3.25).identity()


def test_validation_imports_no_solver():
    script = (
        "import sys; from notes_hpc import Metagrating\n"
        "problem = Metagrating(wavelength_nm=900, angle_deg=60, material='silicon')\n"
        "problem.identity(), problem.cost(), problem.dataset_recipe({}).batch_seconds()\n"
        "assert not {'meent', 'numba', 'scipy', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def assess(problem, design=WRAPPED, error=0.0):
    return problem.assess(design, problem.evaluate([design])[0] + error)


def test_a_final_design_is_verified_and_measured_around_the_period():
    problem = grating(orders=40)
    metrics, cell_nm = assess(problem), 1100 / np.sin(np.pi / 3) / 64
    assert metrics["verified"] is True and metrics["converged"] is True
    assert metrics["efficiency_meent"] == pytest.approx(problem.evaluate([WRAPPED])[0], abs=1e-9)
    assert metrics["efficiency_100_orders"] == grating(orders=100).evaluate([WRAPPED])[0]
    assert (metrics["min_ridge_nm"], metrics["min_gap_nm"]) == pytest.approx((5 * cell_nm, 6 * cell_nm))
    assert metrics["aspect_ratio"] == pytest.approx(325 / (5 * cell_nm))
    assert assess(problem, 1 - WRAPPED)["aspect_ratio"] == metrics["aspect_ratio"]


@pytest.mark.parametrize("fill", [0.0, 1.0])
def test_a_uniform_design_has_finite_metrics(fill):
    assert np.isfinite(list(assess(grating(orders=10), np.full(64, fill)).values())).all()


def test_truncation_error_shows_at_any_number_of_orders():
    assert assess(grating(orders=2))["converged"] is False
    assert 0 < assess(grating(orders=100))["truncation_error"] < 1e-3


@pytest.mark.parametrize("material", [3.55, [3.55, 0.05]])
def test_a_disagreement_with_meent_fails_the_run(material):
    with pytest.raises(RunError, match="meent gives"):
        assess(grating(orders=10, material=material), error=2e-6)


def meent_giving(efficiency, total):
    """Stands in for a solve by meent at orders -10..10, with that efficiency in the transmitted order 1."""
    reflected, transmitted = np.zeros((2, 1, 21))
    reflected[0, 10], transmitted[0, 11] = total - efficiency, efficiency
    return lambda *_: (None, SimpleNamespace(de_ri=reflected, de_ti=transmitted))


def test_a_search_by_meent_is_held_to_the_modal_solver(monkeypatch):
    monkeypatch.setattr(meent_solver, "solved", meent_giving(0.99, 1.0))
    with pytest.raises(RunError, match=r"meent gives 0\.99"):
        assess(grating(orders=10, solver="meent"))


@pytest.mark.parametrize(
    "solve",
    [meent_giving(0.99, 1.0005), meent_giving(0.99, 0.9995), lambda *_: np.linalg.inv(np.zeros((1, 1)))],
)
def test_a_broken_meent_leaves_the_run_unverified(monkeypatch, solve):
    monkeypatch.setattr(meent_solver, "solved", solve)
    assert assess(grating(orders=10))["verified"] is False


def test_meent_is_right_at_small_angles_too():
    designs = np.random.default_rng(0).integers(0, 2, (40, 8)).repeat(8, axis=1)
    modal, meent = (grating(angle_deg=3, orders=30, solver=solver) for solver in ("modal", "meent"))
    np.testing.assert_allclose(meent.evaluate(designs), modal.evaluate(designs), atol=1e-6, rtol=0)


def test_the_drawing_spans_one_period():
    axes = Figure().subplots()
    grating().draw(axes, WRAPPED)
    assert axes.get_xlim() == pytest.approx((0, 1100 / np.sin(np.pi / 3)))
    assert np.array_equal(axes.patches[-1].get_data().values, 325 * WRAPPED)


def test_a_copy_at_another_wavelength_has_that_wavelengths_index():
    settings = {"angle_deg": 60, "material": "silicon"}
    copy = Metagrating(wavelength_nm=1100, **settings).model_copy(update={"wavelength_nm": 900})
    assert copy.stack == Metagrating(wavelength_nm=900, **settings).stack
