import tomllib
from pathlib import Path

import numpy as np
import pytest

from notes_hpc import Metagrating
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.decoders.settings import TrainingSettings

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def decoder():
    return Decoder.load(ROOT / "notes_hpc/decoders/shipped/metagrating.safetensors")


def test_it_was_made_with_the_settings_of_its_job_file(decoder):
    job = tomllib.loads((ROOT / "jobs/decoders/metagrating.toml").read_text())
    recipe = Metagrating(wavelength_nm=900, angle_deg=60, material=3.6).dataset_recipe(job["dataset"])
    assert decoder.record.recipe == recipe.identity()
    assert (
        decoder.record.settings == TrainingSettings(**recipe.training_defaults | job["training"]).identity()
    )


def test_its_designs_are_many_good_and_clear_of_the_benchmark(decoder):
    record = decoder.record
    wavelengths_nm, angles_deg = record.conditions["wavelength_nm"], record.conditions["angle_deg"]
    assert len(np.unique(record.latents, axis=0)) >= 6000
    assert np.median(record.objectives) > 0.95
    assert wavelengths_nm.min() >= 700
    near_wavelength = (abs(wavelengths_nm[:, None] - [900, 1000, 1100]) <= 15).any(axis=1)
    near_angle = (abs(angles_deg[:, None] - [40, 50, 60, 70]) <= 2).any(axis=1)
    assert not (near_wavelength & near_angle).any()


def test_its_training_latents_draw_good_gratings_at_a_new_condition(decoder):
    problem = Metagrating(wavelength_nm=950, angle_deg=55, material=3.6, orders=15)
    designs = problem.project(decoder.on_grid(problem.shape).logits(decoder.record.latents[::10]))
    assert problem.evaluate(designs).max() > 0.9
