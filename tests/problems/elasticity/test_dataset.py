import numpy as np
import pytest

from notes_hpc.errors import InputError, RunError
from notes_hpc.problems.dataset import Samples
from notes_hpc.problems.elasticity.data.recipes import BeamRecipe
from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.elasticity.problem import MBBBeam

SMALL = {"width": 48, "height": 16, "volumes": [0.4, 0.6], "starts": 2, "restarts": 8, "solves": 20}


@pytest.fixture(scope="module")
def samples():
    return BeamRecipe(**SMALL).generate(0)


def test_designs_are_optimised_and_scored_at_their_own_volume(samples):
    assert set(samples.conditions["volume"]) == {0.4, 0.6}
    rows = zip(samples.designs, samples.objectives, samples.conditions["volume"], strict=True)
    for design, compliance, volume in rows:
        beam = MBBBeam(width=48, height=16, volume=volume)
        scored, uniform = beam.evaluate([beam.filtered(design.astype(float)), np.full(beam.shape, volume)])
        assert design.mean() == pytest.approx(volume, abs=1e-6)
        assert scored == pytest.approx(compliance, rel=1e-5)
        assert compliance < 0.5 * uniform
        assert compliance <= 1.03 * samples.objectives[samples.conditions["volume"] == volume].min()
    assert len(Samples.join([samples]).designs) == len(samples.designs) > 4


def test_restarts_improve_on_the_first_starts(samples):
    unbred = BeamRecipe(**SMALL | {"restarts": 0, "keep": 1}).generate(0)
    for volume, first in zip(unbred.conditions["volume"], unbred.objectives, strict=True):
        assert samples.objectives[samples.conditions["volume"] == volume].min() < first


def test_a_batch_depends_on_the_seed_and_its_number_alone():
    def designs(batch, **changes):
        return BeamRecipe(**SMALL | {"restarts": 2, "solves": 5} | changes).generate(batch).designs.tobytes()

    assert designs(1) == designs(1, batches=99)
    assert len({designs(0), designs(1), designs(1, seed=1)}) == 3


def test_batches_take_the_filter_radii_in_turn():
    recipe = BeamRecipe(**SMALL | {"restarts": 0, "solves": 5, "filter_radii": [1.5, 3]})
    for batch, radius in enumerate([1.5, 3, 1.5]):
        samples = recipe.generate(batch)
        beam = MBBBeam(width=48, height=16, volume=0.4, filter_radius=radius)
        assert set(samples.conditions["filter_radius_heights"]) == {radius / samples.designs.shape[1]}
        scored = beam.evaluate([beam.filtered(samples.designs[0].astype(float))])[0]
        assert scored == pytest.approx(samples.objectives[0], rel=1e-5)


def test_the_recipe_ignores_the_grid_and_volume_of_the_job():
    beams = MBBBeam(width=96, height=32, volume=0.5), MBBBeam(width=1536, height=512, volume=0.3)
    assert beams[0].dataset_recipe(SMALL) == beams[1].dataset_recipe(SMALL) == BeamRecipe(**SMALL)


def test_near_copies_share_a_family(samples):
    flat = samples.designs.reshape(len(samples.designs), -1)
    near = np.abs(flat[:, None] - flat).mean(axis=2) < 0.05
    assert near.sum() > len(flat)
    assert (samples.families[:, None] == samples.families)[near].all()
    assert len(set(samples.families)) > 1


def test_variants_are_an_erosion_and_a_dilation(samples):
    eroded, dilated = BeamRecipe(**SMALL, variant_volume=0.04).variants(samples.designs)
    volumes = samples.conditions["volume"]
    assert eroded.mean(axis=(1, 2)) == pytest.approx(volumes - 0.04, abs=1e-5)
    assert dilated.mean(axis=(1, 2)) == pytest.approx(volumes + 0.04, abs=1e-5)
    assert (eroded <= dilated).all()
    assert np.maximum(eroded - samples.designs, samples.designs - dilated).clip(0).mean() < 0.02
    assert BeamRecipe(**SMALL, variant_volume=0).variants(samples.designs) == []


@pytest.mark.parametrize(("width", "height"), [(2, 2), (3, 7), (25, 9)])
def test_awkward_grids_give_designs(width, height):
    samples = BeamRecipe(**SMALL | {"width": width, "height": height, "solves": 3}).generate(0)
    assert samples.designs.shape[1:] == (height, width)
    assert np.isfinite(samples.objectives).all()


def test_a_volume_with_no_good_solve_is_an_error(monkeypatch):
    monkeypatch.setattr(Elasticity, "compliance_with_gradient", lambda self, x: (np.nan, x))
    with pytest.raises(RunError, match=r"every solve failed at 48 x 16 and volume 0\.4"):
        BeamRecipe(**SMALL).generate(0)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"volumes": []}, "volumes"),
        ({"volumes": [0.4, 1.2]}, r"volumes\.1 = 1\.2"),
        ({"volumes": [0.4, 0.3]}, "increasing order"),
        ({"volumes": [0.4], "variant_volume": 0.5}, r"variant_volume = 0\.5"),
        ({"filter_radii": [2, 0]}, r"filter_radii\.1 = 0"),
        ({"height": 1}, "height = 1"),
        ({"volume": 0.4}, "did you mean 'volumes'"),
    ],
)
def test_bad_settings_are_named(table, message):
    with pytest.raises(InputError, match=message):
        BeamRecipe(**table)
