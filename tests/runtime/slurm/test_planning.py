import shlex
import subprocess
import sys

import pytest
from harness import ROOT, STAND_IN

from notes_hpc import InputError, run
from notes_hpc.results.status import SolveCosts
from notes_hpc.runtime.launch import Launch
from notes_hpc.runtime.slurm.packing import Resources, pack
from notes_hpc.runtime.slurm.script import batch_script
from notes_hpc.runtime.slurm.site import Site, load_site
from notes_hpc.runtime.slurm.submit import submit
from notes_hpc.runtime.work import Work

MIXED = """[sweep]
seed = { count = 40 }
problem = [
  { forecast_seconds = 2.0 },
  { forecast_seconds = 3.0 },
  { forecast_seconds = 200.0 },
  { forecast_seconds = 10.0, ranks = 4, memory_bytes = 20_000_000_000 },
]"""


def test_runs_are_packed_evenly_into_one_array_for_each_class(write_job, out):
    runs = Work(write_job(STAND_IN + MIXED), out, None).runs
    arrays = pack(runs, SolveCosts(), Site(max_array_size=25), None)
    assert sorted(run_id for array in arrays for task in array.tasks for run_id in task) == sorted(
        r.id for r in runs
    )
    wide, shared, cheap = arrays
    assert (wide.resources.workers, wide.resources.processes, len(wide.tasks)) == (4, 5, 25)
    assert (shared.resources.ranks, shared.resources.processes, shared.resources.memory_mb) == (4, 5, 6144)
    assert (cheap.resources.processes, len(cheap.tasks), cheap.seconds) == (1, 4, 3000)
    with pytest.raises(InputError, match=r"a node has 4\.0 GB"):
        pack(runs, SolveCosts(), Site(node_memory_gb=4), None)


def test_whole_nodes_get_enough_runs_of_one_solve_at_a_time_to_stay_busy(out):
    overrides = {"search.method": "topopt", "sweep.seed.count": 32}
    runs, costs = Work(ROOT / "jobs" / "beam-seeds.toml", out, overrides).runs, SolveCosts()
    costs.observe(runs[0].case.cost_class, 36_000, runs[0].case.search.solves)
    [shared], [alone] = (pack(runs, costs, Site(workers=workers), None) for workers in (16, 1))
    assert (list(map(len, shared.tasks)), shared.seconds) == ([16, 16], 36_000)
    assert (alone.resources.processes, len(alone.tasks), alone.seconds) == (1, 32, 36_000)


def test_a_dry_run_prints_the_script_and_the_cost_and_keeps_text_as_text(write_job, tmp_path):
    out = tmp_path / "it's $(here); é"
    job = write_job(STAND_IN + "[sweep]\nseed = { count = 30 }", name="my `job`\n#SBATCH.toml")
    site = Site(partition="short", modules=("mpi; false",))
    script, summary = submit(Work(job, out, {"problem.forecast_seconds": 2.0}), site, Launch(), dry_run=True)
    assert not out.exists()
    assert subprocess.run(["bash", "-n"], input=script, text=True, check=False).returncode == 0
    assert "#SBATCH --partition=short" in script
    assert "#SBATCH --job-name=my__job___SBATCH-runs-" in script
    assert "module load 'mpi; false'" in script
    assert str(out) in shlex.split(script.splitlines()[-1])
    for fact in (
        "30 (30 new, 0 reused)",
        "CPU time:      about 1 h\n",
        "memory:",
        "disk:",
        "files:         about 30",
    ):
        assert fact in summary


def test_run_and_submit_refuse_a_petsc_job_without_petsc_before_they_write(out, monkeypatch):
    monkeypatch.setitem(sys.modules, "petsc4py", None)
    job, overrides = ROOT / "jobs" / "beam-seeds.toml", {"problem.solver": "petsc"}
    with pytest.raises(InputError, match="pip install petsc4py"):
        run(job, out, overrides=overrides)
    with pytest.raises(InputError, match="pip install petsc4py"):
        list(submit(Work(job, out, overrides), Site(), Launch(), dry_run=True))
    assert not out.exists()


def test_site_profiles_are_checked():
    assert load_site(ROOT / "slurm" / "site.toml") == Site()
    with pytest.raises(InputError, match="did you mean 'partition'"):
        Site(partiton="a")
    with pytest.raises(InputError, match="account"):
        Site(account="a\nrm -rf x")
    with pytest.raises(InputError, match="no time to work"):
        Site(max_minutes=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("options = ['--comment=my job']", "no space, quote"),
        ("options = ['--job-name=mine']", "submit sets --job-name itself"),
        ("launcher = ['srun --mpi=pmix']", "each word as its own entry"),
        ("modules = 'gcc'", "must be a list"),
        ("task_minutes = 0,5", "write decimals with a point"),
        ("Partition = 'short'", "did you mean 'partition'"),
    ],
)
def test_a_slip_in_a_site_profile_is_named(tmp_path, text, message):
    (tmp_path / "site.toml").write_bytes(f"\ufeff{text}\r\n".encode())
    with pytest.raises(InputError, match=message):
        load_site(tmp_path / "site.toml")


@pytest.mark.parametrize(
    ("options", "expected"),
    [([], "--mem-per-cpu=8192M"), (["--exclusive"], "--mem=0"), (["--exclusive", "--mem=9G"], "--mem=9G")],
)
def test_a_script_makes_one_request_for_memory_that_a_whole_node_can_meet(options, expected):
    script = batch_script("name", ["train"], Site(options=options), Resources(1, 1, 8192), 60)
    assert [word for word in script.split() if word.startswith("--mem")] == [expected]
