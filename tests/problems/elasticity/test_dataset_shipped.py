import tomllib
from pathlib import Path

import numpy as np
import pytest

from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.decoders.settings import TrainingSettings
from notes_hpc.problems.elasticity.data.recipes import BeamRecipe
from notes_hpc.problems.elasticity.problem import MBBBeam

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def decoder():
    return Decoder.load(ROOT / "notes_hpc/decoders/shipped/mbb.safetensors")


def test_the_model_has_the_settings_of_its_job_file(decoder):
    job = tomllib.loads((ROOT / "jobs/decoders/mbb.toml").read_text())
    training = TrainingSettings(**{**BeamRecipe.training_defaults, **job["training"]})
    assert decoder.record.recipe == BeamRecipe(**job["dataset"]).identity()
    assert decoder.record.settings == training.identity()
    assert decoder.latent_size == 60
    assert len(np.unique(decoder.record.latents, axis=0)) >= 857


def test_no_design_or_variant_is_near_a_held_out_volume(decoder):
    volumes, change = decoder.record.conditions["volume"], decoder.record.recipe["variant_volume"]
    assert volumes.min() < 0.3 and volumes.max() > 0.5
    assert np.abs(volumes[:, None] - [0.3, 0.5]).min() - change > 0.03


def test_it_redraws_its_training_designs(decoder):
    record, beam = decoder.record, MBBBeam(width=192, height=64, volume=0.4)
    alike = (record.conditions["volume"] == 0.4) & (record.conditions["filter_radius"] == 2)
    rows = np.flatnonzero(alike & ~record.is_validation)[::8]
    compliances = beam.evaluate(beam.project(decoder.on_grid(beam.shape).logits(record.latents[rows])))
    assert np.median(compliances / record.objectives[rows]) == pytest.approx(1, abs=0.02)
