import numpy as np
import pytest

from notes_hpc import InputError, Metagrating, run
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs, recipes_of
from notes_hpc.problems.recipes import recipe_for

GRATING = {"wavelength_nm": 1100, "angle_deg": 60, "material": 3.5}


def test_random_designs_differ_from_the_problems_own_in_the_data_alone():
    problem = Metagrating(**GRATING, cells=64)
    own, random = recipe_for(problem, {}), recipe_for(problem, {"recipe": "random", "fill": 0.25})
    assert (random.periodic, random.training_defaults) == (True, own.training_defaults)
    designs = random.generate(0).designs
    assert designs.shape == (256, 64)
    assert np.unique(designs).tolist() == [0, 1]
    assert designs.mean() == pytest.approx(0.25, abs=0.01)
    assert abs(np.corrcoef(designs[:, :-1].ravel(), designs[:, 1:].ravel())[0, 1]) < 0.03
    assert np.array_equal(random.align(designs), own.align(designs))
    assert recipe_for(Metagrating(**GRATING), random.identity()).identity() == random.identity()
    with pytest.raises(InputError, match="1-D"):
        recipe_for(problem, {"recipe": "random", "shape": [4, 4]})


def test_one_sweep_mixes_trained_and_named_decoders_and_none(write_job, out):
    job = write_job("""
        [problem]
        kind = "standin:Match"
        [dataset]
        batches = 1
        [search]
        method = "notes"
        solves = 20
        [sweep]
        "training.seed" = [0, 1]
        arm = [
          {},
          { dataset.recipe = "random" },
          { decoder.model = "shipped:metagrating" },
          { search.method = "cma-pixels" },
        ]""")
    assert len(recipes_of(plan_runs(load_job(job)))) == 4
    table = run(job, out, executor="serial").table()
    assert table["status"].tolist() == ["done"] * 6
    assert table["objective"].nunique() == 6
    assert table["dataset.recipe"].count() == 2
    assert table["decoder.model"].count() == 1
