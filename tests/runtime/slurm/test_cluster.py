"""On a real Slurm of two nodes with two CPUs each, in namespaces of its own."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import NOTES_HPC, ROOT, SHARED_SOLVES, STAND_IN, fingerprint, lines_of, wait_until

from notes_hpc import open_results
from notes_hpc.results.store import Store

# A user's own defaults, and what is left of the job that their shell runs in.
UNHELPFUL_VARIABLES = (
    "SBATCH_PARTITION=other",
    "SBATCH_JOB_NAME=mine",
    "SQUEUE_STATES=running",
    "SLURM_STEP_NUM_TASKS=4",
)


class Cluster:
    def __init__(self, folder, keeper):
        self._enter = ["nsenter", f"--net=/proc/{keeper.pid}/ns/net"]
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self._variables = os.environ | {
            "SLURM_CONF": f"{folder}/slurm.conf",
            "PATH": path,
        }

    def __call__(self, *command, folder=None, check=True):
        command = [*self._enter, *map(str, command)]
        result = subprocess.run(
            command, env=self._variables, cwd=folder, capture_output=True, text=True, check=False
        )
        assert not (check and result.returncode), result.stderr
        return result.stdout.strip()

    def sbatch(self, folder, *arguments):
        return self("sbatch", "--parsable", *arguments, folder=folder)

    def drain(self):
        wait_until(lambda: not self("squeue", "--noheader"), seconds=150)

    def field(self, job_id, name):
        return re.search(rf"\b{name}=(\S+)", self("scontrol", "show", "job", job_id))[1]


@pytest.fixture(scope="module")
def slurm():
    if os.geteuid() or not shutil.which("slurmctld"):
        pytest.skip("a private Slurm needs root, and the packages that .ci/run installs")
    # Not pytest's folder: socket paths must be short.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        namespaces = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        keeper = subprocess.Popen([*namespaces, "bash", Path(__file__).with_name("two_nodes.sh"), folder])
        try:
            wait_until(Path(folder, "started").exists, seconds=30)
            cluster = Cluster(folder, keeper)
            wait_until(lambda: cluster("sinfo", "--noheader", "--format=%D %T", check=False) == "2 idle", 60)
            yield cluster
        finally:
            keeper.kill()
            keeper.wait()


@pytest.fixture(autouse=True)
def leave_the_queue_empty(slurm):
    yield
    slurm("scancel", "--user=root")


def logs(folder):
    return "\n".join(path.read_text() for path in [*folder.rglob("*.out"), *folder.rglob("slurm/*/*.log")])


def test_four_array_tasks_fill_one_store(slurm, real_job, real_results, out, tmp_path):
    slurm.sbatch(tmp_path, "--array=0-3", ROOT / "slurm/array.sbatch", real_job, out)
    slurm.drain()
    assert fingerprint(out) == real_results, logs(tmp_path)
    assert (out / "results.zarr").is_dir()


def test_a_petsc_solve_spans_both_nodes(slurm, write_job, out, tmp_path):
    slurm.sbatch(tmp_path, "--ntasks=3", ROOT / "slurm/petsc.sbatch", write_job(SHARED_SOLVES), out)
    slurm.drain()
    alone, shared = open_results(out).table()["objective"]
    assert shared == pytest.approx(alone, rel=1e-6), logs(tmp_path)


def test_ray_spans_both_nodes(slurm, write_job, undisturbed, out, tmp_path):
    log = tmp_path / "solves.log"
    job = write_job(STAND_IN + f"[sweep]\nproblem = [{{ log = '{log}', sleep_seconds = 0.1 }}]")
    options = ["--nodes=2", "--cpus-per-task=1", ROOT / "slurm/ray.sbatch", job, out, "--grain", "population"]
    # To Ray, the nodes then look full, as when other jobs share them.
    job_id = slurm.sbatch(tmp_path, "--export=ALL,RAY_memory_usage_threshold=0.001", *options)
    slurm.drain()
    assert slurm.field(job_id, "JobState") == "COMPLETED", logs(tmp_path)
    assert len(set(lines_of(log))) == 2  # each node has one CPU of the allocation
    assert "8.8.8.8" not in logs(tmp_path)  # Ray says so when it looks for a route to the internet
    assert fingerprint(out) == undisturbed(job)


def test_an_mpi_job_outlives_its_time_limit_and_pre_emption(slurm, write_job, undisturbed, out, tmp_path):
    log = tmp_path / "solves.log"
    job = write_job(
        STAND_IN + f"[sweep]\nseed = [0, 1, 2]\nproblem = [{{ log = '{log}', sleep_seconds = 0.08 }}]"
    )
    job_id = slurm.sbatch(tmp_path, "--nodes=2", "--ntasks=3", ROOT / "slurm/mpi.sbatch", job, out)
    wait_until(lambda: lines_of(log))
    slurm("scancel", "--batch", "--signal=USR1", job_id)  # as --signal does ahead of the limit
    wait_until(lambda: slurm.field(job_id, "JobState") == "PENDING")
    solved = len(lines_of(log))
    assert open_results(out).table()["solves"].sum() == solved

    wait_until(lambda: len(lines_of(log)) > solved)
    slurm("scontrol", "requeue", job_id)  # as pre-emption does: SIGTERM, with no warning
    slurm.drain()
    assert (slurm.field(job_id, "JobState"), slurm.field(job_id, "Restarts")) == ("COMPLETED", "2"), logs(
        tmp_path
    )
    assert fingerprint(out) == undisturbed(job)


def test_a_job_that_saves_nothing_gives_up_and_a_cancelled_one_stays_cancelled(
    slurm, write_job, out, tmp_path
):
    wrap = "exec notes-hpc supervise --max-stalled-requeues 0 -- bash -c 'exit 75'"
    stuck = slurm.sbatch(tmp_path, "--requeue", "--wrap", wrap)
    log = tmp_path / "solves.log"
    job = write_job(STAND_IN + f"[sweep]\nproblem = [{{ log = '{log}', sleep_seconds = 0.2 }}]")
    cancelled = slurm.sbatch(tmp_path, "--array=0", ROOT / "slurm/array.sbatch", job, out)
    wait_until(lambda: lines_of(log))
    slurm("scancel", cancelled)
    slurm.drain()
    assert (slurm.field(stuck, "JobState"), slurm.field(stuck, "Restarts")) == ("FAILED", "1")
    assert "saved nothing" in logs(tmp_path)
    assert slurm.field(cancelled, "JobState") == "CANCELLED"
    assert open_results(out).table()["status"].tolist() == ["stopped"]


def test_steps_get_the_scripts_environment_where_jobs_export_none(slurm, tmp_path):
    supervised = shlex.join([*NOTES_HPC, "supervise", "--", "srun", "/usr/bin/printenv", "FROM_A_MODULE"])
    kept = slurm("sh", "-c", "export -p | grep -E ' (PATH|PYTHONPATH)='")
    slurm.sbatch(tmp_path, "--export=NONE", "--wrap", f"{kept}\nFROM_A_MODULE=arrived {supervised}")
    slurm.drain()
    assert "arrived" in logs(tmp_path)


def test_submit_trains_first_and_queues_only_what_is_missing(slurm, write_job, undisturbed, tmp_path):
    out, site = tmp_path / "my 40%solid results é", tmp_path / "site.toml"
    site.write_text("partition = 'all'\ntask_minutes = 0.002\n")
    text = (
        "[problem]\nkind = 'standin:Match'\n[dataset]\nrounds = 1\nsearches = 2\nsearch_solves = 8\n"
        "[search]\nsolves = 60\n[sweep]\nseed = { count = 4 }"
    )
    job = write_job(text)

    def submit(*options):
        return slurm(
            "env", *UNHELPFUL_VARIABLES, *NOTES_HPC, "submit", job, "--site", site, "--out", out, *options
        )

    Store.inspect(out).create()
    (out / "slurm").mkdir()
    (out / "slurm" / "typer.py").write_text("raise SystemExit('a module in the store was imported')")
    slurm("scontrol", "update", "PartitionName=all", "State=DOWN")
    try:
        assert re.findall(r"submitted job-(\w+)", submit()) == ["dataset", "train", "runs"]
        assert "0 new, 0 reused, 4 queued" in submit()
        grown = submit("--set", "sweep.seed.count=5", "--workers", "2")
        assert "1 new, 0 reused, 4 queued" in grown
        assert re.findall(r"submitted job-(\w+).* after", grown) == ["runs"]
        # What is queued must not see later edits.
        job.write_text("broken")
        (tmp_path / "standin.py").rename(tmp_path / "elsewhere")
    finally:
        slurm("scontrol", "update", "PartitionName=all", "State=UP")
    slurm.drain()

    (tmp_path / "elsewhere").rename(tmp_path / "standin.py")
    write_job(text)
    assert "0 new, 4 reused" in submit(), logs(out)
    assert "training steps" in logs(out)
    assert fingerprint(out) == undisturbed(job, {"sweep.seed.count": 5})
