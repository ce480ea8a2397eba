import tomllib

import numpy as np
import pytest
from harness import ROOT

from notes_hpc import Metasurface
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.decoders.settings import TrainingSettings


@pytest.fixture(scope="module")
def decoder():
    return Decoder.load(ROOT / "notes_hpc/decoders/shipped/metasurface.safetensors")


def read(name):
    job = tomllib.loads((ROOT / "jobs" / name).read_text())
    return job, Metasurface(**{key: value for key, value in job["problem"].items() if key != "kind"})


def test_it_was_made_with_the_settings_of_its_job_file(decoder):
    job, problem = read("decoders/metasurface.toml")
    recipe = problem.dataset_recipe(job["dataset"])
    assert decoder.record.recipe == recipe.identity()
    assert (
        decoder.record.settings == TrainingSettings(**recipe.training_defaults | job["training"]).identity()
    )


def test_its_designs_are_many_and_cover_the_leaderboard_but_keep_clear_of_it(decoder):
    record = decoder.record
    assert len(np.unique(record.latents, axis=0)) >= 1000
    assert np.median(record.objectives) > 0.85
    is_near = (abs(record.conditions["wavelength_nm"] - 1050) <= 15) & (
        abs(record.conditions["angle_deg"] - 50) <= 2
    )
    assert not is_near.any()
    assert not read("metasurfaces/leaderboard.toml")[1].why_not_covered(record.recipe)


def test_its_nearest_latents_draw_good_deflectors_at_a_new_condition(decoder):
    problem = Metasurface(wavelength_nm=1000, period_nm=[1220, 500], material=3.5, mirror="y", terms=110)
    distances = problem.refiner().distances(decoder.record.conditions, problem.shape)
    latents = decoder.record.latents[np.argsort(distances)[:40]]
    assert problem.evaluate(problem.project(decoder.on_grid(problem.shape).logits(latents))).max() > 0.75
