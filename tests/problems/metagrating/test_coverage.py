import numpy as np
import pytest
from harness import ROOT

from notes_hpc import Metagrating
from notes_hpc.decoders.deeponet import Decoder

SHIPPED = Decoder.load(ROOT / "notes_hpc/decoders/shipped/metagrating.safetensors").record.recipe


def grating(**changes):
    return Metagrating(**{"wavelength_nm": 1000, "angle_deg": 60, "material": "silicon"} | changes)


@pytest.mark.parametrize(
    "change",
    [
        {"wavelength_nm": 750, "angle_deg": 35},
        {"wavelength_nm": 1200, "angle_deg": 78, "material": "silicon-lossless"},
        {"angle_deg": None, "period_nm": 1300, "substrate": 1.52},
        {"cells": 1024, "min_ridge_nm": 60, "min_gap_nm": 60},
        {"edge_bias_nm": [-5, 5], "thickness_offset_nm": [-10, 10], "wavelength_offset_nm": [-20, 20]},
        {"polarisations": ["TM", "TE"], "optimise_for": "nominal"},
        {"wavelength_nm": 1550, "thickness_nm": 500, "material": 3.48},
    ],
    ids=str,
)
def test_the_shipped_decoder_serves_its_ranges_at_any_scale(change):
    assert grating(**change).why_not_covered(SHIPPED) == ""
    assert grating(**change).dataset_recipe({}) == grating().dataset_recipe({})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"polarisation": "TE"}, "polarisation is TE, not TM"),
        ({"polarisations": ["TM", "TE"]}, "polarisation is both, not TM"),
        ({"order": -1}, "order is -1, not 1"),
        ({"material": 2.4}, "the material's n is 2.4, outside 3.45 to 3.9"),
        ({"material": [3.6, 0.3]}, "the material's k is 0.3, outside 0 to 0.05"),
        ({"angle_deg": 20}, "angle_deg is 20, outside 35 to 78"),
        ({"substrate": 1}, "substrate is 1, outside 1.318 to 1.595"),
        ({"thickness_nm": 650}, "wavelength_nm is 1000, outside 1500 to 2400 at this thickness and cover"),
    ],
    ids=str,
)
def test_other_conditions_are_named(change, cause):
    assert grating(**change).why_not_covered(SHIPPED) == cause


def test_a_problems_own_data_cover_it_in_two_cpu_minutes():
    random = np.random.default_rng(0)
    for _ in range(150):
        problem = grating(
            wavelength_nm=10 ** random.uniform(2.5, 4),
            angle_deg=random.choice([1, 89.999, *random.uniform(1, 90, 8)]),
            material=[10 ** random.uniform(-0.7, 0.8), random.choice([0, 10 ** random.uniform(-2, 0.8)])],
            thickness_nm=10 ** random.uniform(1.5, 3.5),
            substrate=random.uniform(1, 3.5),
            cover=random.choice([1, random.uniform(1, 2)]),
            order=int(random.choice([1, -1, 2, -5])),
            polarisation=str(random.choice(["TM", "TE"])),
            orders=40,  # "auto" would refuse the longest periods
        )
        for table in {}, {"held_out": []}:
            recipe = problem.dataset_recipe(table)
            assert problem.why_not_covered(recipe.identity()) == ""
            assert recipe.batches * recipe.batch_seconds() < 120


def test_a_sweep_shares_a_few_datasets():
    points = [
        grating(material=n, wavelength_nm=nm, thickness_nm=thickness_nm, angle_deg=deg, polarisation="TE")
        for n, nm in [(2.45, 480), (2.41, 530), (2.39, 630)]
        for thickness_nm in range(500, 700, 25)
        for deg in (40, 55, 70)
    ]
    assert len({problem.dataset_recipe({}) for problem in points}) <= 3


def test_a_tables_own_ranges_are_for_the_problems_thickness_and_cover():
    problem = grating(wavelength_nm=1550, thickness_nm=700, material=3.48, cover=1.33, polarisation="TE")
    small = {"conditions_per_batch": 1, "random_starts": 1, "search_orders": 6, "orders": 8}
    samples = problem.dataset_recipe({"wavelength_nm": [1500, 1600]} | small).generate(0)
    nm, deg, index, *stack = (values[0] for values in samples.conditions.values())
    assert stack == [700, 1.33]
    there = problem.model_copy(update={"wavelength_nm": nm, "angle_deg": deg, "material": index, "orders": 8})
    assert 1500 <= nm <= 1600 and index == pytest.approx(3.48, rel=0.13)
    assert there.evaluate(samples.designs).tolist() == samples.objectives.tolist()
