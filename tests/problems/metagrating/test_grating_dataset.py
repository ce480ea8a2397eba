import numpy as np
import pytest

from notes_hpc import InputError, Metagrating
from notes_hpc.problems.metagrating.geometry import aligned, design_of, narrowest_cells
from notes_hpc.problems.metagrating.search import ridges

PROBLEM = Metagrating(wavelength_nm=950, angle_deg=55, material=3.6, cells=100, orders=12)
BY_WIDTHS = PROBLEM.space("widths").with_gradient
WIDTHS = np.array([0.3, 0.1, 0.08, 0.22, 0.13, 0.17])
TINY = {"conditions_per_batch": 3, "designs_per_condition": 3, "random_starts": 2, "search_orders": 10}


def test_widths_give_the_efficiency_of_their_cells_and_its_gradient():
    efficiency, by_width = BY_WIDTHS(WIDTHS)
    assert efficiency == pytest.approx(PROBLEM.evaluate([design_of(WIDTHS, 100)])[0], abs=1e-10)
    step = 1e-6 * np.array([1, -2, 3, 1, -4, 1])
    above, below = (BY_WIDTHS(WIDTHS + sign * step)[0] for sign in (1, -1))
    assert by_width @ step == pytest.approx((above - below) / 2, rel=1e-4)


def test_optimised_widths_are_better_and_keep_their_bounds():
    widths, efficiency = ridges.optimise_widths(BY_WIDTHS, WIDTHS, min_width=0.07, solves=60)
    assert efficiency == pytest.approx(BY_WIDTHS(widths)[0])
    assert efficiency > BY_WIDTHS(WIDTHS)[0] + 0.1
    assert widths.sum() == pytest.approx(1) and widths.min() >= 0.07


def test_polishing_improves_within_its_budget_and_feature_size():
    tried = []

    def solve(design):
        tried.append(design)
        efficiencies, by_design = PROBLEM.evaluate_with_gradient([design])
        return efficiencies[0], by_design[0]

    design, efficiency = ridges.polish_edges(solve, design_of(WIDTHS, 100), min_cells=8, solves=20)
    assert efficiency == pytest.approx(PROBLEM.evaluate([design])[0])
    assert efficiency > PROBLEM.evaluate([tried[0]])[0] + 0.01
    assert len(tried) <= 20 and min(min(narrowest_cells(trial)) for trial in tried) >= 8


def test_every_roll_aligns_to_one_design_even_when_ridges_tie():
    design = np.repeat([1.0, 0, 1, 0, 1, 0], [5, 2, 5, 3, 1, 4])
    assert len({aligned(np.roll(design, shift)).tobytes() for shift in range(20)}) == 1
    assert aligned(design)[[-3, -2, 0, 2, 3]].tolist() == [0, 1, 1, 1, 0]
    assert aligned(np.ones(4)).tolist() == [1, 1, 1, 1]


def test_a_batch_holds_good_binary_designs_with_their_true_efficiencies():
    recipe = PROBLEM.dataset_recipe(TINY | {"wavelength_nm": [850, 950], "cells": 128, "orders": 20})
    samples = recipe.generate(1)
    assert samples.designs.shape == (9, 128) and np.isin(samples.designs, (0, 1)).all()
    assert np.median(samples.objectives) > 0.8
    assert np.array_equal(recipe.align(np.roll(samples.designs, 17, axis=1)), samples.designs)
    for design, objective, nm, deg, index in zip(
        samples.designs, samples.objectives, *samples.conditions.values(), strict=True
    ):
        problem = Metagrating(wavelength_nm=nm, angle_deg=deg, material=index, cells=128, orders=20)
        assert problem.evaluate([design])[0] == objective
        assert 850 <= nm <= 950 and min(narrowest_cells(design)) >= recipe.min_feature_cells
    assert np.array_equal(recipe.generate(1).designs, samples.designs)


def test_conditions_keep_clear_of_those_held_out():
    ranges = {"wavelength_nm": [880, 920], "angle_deg": [57.5, 62.5], "held_out": [[900, 60]]}
    cheap = {"conditions_per_batch": 20, "designs_per_condition": 1, "random_starts": 1, "search_orders": 2}
    conditions = PROBLEM.dataset_recipe(ranges | cheap | {"orders": 2}).generate(0).conditions
    assert np.all((abs(conditions["wavelength_nm"] - 900) > 15) | (abs(conditions["angle_deg"] - 60) > 2))


def test_conditions_in_the_usual_ranges_share_a_recipe():
    other = Metagrating(wavelength_nm=800, angle_deg=40, material="silicon", cells=64)
    assert other.dataset_recipe({}).identity() == PROBLEM.dataset_recipe({}).identity()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"index": [4, 3]}, r"index is a range.*\[4, 3\]"),
        ({"angle_deg": [40, 90]}, "angle_deg = 90"),
        ({"cells": 32}, "do not fit in 32 cells"),
        ({"wavelength_nm": [900, 905], "angle_deg": [60, 60], "held_out": [[900, 60]]}, "leave no room"),
    ],
)
def test_a_bad_recipe_names_its_cause(table, message):
    with pytest.raises(InputError, match=message):
        PROBLEM.dataset_recipe(table)
