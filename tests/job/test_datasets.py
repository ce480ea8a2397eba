import json
import shutil

import numpy as np
import pytest
import scipy.io
from harness import STAND_IN

from notes_hpc import InputError, MBBBeam, Metagrating, run
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs, recipes_of
from notes_hpc.problems.dataset import Samples
from notes_hpc.problems.recipes import recipe_for
from notes_hpc.results.record import read_arrays
from notes_hpc.runtime.api import carry_out
from notes_hpc.runtime.forecast import forecast_runs
from notes_hpc.runtime.launch import Launch
from notes_hpc.runtime.work import Work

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


def test_designs_from_several_sources_keep_their_conditions_for_screening():
    def source(number, **conditions):
        columns = {name: np.array([value]) for name, value in conditions.items()}
        return Samples(np.eye(4, dtype=np.float32)[[number]], np.ones(1), np.zeros(1, int), columns)

    scaled = Metagrating(wavelength_nm=1550, thickness_nm=500, period_nm=1550 * 2**0.5, material=3.5)
    alike, other = (source(n, wavelength_nm=1007.5, angle_deg=45, index=3.5 + n) for n in (0, 1))
    own_result, unlabelled = source(2, wavelength_nm=1550, thickness_nm=500, cover=1), source(3)
    joined = Samples.join([alike, other, own_result, unlabelled])
    distances = scaled.refiner().distances(joined.conditions, (4,))
    assert distances[[0, 2, 3]] == pytest.approx(0, abs=1e-12)
    assert distances[1] > 1


def test_stored_structures_are_screened_by_their_filters_length(write_job, tmp_path, out):
    beam = "[problem]\nkind = 'mbb'\nwidth = 24\nheight = 8\nvolume = 0.4\n"
    earlier = """
        [search]
        method = "cma-pixels"
        solves = 1
        [sweep]
        problem = [
          { width = 48, height = 16, filter_radius = 4 },
          { filter_unit = "height", filter_radius = 0.25 },
          { width = 96, height = 32, filter_radius = 2 },
        ]"""
    run(write_job(beam + earlier), tmp_path / "earlier", executor="serial")
    stored = made(write_job(beam + "[dataset]\nstores = 'earlier'"), out)
    conditions = {"volume": np.array([0.4]), "filter_radius": np.array([3.0])}
    generated = Samples(np.ones((1, 12, 36), np.float32), np.ones(1), np.zeros(1, int), conditions)
    joined = Samples.join([generated, stored])
    distances = MBBBeam(width=24, height=8, volume=0.4).refiner().distances(joined.conditions, (12, 36))
    assert sorted(distances) == pytest.approx([0, 0, 0, np.log(4) / 2])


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


OWN_DESIGNS = """
[problem]
kind = "metagrating"
wavelength_nm = 1100
angle_deg = 60
material = 3.5
cells = 32
orders = 8
[dataset]
files = ["metanet.npz"]
[search]
method = "notes"
solves = 20
"""


def made(job, out, overrides=None):
    work = carry_out(lambda: Work(job, out, overrides), Launch(executor="serial"), "dataset")
    [model] = recipes_of(work.runs)
    return Samples.from_arrays(read_arrays(work.store.path("datasets", model.dataset.key)))


def model_keys(job, overrides=None):
    return [model.key for model in recipes_of(plan_runs(load_job(job, overrides)))]


@pytest.fixture
def metanet(tmp_path):
    """Designs with labels that are wrong, and their true efficiencies."""
    random = np.random.default_rng(0)
    patterns = random.choice([-1, 1], (40, 16)).repeat(2, axis=1)
    variables = {
        "pattern": patterns,
        "efficiency": np.linspace(0, 1, 40),
        "wavelength": np.tile([800, 1000], 20),
        "angle": np.repeat([45, 65], 20),
    }
    np.savez(tmp_path / "metanet.npz", **variables)
    scipy.io.savemat(tmp_path / "metanet.mat", variables)
    return variables, np.array(
        [
            Metagrating(wavelength_nm=nm, angle_deg=deg, material=3.5, cells=32, orders=8).evaluate(
                [one > 0]
            )[0]
            for one, nm, deg in zip(patterns, variables["wavelength"], variables["angle"], strict=True)
        ]
    )


@pytest.mark.parametrize("name", ["metanet.npz", "metanet.mat"])
def test_a_filter_solves_each_design_at_its_own_condition(write_job, out, metanet, name):
    variables, efficiencies = metanet
    good = efficiencies >= np.median(efficiencies)
    overrides = {"dataset.files": name, "dataset.min_objective": float(np.median(efficiencies))}
    samples = made(write_job(OWN_DESIGNS), out, overrides)
    assert np.array_equal(samples.designs, variables["pattern"][good] > 0)
    assert np.array_equal(samples.objectives, efficiencies[good])
    assert np.array_equal(samples.conditions["angle_deg"], variables["angle"][good])

    trusted = made(write_job(OWN_DESIGNS), out, overrides | {"dataset.trust_labels": True})
    labels = variables["efficiency"]
    assert np.array_equal(trusted.objectives, labels[labels >= np.median(efficiencies)])


def test_the_job_can_overrule_a_files_conditions(write_job, out, metanet):
    overrides = {"dataset.problem": {"wavelength_nm": 900, "angle_deg": 50}, "dataset.min_objective": 0}
    samples = made(write_job(OWN_DESIGNS), out, overrides)
    there = Metagrating(wavelength_nm=900, angle_deg=50, material=3.5, cells=32, orders=8)
    assert np.array_equal(samples.objectives, there.evaluate(samples.designs))


def test_ids_follow_a_files_contents_and_what_scores_it(write_job, tmp_path, metanet):
    job = write_job(OWN_DESIGNS + '[sweep]\n"problem.angle_deg" = [40, 50]\n"problem.material" = [3.5, 3.6]')
    [unfiltered] = model_keys(job)
    assert len(model_keys(job, {"dataset.min_objective": 0.1})) == 2
    shutil.copy(tmp_path / "metanet.npz", tmp_path / "renamed.npz")
    assert model_keys(job, {"dataset.files": ["renamed.npz"]}) == [unfiltered]
    np.savez(tmp_path / "metanet.npz", **metanet[0] | {"pattern": -metanet[0]["pattern"]})
    assert model_keys(job) != [unfiltered]


def test_imported_designs_train_as_the_problems_own_do(write_job, out, metanet):
    overrides = {"training.steps": 5, "training.validation_fraction": 0}
    results = run(write_job(OWN_DESIGNS), out, overrides=overrides)
    decoder = Decoder.load(next(out.glob("models/*")))
    assert decoder.periodic
    assert decoder.record.recipe["files"] == ["metanet.npz"]
    assert "wavelength_nm" not in decoder.record.recipe
    assert decoder.latent_size <= 32  # the default of 64 would need more cells than there are
    assert results.settings(results.table()["run"].item())["training.latent_size"] == decoder.latent_size
    with pytest.raises(InputError, match="latent_size = 50 needs more designs"):
        run(write_job(OWN_DESIGNS), out, overrides=overrides | {"training.latent_size": 50})


def test_one_design_is_too_few_to_train_on(write_job, tmp_path, out):
    np.save(tmp_path / "one.npy", np.arange(32) % 2)
    with pytest.raises(InputError, match="needs two designs that differ"):
        run(write_job(OWN_DESIGNS), out, overrides={"dataset.files": "one.npy"})


def test_folders_stores_and_generated_designs_mix_and_are_frozen(write_job, tmp_path, out):
    folder = tmp_path / "mine" / "earlier"  # an input within the folder of designs is not one of them
    earlier = run(write_job(STAND_IN + "[sweep]\nseed = [0, 1, 2]"), folder, executor="serial")
    table = earlier.table().sort_values("objective")
    for level in (0.2, 0.9):
        np.save(tmp_path / "mine" / f"{level}.npy", np.full(32, level))
    worst_kept = float(table["objective"].iloc[1])
    job = write_job(f"""
        [problem]
        kind = "standin:Match"
        [dataset]
        files = "mine"
        stores = "mine/earlier"
        max_objective = {worst_kept!r}
        batches = 1""")
    assert 0.01 < worst_kept < 0.36
    samples = made(job, out)
    best_two = sorted(table["run"].iloc[:2])
    assert len(samples.designs) == 20 + 1 + 2
    assert np.allclose(samples.designs[20:], [np.full(32, 0.2), *map(earlier.design, best_two)])

    work = Work(job, out, None)
    work.freeze()
    with pytest.raises(InputError, match="own store"):
        Work(job, earlier.folder, None)
    run(write_job(STAND_IN, "more.toml"), earlier.folder, overrides={"seed": 3}, executor="serial")
    assert Work(job, out, None).key != work.key
    shutil.rmtree(tmp_path / "mine")
    assert (
        Work(work.frozen_path, out, None).key == work.key == json.loads(work.frozen_path.read_text())["key"]
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"dataset.min_objective": 90}, "keep none of the 40 designs"),
        ({"dataset.files": "absent.npz"}, "no such file"),
        ({"dataset.stores": "metanet.npz"}, "not a store"),
        ({"dataset.stores": "."}, "not a notes-hpc store"),
        ({"dataset.file": "x"}, "did you mean 'files'"),
        ({"dataset.files": [], "dataset.min_objective": 0.9}, "needs files or stores"),
        ({"dataset.problem": {"angel_deg": 5}}, "did you mean 'angle_deg'"),
        ({"dataset.batches": 10**9}, "the limit is 100,000"),
        ({"dataset.rounds": -1}, "rounds = -1"),
    ],
)
def test_bad_imports_name_the_cause(write_job, out, metanet, overrides, message):
    with pytest.raises(InputError, match=message):
        made(write_job(OWN_DESIGNS), out, overrides)


def test_a_job_beyond_the_shipped_decoder_makes_its_own_and_says_so(write_job, out):
    job = write_job('[problem]\nkind = "mbb"\nwidth = 96\nheight = 32\nvolume = 0.4')
    assert not model_keys(job)
    assert not model_keys(job, {"problem.height": 16, "decoder.model": "shipped:mbb"})
    assert Work(job, out, {"problem.height": 16}).runs[0].case.model is None  # the default trains nothing
    work = Work(job, out, {"problem.height": 16, "search.method": "notes"})
    [model] = recipes_of(work.runs)
    beam = MBBBeam(width=96, height=16, volume=0.4)
    assert model.dataset.recipe.identity() == beam.dataset_recipe({}).identity()
    notice = forecast_runs(work, work.runs).describe(work).splitlines()[0]
    assert "aspect ratio" in notice
    assert "CPU minutes" in notice
