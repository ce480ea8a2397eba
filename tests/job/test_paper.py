import runpy
import sys

import numpy as np
import pytest
from harness import ROOT

from notes_hpc import InputError, MBBBeam, Metagrating, open_results
from notes_hpc.decoders.network import initial_weights
from notes_hpc.decoders.settings import TrainingSettings
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs, recipes_of
from notes_hpc.problems.elasticity.data.paper_recipe import PaperBeamRecipe
from notes_hpc.problems.metagrating.data.paper_recipe import PaperGratingRecipe

FOLDER = ROOT / "jobs" / "paper"
TINY_GRATINGS = {"designs_per_batch": 4, "min_efficiency": 0.5, "search_orders": 5, "orders": 6}


@pytest.fixture
def experiments(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    import experiments

    return experiments


@pytest.mark.parametrize("reduced", [False, True])
def test_every_job_plans_and_they_share_the_papers_two_datasets(experiments, reduced):
    models = {}
    for name, path in experiments.JOBS.items():
        runs = plan_runs(load_job(path, experiments.reductions(name) if reduced else {}))
        assert any(run.case.labels().get("decoder.model", "").startswith("shipped:") for run in runs), name
        assert recipes_of(runs), name
        models |= {model.key: model for model in recipes_of(runs)}
    by_recipe = {
        recipe: [model for model in models.values() if model.dataset.recipe.recipe == recipe]
        for recipe in ("paper", "random")
    }
    assert len({model.dataset.key for model in by_recipe["paper"]}) == 2
    assert len(by_recipe["paper"]) == 4  # a beam, and gratings with two seeds and with no binarisation
    assert len(by_recipe["random"]) == 2
    assert {model.training for model in by_recipe["random"]} < {
        model.training for model in by_recipe["paper"]
    }


@pytest.mark.parametrize(
    ("recipe", "dimensions", "parameters"), [(PaperGratingRecipe, 1, 16_321), (PaperBeamRecipe, 2, 1_608_705)]
)
def test_the_networks_have_the_papers_sizes(recipe, dimensions, parameters):
    settings = TrainingSettings(**recipe.training_defaults)
    weights = initial_weights(settings, dimensions, 0.5, np.random.default_rng(0))
    assert sum(values.size for values in weights.values()) == parameters


def test_gratings_are_binary_and_pass_the_cut_at_their_own_conditions():
    recipe = PaperGratingRecipe(**TINY_GRATINGS)
    samples = recipe.generate(0)
    assert np.array_equal(samples.designs, recipe.generate(0).designs)
    assert samples.designs.shape == (4, 256)
    assert np.isin(samples.designs, (0, 1)).all()
    for row, design in enumerate(samples.designs):
        condition = {name: values[row] for name, values in samples.conditions.items()}
        [efficiency] = Metagrating(**condition, material=3.70812038, orders=6).evaluate([design])
        assert 0.5 < efficiency == pytest.approx(samples.objectives[row])
    with pytest.raises(InputError, match="is a range"):
        PaperGratingRecipe(angle_deg=(70, 40))


def test_fewer_steps_for_the_beams_leave_the_gratings_at_full_size(experiments):
    given = experiments.parser(None).parse_args(["--beam-steps", "50000"])
    assert experiments.overrides("pca-beam", given) == {"training.steps": 50_000}
    assert experiments.overrides("table-1", given) == {}


def test_a_cut_that_nothing_passes_gives_an_empty_batch():
    hopeless = {"designs_per_batch": 1, "index": 1.1, "cells": 8, "search_orders": 1, "orders": 1}
    assert PaperGratingRecipe(**hopeless).generate(0).designs.shape == (0, 8)


def test_beams_are_optima_at_one_volume_with_thinner_and_thicker_variants():
    recipe, beam = (
        PaperBeamRecipe(width=36, height=12, designs_per_batch=3),
        MBBBeam(width=36, height=12, volume=0.4),
    )
    samples = recipe.generate(0)
    assert samples.designs.mean(axis=(1, 2)) == pytest.approx([0.4] * 3)
    assert samples.objectives == pytest.approx(beam.evaluate([beam.filtered(one) for one in samples.designs]))
    assert samples.objectives.max() < beam.evaluate(np.full((1, 12, 36), 0.4))[0] / 4
    eroded, dilated = recipe.variants(samples.designs)
    assert ((eroded <= samples.designs) & (samples.designs <= dilated + 1e-6)).all()
    assert eroded.mean() < 0.35 < 0.45 < dilated.mean()


def test_the_scripts_run_an_experiment_and_print_its_figures(experiments, monkeypatch, out, capsys):
    tiny = {f"dataset.{key}": value for key, value in TINY_GRATINGS.items()} | {
        "dataset.batches": 2,
        "training.latent_size": 2,
        "training.steps": 10,
        "problem.orders": 6,
        "search.solves": 40,
        "sweep.seed.count": 2,
    }
    monkeypatch.setattr(experiments, "reductions", lambda name: tiny)
    monkeypatch.setattr(sys, "argv", ["script", "binarisation", "--reduced", "--out", str(out)])
    assert runpy.run_path(FOLDER / "run.py")["main"]() == 0
    runpy.run_path(FOLDER / "figures.py")["main"]()
    printed = capsys.readouterr().out
    assert "binarisation: 6 of 6 runs" in printed
    assert f"{100 * open_results(out).table()['objective'].max():.5g}" in printed
