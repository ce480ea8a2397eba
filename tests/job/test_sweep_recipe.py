import numpy as np
import pytest

from notes_hpc import InputError, Metagrating, run
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs, recipes_of
from notes_hpc.job.sweep_recipe import SweepRecipe, recipe_for_sweep
from notes_hpc.runtime.forecast import forecast_runs
from notes_hpc.runtime.work import Work

GRATING = {"kind": "metagrating", "wavelength_nm": 1550, "material": 3.48, "angle_deg": 50}
SURFACE = {
    "kind": "metasurface",
    "wavelength_nm": 900,
    "period_nm": [1000, 300],
    "material": 2,
    "mirror": "y",
}
BEAM = {"kind": "mbb", "width": 60, "height": 20, "volume": 0.4}
PLATE = BEAM | {
    "kind": "elasticity",
    "size": [3, 1],
    "supports": [{"x": 0}],
    "load_cases": [{"loads": [{"x": 3, "y": 0, "force": [0, -1]}]}],
}
SOLID = PLATE | {
    "size": [3, 1, 1],
    "depth": 20,
    "load_cases": [{"loads": [{"x": 3, "y": 0, "force": [0, -1, 0]}]}],
}
LOADS = {"load_cases.0.loads.0.y": [0, 1, 0.5], "volume": [0.2, 0.5, 0.3]}
GRIDS = [{"width": 3 * side, "height": side} for side in (16, 64, 32)]
# The last value of each axis lies within the others.
SWEEPS = {
    "gratings": (
        GRATING,
        {"angle_deg": [15, 80, 40], "thickness_nm": [300, 900, 500], "cells": [128, 512, 64]},
    ),
    "materials": (GRATING, {"material": ["silicon", 2.4, 2.4], "wavelength_nm": [900, 1550, 1310]}),
    "splitters": (
        GRATING | {"targets": [{"order": 1}, {"order": -1}], "thickness_nm": {"min": 300, "max": 600}},
        {"angle_deg": [40, 70, 50]},
    ),
    "metasurfaces": (SURFACE, {"period_nm.0": [950, 1100, 1000], "thickness_nm": [400, 600, 500]}),
    "beams": (BEAM, {"volume": [0.1, 0.7, 0.3], "": GRIDS}),
    "plates": (PLATE, LOADS | {"": GRIDS}),
    "solids": (SOLID, LOADS),
}


def job_of(problem, axes, count=None, **tables):
    sweep = {f"problem.{key}".rstrip("."): values[:count] for key, values in axes.items()}
    return {"problem": problem, "dataset": {}, "sweep": sweep} | tables


def models_of(job):
    return recipes_of(plan_runs(load_job(job)))


@pytest.mark.parametrize("name", SWEEPS)
def test_one_decoder_serves_a_sweep_and_keeps_its_runs_as_it_grows_within_its_ranges(name):
    ends, grown = (plan_runs(load_job(job_of(*SWEEPS[name], count))) for count in (2, 3))
    [model] = recipes_of(grown)
    assert model.dataset.recipe.recipe == "sweep"
    assert {one.id for one in ends} < {one.id for one in grown}


def test_stated_ranges_leave_room_for_a_sweep_to_grow():
    def key(angles_deg, dataset):
        [model] = models_of(job_of(GRATING, {"angle_deg": angles_deg}, dataset=dataset))
        return model.key

    assert key([20, 30], {}) != key([20, 30, 40], {})
    wide = {"recipe": "sweep", "ranges": {"angle_deg": [20, 40]}}
    assert key([25], wide) == key([20, 30], wide) == key([20, 30, 40], wide) == key([20, 40], {})


@pytest.mark.parametrize("name", ["gratings", "splitters", "metasurfaces", "plates", "solids"])
def test_designs_are_optimised_at_conditions_within_the_ranges(name):
    problem, axes = SWEEPS[name]
    table = {"recipe": "sweep", "conditions": 2, "conditions_per_batch": 2, "solves": 40}
    [model] = models_of(job_of(problem, axes, dataset=table))
    recipe = model.dataset.recipe
    samples, ranges = recipe.generate(0), recipe.identity()["ranges"]
    assert samples.designs.shape[1:] == recipe.batch_shape(())[1:] and samples.designs[0].size < 6000
    varied = ranges.keys() & samples.conditions.keys()
    assert varied
    for key in varied:
        low, high = ranges[key]
        assert len(set(samples.conditions[key])) == 2
        assert ((low <= samples.conditions[key]) & (samples.conditions[key] <= high)).all()
    first = recipe._problems[0]
    if first.maximise:
        assert samples.objectives.max() > 0.2
    else:
        assert samples.objectives[0] == pytest.approx(first.score(samples.designs[0]), rel=1e-3)
        assert samples.objectives[0] < first.score(np.full(first.shape, first.volume)) / 2


def test_designs_under_a_stress_limit_are_carried_from_one_condition_to_the_next():
    table = {"recipe": "sweep", "conditions": 2, "conditions_per_batch": 2, "solves": 60}
    [model] = models_of(job_of(PLATE | {"max_stress": 500}, {"volume": [0.5, 0.6]}, dataset=table))
    samples = model.dataset.recipe.generate(0)
    assert len(set(samples.conditions["volume"])) == 2
    assert np.isin(samples.designs, (0, 1)).all() and np.isfinite(samples.objectives).any()


def test_a_sweep_runs_on_its_decoder_which_records_the_ranges(out):
    dataset = {"recipe": "sweep", "batches": 1, "conditions": 3, "conditions_per_batch": 3, "solves": 60}
    tables = {"dataset": dataset, "training": {"steps": 20}, "search": {"solves": 40}}
    for count in 2, 3:
        job = job_of(GRATING | {"orders": 12}, {"angle_deg": [45, 60, 50]}, count, **tables)
        assert run(job, out, executor="serial").table()["status"].tolist() == ["done"] * count
    [path] = out.glob("models/*.safetensors")
    record = Decoder.load(path).record
    assert record.recipe["ranges"] == {"angle_deg": [45, 60]}
    assert np.array_equal(record.objectives, models_of(job)[0].dataset.recipe.generate(0).objectives)


def test_one_condition_or_any_key_keeps_the_usual_recipe():
    for job in (
        job_of(GRATING, {"cells": [128, 256]}),
        job_of(GRATING, {"angle_deg": [50, 60]}, dataset={"seed": 0}),
    ):
        [model] = models_of(job)
        assert model.dataset.recipe == Metagrating(
            wavelength_nm=1550, material=3.48, angle_deg=50
        ).dataset_recipe({})


class WithItsOwnData(Metagrating):
    def dataset_recipe(self, table):
        return super().dataset_recipe({"batches": 3})


def test_a_subclass_keeps_its_own_recipe():
    problem = WithItsOwnData(wavelength_nm=1550, material=3.48, angle_deg=50)
    [model] = models_of(job_of(problem, {"angle_deg": [50, 60]}))
    assert not isinstance(model.dataset.recipe, SweepRecipe) and model.dataset.recipe.batches == 3


def test_conditions_that_cannot_be_are_drawn_again():
    together = [{"wavelength_nm": nm, "period_nm": 1.1 * nm} for nm in (600, 1600)]
    [model] = models_of(job_of({"kind": "metagrating", "material": 3.0}, {"": together}))
    problems = model.dataset.recipe._problems
    assert len(problems) > 40 and all(one.period_nm > one.wavelength_nm for one in problems)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"ranges": {"angel_deg": [20, 40]}}, "did you mean 'angle_deg'"),
        ({"ranges": {"angle_deg": [40, 20]}}, r"must be \[low, high\]"),
        ({"ranges": {"angle_deg": [100, 120]}}, "no condition .* is valid: angle_deg"),
        ({"conditions": 10**6}, "less than or equal to 1000"),
    ],
)
def test_bad_tables_name_the_cause(table, message):
    with pytest.raises(InputError, match=message):
        models_of(job_of(GRATING, {"angle_deg": [50, 60]}, dataset={"recipe": "sweep"} | table))


@pytest.mark.parametrize(("seeds", "advised"), [(1, False), (40, True)])
def test_a_dry_run_says_when_a_decoder_is_likely_to_pay(out, seeds, advised):
    job = {"problem": GRATING, "sweep": {"problem.angle_deg": [20, 25, 30], "seed": {"count": seeds}}}
    work = Work(job, out, None)
    assert ("likely to pay" in forecast_runs(work, work.runs).describe(work)) == advised


def test_a_subclass_that_adds_constraints_keeps_its_usual_recipe():
    class Sparse(Metagrating):
        constraint_names = ("too_full",)

    problems = [Sparse(wavelength_nm=1550, material=3.48, angle_deg=angle) for angle in (40, 60)]
    assert recipe_for_sweep(problems) is None
    with pytest.raises(InputError, match="constraints"):
        SweepRecipe.over(problems)
