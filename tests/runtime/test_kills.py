"""Between them, these tests send over a hundred SIGKILLs at random moments."""

import multiprocessing
import os
import random
import signal
import time
from contextlib import suppress

import psutil
import pytest
from harness import STAND_IN, cli, fingerprint, finish, lines_of, mpiexec, start, wait_until

from notes_hpc import open_results, run

EVERY_GENERATION = "[runtime]\ncheckpoint_seconds = 0\n"
POPULATION = 8


@pytest.fixture
def sweep(write_job, undisturbed, tmp_path):
    """A job, its log of solves, and what it gives when left alone."""

    def write(seeds, runtime=EVERY_GENERATION, sleep_seconds=0.001):
        log = tmp_path / "solves.log"
        problem = f"problem = [{{ log = '{log}', sleep_seconds = {sleep_seconds} }}]"
        job = write_job(f"{STAND_IN}{runtime}[sweep]\nseed = {{ count = {seeds} }}\n{problem}")
        expected = undisturbed(job)
        log.unlink()
        return job, log, expected

    return write


def await_solves(log, count):
    target = len(lines_of(log)) + count
    wait_until(lambda: len(lines_of(log)) >= target)


def test_a_killed_driver_loses_one_generation_at_most(sweep, out):
    job, log, expected = sweep(seeds=70)
    context, moments, kills = multiprocessing.get_context("forkserver"), random.Random(0), 90
    context.set_forkserver_preload(["pytest", "notes_hpc.runtime.api", "zarr", "cma"])
    for _ in range(kills):
        driver = context.Process(target=run, args=(job, out), kwargs={"executor": "serial"})
        driver.start()
        await_solves(log, 1)
        time.sleep(moments.uniform(0, 0.03))
        driver.kill()
        driver.join()
        assert driver.exitcode == -signal.SIGKILL
        assert set(open_results(out).table()["status"]) <= {"done", "stopped"}
    run(job, out, executor="serial")
    assert fingerprint(out) == expected
    assert len(lines_of(log)) <= 70 * 60 + kills * POPULATION


def test_kills_among_bundles_change_no_result(sweep, out):
    job, log, expected = sweep(seeds=200, runtime="[runtime]\ncheckpoint_seconds = 0.4\n", sleep_seconds=0)
    context, moments = multiprocessing.get_context("forkserver"), random.Random(3)
    context.set_forkserver_preload(["pytest", "notes_hpc.runtime.api", "zarr", "cma"])
    for _ in range(12):
        driver = context.Process(target=run, args=(job, out), kwargs={"executor": "serial"})
        driver.start()
        await_solves(log, moments.randrange(1, 12 * 60))
        driver.kill()
        driver.join()
        assert set(open_results(out).table()["status"]) <= {"done", "stopped"}
    run(job, out, executor="serial")
    assert fingerprint(out) == expected
    assert list(out.glob("bundles/*"))


def test_a_killed_grating_sweep_resumes_to_the_same_bits(real_job, real_results, out):
    command = ["run", real_job, "--out", out, "--set", "runtime.checkpoint_seconds=0"]
    driver = start(*command)
    wait_until(lambda: list(out.glob("checkpoints/*")))
    driver.kill()
    finish(driver, status=-signal.SIGKILL)
    cli(*command)
    assert fingerprint(out) == real_results


@pytest.mark.parametrize("grain", ["population", "run"])
def test_a_dead_ray_workers_task_is_retried(sweep, out, grain):
    job, log, expected = sweep(seeds=10, sleep_seconds=0.003)
    driver = start("run", job, "--out", out, "--executor", "ray", "--workers", 1, "--grain", grain)
    moments, killed = random.Random(1), set()
    while len(killed) < 4:
        [worker] = wait_until(lambda: set(lines_of(log)) - killed)
        await_solves(log, POPULATION + 1)  # deaths with no checkpoint between are blamed on the run
        time.sleep(moments.uniform(0, 0.1))
        os.kill(int(worker), signal.SIGKILL)
        killed.add(worker)
    finish(driver)
    assert fingerprint(out) == expected
    assert len(lines_of(log)) <= 10 * 60 + len(killed) * POPULATION


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_ray_driver_leaves_no_worker_running_and_never_blocks_the_resume(sweep, out):
    job, log, expected = sweep(seeds=6, sleep_seconds=0.005)
    driver = start("run", job, "--out", out, "--executor", "ray", "--workers", 2, "--grain", "run")
    await_solves(log, 30)
    family = psutil.Process(driver.pid).children(recursive=True)
    agents = [process for process in family if "agent" in process.name().lower()]
    driver.kill()
    run(job, out, executor="serial")
    assert fingerprint(out) == expected

    for agent in agents:  # Ray's idle agents take a minute to notice
        with suppress(psutil.NoSuchProcess):
            agent.kill()
    wait_until(lambda: all(map(has_ended, family)))
    finish(driver, status=-signal.SIGKILL)


def test_a_killed_mpi_rank_ends_the_job_and_harms_nothing(sweep, out):
    job, log, expected = sweep(seeds=16, sleep_seconds=0.003)
    moments = random.Random(2)
    for victim in (0, 1, 2):
        launcher = start("run", job, "--out", out, "--grain", "run", launcher=mpiexec(3))
        await_solves(log, moments.randrange(1, 30))
        psutil.Process(launcher.pid).children()[victim].kill()
        assert "best designs" not in finish(launcher, status=None).stdout
    run(job, out, executor="serial")
    assert fingerprint(out) == expected


@pytest.mark.parametrize("everyone", [False, True], ids=["to the driver", "to every process"])
def test_sigterm_reaches_workers_that_own_runs_and_loses_nothing(write_job, out, tmp_path, everyone):
    log = tmp_path / "solves.log"
    job = write_job(STAND_IN + f"[sweep]\nproblem = [{{ log = '{log}', sleep_seconds = 0.1 }}]")
    driver = start("run", job, "--out", out, "--executor", "ray", "--workers", 1, "--grain", "run")
    await_solves(log, POPULATION + 1)
    leader = psutil.Process(driver.pid)
    for process in [leader, *leader.children(recursive=True)] if everyone else [leader]:
        process.terminate()
    assert "progress saved" in finish(driver, status=75).stderr
    assert not list(out.glob("failures/*"))
    if not everyone:  # otherwise Ray may end the worker before its generation does
        assert open_results(out).table()[["status", "solves"]].values.tolist() == [
            ["stopped", len(lines_of(log))]
        ]


def test_a_driver_stops_cleanly_though_the_ray_head_ended_first(write_job, out, tmp_path):
    log = tmp_path / "solves.log"
    job = write_job(STAND_IN + f"[sweep]\nproblem = [{{ log = '{log}', sleep_seconds = 0.1 }}]")
    driver = start("run", job, "--out", out, "--executor", "ray", "--workers", 1, "--grain", "run")
    await_solves(log, POPULATION + 1)
    [head] = [one for one in psutil.Process(driver.pid).children() if one.name() == "gcs_server"]
    head.kill()
    driver.terminate()
    assert "progress saved" in finish(driver, status=75).stderr


@pytest.mark.parametrize("name", ["gcs_server", "raylet"])
def test_a_job_whose_ray_head_dies_stops_and_leaves_no_process(write_job, out, tmp_path, name):
    log, report = tmp_path / "solves.log", tmp_path / "status"
    job = write_job(STAND_IN + f"[sweep]\nproblem = [{{ log = '{log}', sleep_seconds = 0.5 }}]")
    options = ["--executor", "ray", "--workers", 1]
    driver = start("run", job, "--out", out, *options, variables={"NOTES_HPC_STATUS_FILE": str(report)})
    await_solves(log, 1)
    family = psutil.Process(driver.pid).children(recursive=True)
    next(one for one in family if one.name() == name).kill()
    result = finish(driver, status=None)
    assert int(report.read_text() or result.returncode) == 75
    assert not list(out.glob("failures/*"))
    wait_until(lambda: all(map(has_ended, family)), seconds=30)
