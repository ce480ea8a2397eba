import numpy as np
import pytest

from notes_hpc import InputError, MBBBeam
from notes_hpc.problems.elasticity.data.recipes import BeamRecipe
from notes_hpc.problems.elasticity.problem import ElasticStructure

SHIPPED = BeamRecipe().identity()
QUICK = {"width": 24, "height": 24, "starts": 2, "restarts": 3, "solves": 20}


def bracket(side=20, **changes):
    settings = {
        "size": [1, 1],
        "volume": 0.4,
        "supports": [{"y": 1}],
        "load_cases": [{"loads": [{"x": 1, "y": 0.25, "force": [0, -1]}]}],
        "regions": [{"fill": "void", "x": [0.5, 1], "y": [0.5, 1]}],
    }
    return ElasticStructure(width=side, height=side, **settings | changes)


@pytest.mark.parametrize(("width", "height", "volume"), [(96, 32, 0.5), (384, 128, 0.3), (100, 30, 0.2)])
def test_beams_near_the_shipped_data_keep_it(width, height, volume):
    beam = MBBBeam(width=width, height=height, volume=volume)
    assert beam.why_not_covered(SHIPPED) == ""
    assert beam.dataset_recipe({}) == BeamRecipe()


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (MBBBeam(width=120, height=20, volume=0.4), "aspect ratio of 3, not 6"),
        (MBBBeam(width=20, height=50, volume=0.4), "aspect ratio of 3, not 0.4"),
        (MBBBeam(width=96, height=32, volume=0.01), "not 0.01"),
        (MBBBeam(width=96, height=32, volume=0.95), "not 0.95"),
        (bracket(), "other supports"),
    ],
)
def test_other_structures_get_a_recipe_that_covers_them(problem, cause):
    assert cause in problem.why_not_covered(SHIPPED)
    recipe = problem.dataset_recipe({})
    assert problem.why_not_covered(recipe.identity()) == ""
    assert problem.volume in recipe.volumes
    assert problem.dataset_recipe(recipe.identity()) == recipe
    assert recipe.batches * recipe.batch_seconds() < 300


def test_another_load_case_is_not_covered():
    recipe = bracket().dataset_recipe({}).identity()
    pulled = bracket(load_cases=[{"loads": [{"x": 1, "y": 0.25, "force": [1, 0]}]}])
    assert "other supports, loads" in pulled.why_not_covered(recipe)
    assert "other supports, loads" in MBBBeam(width=20, height=20, volume=0.4).why_not_covered(recipe)


@pytest.mark.parametrize("changes", [{}, {"filter_unit": "height", "filter_radius": 0.03}])
def test_resolutions_share_a_dataset(changes):
    assert len({bracket(side, **changes).dataset_recipe({}) for side in (20, 77, 512)}) == 1
    assert len({MBBBeam(width=6 * n + 1, height=n, volume=0.4).dataset_recipe({}) for n in (32, 99)}) == 1


def test_the_dataset_grid_is_refined_until_it_resolves_every_region():
    slotted = bracket(400, regions=[{"fill": "void", "x": [0.4965, 0.5035], "y": [0, 0.5]}])
    assert slotted.dataset_recipe({}).width == 166
    with pytest.raises(InputError, match="covers no element's centre at 24 x 24"):
        slotted.dataset_recipe(QUICK)


@pytest.mark.parametrize("pad", [[0, 0.25], [0, 0.03]], ids=["thick", "too thin for the draft grid"])
def test_designs_keep_the_regions_and_are_optimised(pad):
    regions = [*bracket().regions, {"fill": "solid", "x": [0.75, 1], "y": pad}]
    recipe = bracket(24, regions=regions).dataset_recipe(QUICK)
    samples = recipe.generate(0)
    rows = zip(samples.designs, samples.objectives, samples.conditions["volume"], strict=True)
    for design, compliance, volume in rows:
        problem = bracket(24, regions=regions, volume=volume)
        designed = problem.structure.designed
        np.testing.assert_array_equal(design[~designed], problem.structure.passive_solid[~designed])
        assert design[designed].mean() == pytest.approx(volume, abs=1e-6)
        scored, uniform = problem.evaluate(
            [problem.filtered(design.astype(float)), np.full((24, 24), volume)]
        )
        assert scored == pytest.approx(compliance, rel=1e-5)
        assert compliance < 0.6 * uniform
    assert all(np.isfinite(variant).all() for variant in recipe.variants(samples.designs))
