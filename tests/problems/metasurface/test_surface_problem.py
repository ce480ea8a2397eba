"""Metasurfaces as users meet them: settings, scores, searches and files."""

import numpy as np
import pytest
from harness import ROOT, cli, fingerprint, mpiexec
from klayout import db
from matplotlib.figure import Figure

from notes_hpc import InputError, Metasurface, evaluate, export, open_results, run
from notes_hpc.problems.metasurface import objective
from notes_hpc.problems.optics.masks import MaskOptions
from notes_hpc.search.methods import METHODS

SMALL = {"wavelength_nm": 1000, "period_nm": [1210.4, 500], "cells": [24, 10], "material": 2.2, "mirror": "y"}
LIMITS = {"min_ridge_nm": 140, "min_gap_nm": 95}


def surface(**changes):
    return Metasurface(**SMALL | changes)


def ring():
    design = np.zeros((24, 10))
    design[2:13, 1:9] = design[16:19, 3:7] = 1
    design[6:9, 4:6] = 0
    return design


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"order": [0, 1]}, r"order \[0, 1\] is evanescent in the cover"),
        (
            {"targets": [{}, {"order": [2, 0], "side": "reflected"}]},
            "targets.1.* evanescent in the substrate",
        ),
        ({"terms": 1}, "not among those kept by terms = 1"),
        ({"period_nm": [9000, 9000]}, "terms = 'auto' would need"),
        ({"min_gap_nm": 600}, "min_gap_nm = 600 is over the period"),
        ({"edge_bias_nm": [130]}, "quarter of the shorter period"),
        ({"sidewall_deg": 3}, "unknown key"),
        ({"period_nm": 1200}, "period_nm = 1200: it must be a list"),
    ],
)
def test_bad_settings_are_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        surface(**changes)


def test_a_broken_mirror_and_a_truncation_beyond_memory_are_refused_by_name():
    with pytest.raises(InputError, match="breaks mirror = 'xy'"):
        surface(mirror="xy").evaluate([ring()])
    with pytest.raises(InputError, match=r"terms = 100000 needs about .* GB"):
        surface(terms=100_000).evaluate([ring()])


def test_auto_gives_a_converged_figure_and_a_stated_truncation_shows_its_error():
    problem, crude = surface(), surface(terms=9)
    [converged], [rough] = problem.evaluate([ring()]), crude.evaluate([ring()])
    assert converged == pytest.approx(surface(terms=600).evaluate([ring()])[0], abs=1e-3)
    assert problem.assess(ring(), converged)["terms_used"] > 2 * problem.coarse().terms
    columns = crude.assess(ring(), rough)
    assert (columns["converged"], columns["objective_converged"]) == (False, converged)
    orders = problem.diffraction(ring()).set_index(["side", "order_x", "order_y"])["efficiency"]
    assert orders.sum() == pytest.approx(1)
    assert orders["transmitted", 1, 0] == pytest.approx(converged, abs=1e-3)


def test_targets_and_corners_score_what_diffraction_gives():
    targets = [{"share": 0.5}, {"order": [-1, 0], "side": "reflected", "polarisation": "TE", "share": 0.01}]
    problem = surface(
        terms=40, targets=targets, edge_bias_nm=[-8, 8], thickness_offset_nm=[15], optimise_for="mean"
    )

    def power(side, order, **departures):
        table = problem.diffraction(ring(), thickness_nm=340, **departures)
        return table.set_index(["side", "order_x"])["efficiency"][side, order]

    scores = [
        [
            2 * power("transmitted", 1, edge_bias_nm=nm),
            100 * power("reflected", -1, edge_bias_nm=nm, polarisation="TE"),
        ]
        for nm in (-8, 8)
    ]
    assert problem.corners == 4
    assert abs(scores[0][0] - scores[1][0]) > 1e-3
    assert problem.evaluate([ring()])[0] == pytest.approx(np.mean(scores))


@pytest.mark.parametrize("kept_bytes", [0, 1e9])
def test_a_robust_gradient_by_logits_and_thickness_matches_differences(kept_bytes, monkeypatch):
    monkeypatch.setattr(objective, "_KEPT_BYTES", kept_bytes)
    problem = surface(
        terms=30, thickness_nm={"min": 200, "max": 500}, edge_bias_nm=[-20, 20], optimise_for="mean"
    )
    vector, direction = np.random.default_rng(0).standard_normal((2, 241))
    solve = problem.space("logits").with_gradient
    difference = (solve(vector + 1e-6 * direction)[0] - solve(vector - 1e-6 * direction)[0]) / 2e-6
    assert solve(vector)[1] @ direction == pytest.approx(difference, rel=1e-4)
    with pytest.raises(InputError, match="give thickness_nm"):
        problem.evaluate([ring()])


def test_every_method_gives_a_design_that_can_be_made_and_exported(tmp_path):
    problem = SMALL | LIMITS | {"kind": "metasurface", "terms": 24, "thickness_nm": {"min": 400, "max": 700}}
    job = {
        "problem": problem,
        "search": {"solves": 160},
        "dataset": {"batches": 1, "starts": 2, "offspring": 1},
        "training": {"steps": 20, "latent_size": 4},
        "sweep": {"search.method": [name for name in METHODS if name != "glonet"]},
    }
    run(job, out=tmp_path, executor="serial")
    results = open_results(tmp_path)
    table = results.table().set_index("search.method")
    assert len(table) == 6 and table["meets_limits"].all()
    assert table["objective"][["notes-plus", "topopt"]].min() > 0.5
    for row in table.itertuples():
        made, design = surface(terms=24, thickness_nm=row.thickness_nm, **LIMITS), results.design(row.run)
        assert np.array_equal(made.project([design - 0.5])[0], design)
        assert made.evaluate([design])[0] == row.objective
    exported = export(tmp_path, runs=[table["run"]["topopt"]])
    assert exported["as_exported"][0] == pytest.approx(table["objective"]["topopt"], abs=0.02)


def test_ray_and_mpi_give_the_bits_of_one_process_and_the_report_shows_the_field(tmp_path, write_job):
    settings = "".join(f"{name} = {value!r}\n" for name, value in (SMALL | LIMITS).items())
    sweep = "[search]\nsolves = 60\n[sweep]\n'search.method' = ['notes-plus', 'cma-pixels']"
    job = write_job(f"[problem]\nkind = 'metasurface'\nterms = 24\n{settings}{sweep}")
    run(job, out=tmp_path / "serial", executor="serial")
    cli("run", job, "--out", tmp_path / "ray", "--executor", "ray", "--workers", 2, "--grain", "population")
    cli("run", job, "--out", tmp_path / "mpi", launcher=mpiexec(3))
    assert fingerprint(tmp_path / "serial") == fingerprint(tmp_path / "ray") == fingerprint(tmp_path / "mpi")
    cli("report", tmp_path / "serial")
    assert "above its field" in (tmp_path / "serial/report/index.html").read_text()


def test_the_field_over_an_empty_layer_is_that_of_fresnel():
    axes = Figure().subplots()
    assert surface(terms=9).draw_field(axes, np.zeros((24, 10)))
    assert axes.images[0].get_array().data == pytest.approx(2 * 1.45 / 2.45)


def test_a_search_ends_when_too_few_solves_are_left_for_a_stage(tmp_path):
    problem = SMALL | {"kind": "metasurface", "terms": 12}
    run({"problem": problem, "sweep": {"search.solves": [1, 9, 40]}}, out=tmp_path, executor="serial")
    assert open_results(tmp_path).table()["objective"].notna().sum() == 3


@pytest.mark.parametrize("tone", ["ridges", "gaps"])
def test_a_mask_keeps_its_holes_and_is_analysed_as_it_was_scored(tone, tmp_path):
    problem, path = surface(terms=40), tmp_path / "ring.gds"
    exported = problem.export_files(ring(), ["gds"], MaskOptions(tone=tone, aperture_um=3))
    path.write_bytes(exported.files["gds"])
    layout = db.Layout()
    layout.read(str(path))
    region = db.Region(layout.cell("PERIOD").begin_shapes_rec(layout.layer(1, 0))).merged()
    share = ring().mean() if tone == "ridges" else 1 - ring().mean()
    assert region.area() == pytest.approx(share * 1210 * 500, rel=3e-3)
    assert sorted(polygon.holes() for polygon in region.each()) == ([0, 1] if tone == "ridges" else [0, 2])
    assert layout.top_cell().bbox().right <= 2 * 1210
    orders = problem.analysis(path).diffraction().set_index(["side", "order_x"])["efficiency"]
    assert orders["transmitted", 1] == pytest.approx(exported.columns["as_exported"], abs=1e-9)
    assert exported.columns["as_exported"] == pytest.approx(problem.evaluate([ring()])[0], abs=0.005)


def test_shifted_copies_of_a_design_are_aligned_alike():
    recipe = surface().dataset_recipe({})
    first, second = recipe.align(np.array([ring(), np.roll(ring(), (7, 5), (0, 1))], np.float32))
    assert np.array_equal(first, second) and first.sum() == ring().sum()


def test_the_kept_design_scores_what_fmmax_gives_and_keeps_its_limits():
    folder = ROOT / "jobs/metasurfaces"
    limits = {"problem.min_ridge_nm": 174, "problem.min_gap_nm": 174}
    table = evaluate(
        folder / "leaderboard.toml", folder / "records/174nm.npz", overrides=limits, metrics=True
    )
    [row] = table.itertuples()
    assert row.objective == pytest.approx(0.9680, abs=0.003)  # by fmmax 1.7.1 at 400 terms
    assert row.meets_limits and row.converged


def test_a_search_under_auto_reports_the_converged_figure_of_its_design(tmp_path):
    problem = (
        SMALL | LIMITS | {"kind": "metasurface", "material": 1.8, "thickness_nm": 700, "cells": [36, 15]}
    )
    run({"problem": problem, "search": {"solves": 120}}, out=tmp_path, executor="serial")
    results = open_results(tmp_path)
    [row] = results.table().itertuples()
    made = Metasurface(**{name: value for name, value in problem.items() if name != "kind"}, terms=500)
    assert row.converged and row.objective > 0.3
    assert row.objective == pytest.approx(made.evaluate([results.design(row.run)])[0], abs=3e-3)
