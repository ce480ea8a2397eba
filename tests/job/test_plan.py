import math

import pytest
from harness import STAND_IN
from hypothesis import given
from hypothesis import strategies as st

from notes_hpc import InputError
from notes_hpc.job.file import load_job, parse_assignments
from notes_hpc.job.plan import plan_runs
from notes_hpc.job.sweep import expand, read_axes

GRATING = """
[problem]
kind = "metagrating"
wavelength_nm = 1100
angle_deg = 60
material = 3.5
"""


@pytest.fixture
def plan(write_job):
    return lambda text, *sets: plan_runs(load_job(write_job(text), parse_assignments(sets)))


def ids(runs):
    return [run.id for run in runs]


@given(st.lists(st.integers(1, 4), max_size=3), st.integers(1, 4))
def test_a_sweep_is_the_product_of_its_axes(sizes, seeds):
    sweep = {f"problem.key{axis}": list(range(size)) for axis, size in enumerate(sizes)}
    points = expand({"search.solves": 5}, [*read_axes(sweep | {"seed": {"count": seeds}}).values()])
    runs = [(*point.items(), seed) for point, its_seeds in points for seed in its_seeds]
    assert len(runs) == len(set(runs)) == math.prod(sizes) * seeds
    assert all(("search.solves", 5) in run for run in runs)


def test_an_axis_of_tables_sets_its_keys_together(plan):
    runs = plan(
        GRATING
        + """[sweep]
        problem.angle_deg = [40, 50]
        sizes = [{ problem.cells = 64, search.solves = 10, seed = 7 }, { problem.cells = 128 }]"""
    )
    found = {(r.case.problem.angle_deg, r.case.problem.cells, r.case.search.solves, r.seed) for r in runs}
    assert found == {(40, 64, 10, 7), (50, 64, 10, 7), (40, 128, 2000, 0), (50, 128, 2000, 0)}


def test_set_replaces_the_sweep_over_its_key(plan):
    job = GRATING + '[sweep]\nseed = { count = 3 }\n"problem.angle_deg" = [40, 50]'
    assert [run.case.problem.angle_deg for run in plan(job, "problem.angle_deg=45")] == [45] * 3
    assert [run.seed for run in plan(job, "seed=9")] == [9, 9]
    assert [run.seed for run in plan(job, "sweep.seed=[4]")] == [4, 4]
    assert [run.seed for run in plan(job, "sweep.seed.count=2")] == [0, 1, 0, 1]
    assert [run.seed for run in plan(job, "sweep.seed.start=7", "sweep.seed.count=1")] == [7, 7]
    assert plan(job, "problem.material=silicon")[0].case.problem.material == "silicon"


def test_ids_follow_meaning_and_not_spelling(plan):
    [plain] = ids(plan(GRATING))
    assert ids(plan(GRATING, "problem.angle_deg=60.0", "problem.cells=256", "seed=0")) == [plain]
    assert ids(plan(GRATING, "runtime.checkpoint_seconds=5")) == [plain]
    assert ids(plan("\ufeff" + GRATING.replace("\n", "\r\n"))) == [plain]
    changes = ["problem.orders=39", "seed=1", "search.sigma0=0.5", "search.solves=10", "problem.material=3.6"]
    assert len({plain, *(plan(GRATING, change)[0].id for change in changes)}) == len(changes) + 1


def test_ids_follow_the_contents_of_input_files(plan, tmp_path):
    table = tmp_path / "index.csv"
    table.write_text("wavelength_nm,n\n1000,3.5\n1200,3.5\n")
    before = ids(plan(GRATING, "problem.material=index.csv"))
    table.write_text("wavelength_nm,n\n1000,3.45\n1200,3.45\n")
    assert ids(plan(GRATING, "problem.material=index.csv")) != before

    before = ids(plan(STAND_IN))
    with (tmp_path / "standin.py").open("a") as module:
        module.write("CELLS = 16\n")
    [after] = plan(STAND_IN)
    assert [after.id] != before
    assert after.case.problem.shape == (16,)


READS_A_FILE = """
from notes_hpc.settings import locate_file
class Reader(Match):
    def model_post_init(self, context):
        locate_file("target.txt")
"""


def test_ids_follow_the_files_that_a_users_problem_reads(plan, tmp_path):
    with (tmp_path / "standin.py").open("a") as module:
        module.write(READS_A_FILE)
    found = []
    for content in ("1", "2", "1"):
        (tmp_path / "target.txt").write_text(content)
        found += ids(plan(STAND_IN, "problem.kind=standin:Reader"))
    assert found[0] == found[2] != found[1]


def test_a_sweep_over_conditions_shares_one_decoder(plan):
    runs = plan(GRATING + '[dataset]\n[sweep]\n"problem.angle_deg" = [40, 50]\n"training.seed" = [0, 1]')
    assert len({run.case.model.key for run in runs}) == 2
    assert len({run.case.model.dataset.key for run in runs}) == 1


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("wavelenght_nm = 900", "did you mean 'wavelength_nm'"),
        ("[serach]\nsolves = 5", "did you mean 'search'"),
        ("[search]\nmethod = 'note'", "did you mean 'notes'"),
        ("[search]\nsolves = 0", "solves = 0"),
        ("[search]\nsolves = true", "must be a number"),
        ("[decoder]\nmodel = '~nobody-at-all/x'", "nobody-at-all"),
        ("[decoder]\nmodel = 'absent.safetensors'", "absent.safetensors"),
        ("[decoder]\nmodel = 'job.toml'", "job.toml"),
        ("[decoder]\nmodel = 'shipped:metagrating'\n[training]\nsteps = 5", "not both"),
        ("[training]\nstep = 5", "did you mean 'steps'"),
        ("[sweep]\n'problem.angle_deg' = [60, 90]", "angle_deg = 90"),
        ("[sweep]\n'problem.angle_deg' = 60", "must be a list"),
        ("[sweep]\nseed = []", "at least one"),
        ("[sweep]\nseed = [-1]", "not -1"),
        ("[sweep]\nseeds = [1]", "did you mean 'seed'"),
        ("[sweep]\nseed = { cont = 3 }", "did you mean 'count'"),
        ("[sweep]\nproblem = [{ cells = 8 }]\n'problem.cells' = [4]", "both set problem.cells"),
        ("[sweep]\nseed = { count = 1000000 }\n'problem.cells' = [4, 8]", "limit"),
        ("[sweep]\n'problem.kind' = ['metagratin']", "did you mean 'metagrating'"),
        ("[sweep]\n'problem.kind' = ['standin:Bumps']", "no subclass"),
        ("[sweep]\n'problem.kind' = ['absent:Thing']", "cannot import absent"),
        ("cells = ", "not valid TOML"),
    ],
)
def test_bad_jobs_name_the_cause(plan, addition, message):
    with pytest.raises(InputError, match=message):
        plan(GRATING + addition)
