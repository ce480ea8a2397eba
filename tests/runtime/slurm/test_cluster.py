"""On a real Slurm of two nodes with two CPUs each, in namespaces of its own."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from harness import (
    NOTES_HPC,
    OPEN_MPI,
    ROOT,
    SHARED_SOLVES,
    STAND_IN,
    fingerprint,
    lines_of,
    stand_in,
    wait_until,
)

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
        self._keeper = psutil.Process(keeper.pid)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self._variables = os.environ | {
            "SLURM_CONF": f"{folder}/slurm.conf",
            "PATH": path,
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "PRTE_MCA_hwloc_default_binding_policy": "none",  # the two nodes are one machine
        }

    def attempt(self, *command, folder=None):
        command = [*self._enter, *map(str, command)]
        return subprocess.run(
            command, env=self._variables, cwd=folder, capture_output=True, text=True, check=False
        )

    def __call__(self, *command, folder=None, check=True):
        result = self.attempt(*command, folder=folder)
        assert not (check and result.returncode), result.stderr
        return result.stdout.strip()

    def sbatch(self, folder, *arguments):
        return self("sbatch", "--parsable", *arguments, folder=folder)

    def drain(self):
        wait_until(lambda: not self("squeue", "--noheader"), seconds=150)

    def processes(self):
        """Those that jobs have started. Orphans are among them, since they stay in its PID namespace."""
        found = []
        for process in self._keeper.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                is_slurm = process.name() in ("bash", "munged", "slurmctld", "slurmscriptd", "slurmd")
                if not (is_slurm or process.status() == psutil.STATUS_ZOMBIE):
                    found.append(process)
        return found

    def process(self, inner_id):
        """The one that knows itself by this id."""
        statuses = ((one, Path(f"/proc/{one.pid}/status").read_text()) for one in self.processes())
        return next(one for one, status in statuses if re.search(rf"NSpid:.*\t{inner_id}\n", status))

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
            wait_until(
                lambda: (
                    cluster("sinfo", "--noheader", "--partition=all", "--format=%D %T", check=False)
                    == "2 idle"
                ),
                60,
            )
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
    # To Ray, the nodes then look full, as when other jobs share them. PrivateData hides them from scontrol.
    stand_in(tmp_path, "scontrol", 'case "$*" in *node*) exit 1;; esac; exec /usr/bin/scontrol "$@"')
    variables = f"RAY_memory_usage_threshold=0.001,PATH={tmp_path}:{Path(sys.executable).parent}:/usr/bin"
    job_id = slurm.sbatch(tmp_path, f"--export=ALL,{variables}", *options)
    slurm.drain()
    assert slurm.field(job_id, "JobState") == "COMPLETED", logs(tmp_path)
    assert len(set(lines_of(log))) == 2  # each node has one CPU of the allocation
    assert "8.8.8.8" not in logs(tmp_path)  # Ray says so when it looks for a route to the internet
    assert len(logs(tmp_path).splitlines()) < 20, logs(tmp_path)  # and so holds no crash dump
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


def kill_a_rank(slurm, worker_id):
    slurm.process(worker_id).kill()


def kill_the_ray_head(slurm, worker_id):
    [head] = [process for process in slurm.processes() if process.name() == "gcs_server"]
    head.kill()


def pre_empt(slurm, worker_id):
    slurm.sbatch("/", "--partition=urgent", "--ntasks=4", "--output=/dev/null", "--wrap=true")


MPI = ("--nodes=2", "--ntasks=3", ROOT / "slurm/mpi.sbatch")
# Open MPI 5 starts under srun only through PMIx, which this Slurm is installed without.
SRUN = MPI if OPEN_MPI else ("--ntasks=2", "--nodes=1", "srun.sbatch")
RAY = ("--nodes=2", "--cpus-per-task=1", ROOT / "slurm/ray.sbatch")


@pytest.mark.parametrize(
    ("script", "mishap"),
    [(SRUN, kill_a_rank), (RAY, kill_the_ray_head), (RAY, pre_empt), (MPI, pre_empt)],
    ids=["killed MPI rank", "killed Ray head", "Ray pre-empted", "MPI pre-empted"],
)
def test_a_mishap_ends_in_a_requeue_that_finishes_and_leaves_no_process(
    slurm, write_job, undisturbed, out, tmp_path, script, mishap
):
    under_srun = (ROOT / "slurm/mpi.sbatch").read_text().replace("-- mpiexec", "-- srun --mpi=pmi2")
    (tmp_path / "srun.sbatch").write_text(under_srun)
    log, slow = tmp_path / "solves.log", tmp_path / "slow"
    slow.touch()
    problem = f"log = '{log}', fault = 'slow', trigger = '{slow}'"
    job = write_job(STAND_IN + f"[sweep]\nseed = {{ count = 30 }}\nproblem = [{{ {problem} }}]")
    job_id = slurm.sbatch(tmp_path, *script, job, out)
    mishap(slurm, wait_until(lambda: lines_of(log))[0])
    first_start = slurm.processes()
    wait_until(lambda: slurm.field(job_id, "Restarts") == "1")
    slow.unlink()
    wait_until(
        lambda: not set(first_start) & set(slurm.processes()), seconds=30
    )  # Ray's agents would take 60
    slurm.drain()
    assert (slurm.field(job_id, "JobState"), slurm.field(job_id, "Restarts")) == ("COMPLETED", "1"), logs(
        tmp_path
    )
    wait_until(lambda: not slurm.processes(), seconds=30)
    assert fingerprint(out) == undisturbed(job)


def test_failed_runs_end_a_job_for_good_though_its_launcher_reports_a_kill(slurm, write_job, out, tmp_path):
    job = write_job(STAND_IN + "[sweep]\nproblem = [{ nan_above = 0 }]")
    launcher = ["sh", "-c", '"$@"; exit 137', "sh"]  # as srun does, if it kills a rank that was still ending
    command = shlex.join(
        [*NOTES_HPC, "supervise", "--", *launcher, *NOTES_HPC, "run", str(job), "--out", str(out)]
    )
    job_id = slurm.sbatch(tmp_path, "--requeue", "--wrap", command)
    slurm.drain()
    assert (slurm.field(job_id, "ExitCode"), slurm.field(job_id, "Restarts")) == ("1:0", "0"), logs(tmp_path)


TRAINS = "[problem]\nkind = 'standin:Match'\n[dataset]\nbatches = 2\n[search]\nmethod = 'notes'\nsolves = 60"


def test_submit_queues_nothing_if_slurm_would_refuse_a_later_stage(slurm, write_job, out, tmp_path):
    (tmp_path / "site.toml").write_text("training_options = ['--mem=900G']")
    result = slurm.attempt(
        *NOTES_HPC, "submit", write_job(TRAINS), "--site", tmp_path / "site.toml", "--out", out
    )
    assert result.returncode == 2
    assert "nothing was queued, because of the train job" in result.stderr
    assert not slurm("squeue", "--noheader")
    assert not out.exists()


def test_status_logs_and_cancel_follow_jobs_that_die_wait_and_are_submitted_again(
    slurm, write_job, out, tmp_path
):
    job, site = write_job(TRAINS), tmp_path / "site.toml"

    def submit(profile):
        site.write_text(profile)
        return re.findall(r"as job (\d+)", slurm(*NOTES_HPC, "submit", job, "--site", site, "--out", out))

    dataset, training, runs = submit("modules = ['absent']")
    slurm.drain()
    stand_in(tmp_path, "squeue", "true")  # as minutes later, when Slurm has forgotten them
    for prefix in ([], ["env", f"PATH={tmp_path}:/usr/bin"]):
        status = slurm.attempt(*prefix, *NOTES_HPC, "status", out)
        assert status.returncode == 1
        assert re.search(rf"{dataset} died: .*module load absent\n +log: .*/{dataset}.log", status.stdout)
        assert re.search(rf"{runs} died: .*never started, and was waiting for job {training}", status.stdout)
    assert "module: command not found" in slurm(*NOTES_HPC, "logs", out)
    assert "has no log" in slurm.attempt(*NOTES_HPC, "logs", out, runs).stderr

    again = submit("options = ['--hold']")
    status = slurm(*NOTES_HPC, "status", out)
    assert status.count("1 submitted again") == 3
    assert re.search(rf"job {again[0]}, job-dataset-\w+: 1 pending \(JobHeld", status)
    foreign = slurm.sbatch(tmp_path, "--hold", "--wrap=true")
    assert f"has no job {foreign}" in slurm.attempt(*NOTES_HPC, "cancel", out, foreign).stderr
    assert re.findall(r"job (\d+)", slurm(*NOTES_HPC, "cancel", out, again[2])) == again[2:]
    assert re.findall(r"job (\d+)", slurm(*NOTES_HPC, "cancel", out)) == again[:2]
    assert slurm("squeue", "--noheader", "--format=%i") == foreign
    assert slurm(*NOTES_HPC, "status", out).count("1 cancelled") == 3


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
    assert slurm(*NOTES_HPC, "status", out).count(" finished") == 4
    assert fingerprint(out) == undisturbed(job, {"sweep.seed.count": 5})
