import resource
import signal
import subprocess

import numpy as np
import pytest
from harness import NOTES_HPC, STAND_IN, cli, contents, fingerprint, mpiexec

from notes_hpc import open_results, run


def test_failed_solves_are_counted_and_a_run_without_a_good_one_fails(write_job, out):
    job = write_job(STAND_IN + "[sweep]\n'problem.nan_above' = [-1.0, 0.55]")
    assert "1 of 2 runs failed" in cli("run", job, "--out", out, status=1).stderr
    results = open_results(out)
    hopeless, patchy = results.table().to_dict("records")
    assert (hopeless["status"], hopeless["failed_solves"]) == ("failed", 60)
    assert np.isnan(hopeless["objective"])
    assert patchy["status"] == "done"
    assert 0 < patchy["failed_solves"] == np.isnan(results.history(patchy["run"])["objectives"]).sum() < 60
    assert "failed: all 60 solves failed numerically" in cli("status", out).stdout


@pytest.fixture
def faulty(write_job, tmp_path):
    """A job with a sound run and one for each fault, and the file that arms the faults."""
    trigger = tmp_path / "trigger"

    def write(faults, timeout_seconds=None, ranks=1):
        points = [f"{{ fault = '{fault}', trigger = '{trigger}', ranks = {ranks} }}" for fault in faults]
        limit = f"[runtime]\nsolve_timeout_seconds = {timeout_seconds}\n" if timeout_seconds else ""
        trigger.touch()
        return write_job(
            STAND_IN + limit + f"[sweep]\nproblem = [{', '.join(points)}, {{ fault = '' }}]"
        ), trigger

    return write


def errors_by_fault(out):
    return dict(open_results(out).table()[["problem.fault", "error"]].fillna("").values)


@pytest.mark.parametrize(
    ("options", "launcher"),
    [(["--executor", "serial"], ()), (["--executor", "ray", "--workers", "1"], ()), ([], mpiexec(2))],
    ids=["serial", "ray", "mpi"],
)
def test_a_fault_fails_only_its_run_and_a_retry_gives_the_true_result(
    faulty, out, tmp_path, options, launcher
):
    job, trigger = faulty(["hang", "memory", "die", "slip"], timeout_seconds=2)
    cli("run", job, "--out", out, *options, launcher=launcher, status=1)
    errors = errors_by_fault(out)
    assert errors[""] == ""
    assert "timed out after 2 s" in errors["hang"]
    assert "out of memory" in errors["memory"]
    assert "died" in errors["die"]
    assert errors["slip"] == "KeyError: 'a slip'"

    trigger.unlink()
    assert (run(job, out).table()["status"] == "failed").sum() == 4
    run(job, out, retry_failed=True)
    run(job, tmp_path / "untimed", overrides={"runtime.solve_timeout_seconds": None})
    assert fingerprint(out) == fingerprint(tmp_path / "untimed")


def test_an_error_on_one_rank_of_a_group_does_not_hang_the_job(faulty, out):
    job, _ = faulty(["memory"], ranks=2)
    result = cli("run", job, "--out", out, launcher=mpiexec(4), status=None)
    assert result.returncode
    errors = errors_by_fault(out)
    assert errors[""] == ""
    assert "out of memory" in errors["memory"]


def test_a_full_disk_stops_the_job_and_harms_nothing(write_job, out, tmp_path):
    job = write_job(STAND_IN + "[sweep]\n'search.solves' = [20, 2000]")
    run(job, out, overrides={"search.solves": 20})
    before = contents(out / "runs")

    def limit_file_size():  # to the program, as a quota or a full disk: a write that fails part of the way
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    command = [*NOTES_HPC, "run", job, "--out", out, "--executor", "serial"]
    result = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"error: cannot write to {out}")
    assert "Traceback" not in result.stderr
    assert contents(out / "runs") == before
    assert not contents(out / "scratch")

    for folder in (out, tmp_path / "roomy"):
        run(job, folder, executor="serial")
    assert fingerprint(out) == fingerprint(tmp_path / "roomy")


def test_a_run_that_keeps_killing_its_process_ends_up_failing_alone(faulty, out):
    job, _ = faulty(["die"])
    for status in (-signal.SIGKILL, -signal.SIGKILL, 1):
        cli("run", job, "--out", out, "--executor", "serial", status=status)
    errors = errors_by_fault(out)
    assert errors[""] == ""
    assert "died" in errors["die"]
