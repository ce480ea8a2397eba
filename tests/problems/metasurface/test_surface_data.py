"""Training designs for metasurfaces, and the conditions that a decoder covers."""

import numpy as np
import pytest
from scipy.io import savemat

from notes_hpc import InputError, Metasurface, evaluate, open_results, run
from notes_hpc.problems.metasurface.data import coverage

SMALL = {"wavelength_nm": 1000, "period_nm": [1300, 500], "cells": [24, 10], "material": 3.4, "mirror": "y"}
RANGES = {"wavelength_nm": [950, 1050], "angle_deg": [45, 60], "index": [3.3, 3.6], "limit_nm": [60, 140]}


def surface(**changes):
    return Metasurface(**SMALL | {"terms": 16} | changes)


def test_a_batch_spans_its_ranges_keeps_clear_of_what_is_held_out_and_keeps_each_limit():
    held_out = {"held_out": [[1000, 50]], "clearance_nm": 35, "clearance_deg": 6}
    samples = surface().dataset_recipe(RANGES | held_out | {"starts": 2, "offspring": 4}).generate(0)
    at = samples.conditions
    assert len(samples.designs) == 4 and set(samples.families) <= {0, 1}
    assert ((abs(at["wavelength_nm"] - 1000) > 35) | (at["angle_deg"] > 56)).all()
    for name, (low, high) in RANGES.items():
        assert low <= at[name].min() < at[name].max() <= high
    for row, design in enumerate(samples.designs):
        made = surface(
            wavelength_nm=at["wavelength_nm"][row],
            period_nm=[at["period_x_nm"][row], at["period_y_nm"][row]],
            material=at["index"][row],
            **dict.fromkeys(("min_ridge_nm", "min_gap_nm"), at["limit_nm"][row]),
        )
        assert made.evaluate([design])[0] == pytest.approx(samples.objectives[row])
        assert np.array_equal(made.project([design - 0.5])[0], design)
        assert coverage.distances(made, at)[row] == pytest.approx(0, abs=1e-9)
    assert np.count_nonzero(coverage.distances(made, at) > 0.01) == 3


def test_the_points_of_a_sweep_within_the_ranges_share_a_dataset():
    other = surface(wavelength_nm=970, period_nm=[1200, 485], material=3.5, min_gap_nm=70)
    assert other.dataset_recipe(RANGES).identity() == surface().dataset_recipe(RANGES).identity()
    assert (
        surface(thickness_nm=300).dataset_recipe(RANGES).identity() != other.dataset_recipe(RANGES).identity()
    )


@pytest.mark.parametrize(
    ("changes", "table", "message"),
    [
        ({}, {"index": [3.6, 3.3]}, r"index must be \[low, high\]"),
        ({}, {"limit_nm": [0, 900]}, "is over the period"),
        ({}, {"held_out": [[1000, 50]]}, "leave no room"),
        ({"incidence_deg": -5}, RANGES, "for a plain deflector"),
    ],
)
def test_impossible_ranges_are_refused(changes, table, message):
    with pytest.raises(InputError, match=message):
        surface(**changes).dataset_recipe(table).generate(0)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, ""),
        ({"wavelength_nm": 2000, "period_nm": [2600, 1000], "thickness_nm": 650, "min_gap_nm": 250}, ""),
        ({"thickness_nm": 400}, "wavelength_nm is 1000, outside 1169 to 1292 at this thickness"),
        ({"period_nm": [1050, 500]}, "angle_deg is 72.25, outside 45 to 60"),
        ({"period_nm": [1300, 600]}, "the period along y is 600"),
        ({"min_ridge_nm": 150}, "the larger limit is 150"),
        ({"mirror": None}, "mirror is none, not y"),
        ({"polarisations": ["TM", "TE"]}, "its data are of one layer"),
    ],
)
def test_coverage_depends_on_ratios_and_names_what_is_outside(changes, cause):
    reason = surface(**changes).why_not_covered(surface().dataset_recipe(RANGES).identity())
    assert reason.startswith(cause) and bool(reason) == bool(cause)


def test_patterns_in_a_file_are_scored_and_trained_on(tmp_path):
    problem = surface(min_ridge_nm=100, min_gap_nm=100)
    patterns = problem.project(np.random.default_rng(0).standard_normal((4, 24, 10)))
    for number, pattern in enumerate(patterns):
        labels = {"efficiency": 0.5, "wavelength": 1000.0, "period": [1300.0, 500.0], "polarization": "TM"}
        savemat(tmp_path / f"{number}.mat", {"pattern": pattern} | labels)
    job = {"problem": SMALL | {"kind": "metasurface", "terms": 16}}
    table = evaluate(job, tmp_path)
    assert table["objective"].tolist() == problem.evaluate(patterns).tolist()
    assert set(table["cells"]) == {"24 x 10"}
    job |= {"dataset": {"files": [str(tmp_path)]}, "training": {"steps": 5, "latent_size": 3}}
    run(job | {"search": {"method": "notes", "solves": 20}}, out=tmp_path / "out", executor="serial")
    assert open_results(tmp_path / "out").table()["objective"][0] > 0
