"""A result depends on its settings and seed alone, wherever and in however many pieces it ran."""

import pytest
from harness import SHARED_SOLVES, STAND_IN, cli, fingerprint, finish, lines_of, mpiexec, start, wait_until
from hypothesis import given
from hypothesis import strategies as st

from notes_hpc import open_results, run
from notes_hpc.results.store import Store
from notes_hpc.results.timings import read_usage
from notes_hpc.runtime.driver import Driver
from notes_hpc.runtime.executors.base import SerialExecutor
from notes_hpc.runtime.solve_tasks import chunk_sizes


@pytest.mark.parametrize(
    ("executor", "processes", "grain"),
    [
        ("serial", 1, "run"),
        ("ray", 1, "auto"),
        ("ray", 2, "population"),
        ("ray", 2, "run"),
        ("mpi", 2, "run"),
        ("mpi", 3, "run"),
        ("mpi", 3, "population"),
        ("mpi", 5, "population"),
    ],
)
def test_results_are_identical(real_job, real_results, out, executor, processes, grain):
    options = ["--executor", executor, "--workers", processes] if executor != "mpi" else []
    launcher = mpiexec(processes) if executor == "mpi" else ()
    cli("run", real_job, "--out", out, "--grain", grain, *options, launcher=launcher)
    assert fingerprint(out) == real_results
    [usage] = read_usage(Store.open(out))
    assert (usage.executor, usage.workers) == (executor, processes - (executor == "mpi"))
    assert 0 < usage.busy_fraction <= 1


def test_groups_of_ranks_share_petsc_solves_beside_lone_ranks(write_job, out, tmp_path):
    job = write_job(SHARED_SOLVES)
    cli("run", job, "--out", out, launcher=mpiexec(5))
    cli("run", job, "--out", tmp_path / "fewer", launcher=mpiexec(3))
    assert fingerprint(out) == fingerprint(tmp_path / "fewer")
    results = open_results(out)
    alone, shared = (results.history(run_id)["objectives"] for run_id in results.table()["run"])
    assert shared == pytest.approx(alone, rel=1e-6)


def test_two_drivers_on_the_same_runs_solve_each_once(write_job, out, tmp_path):
    log = tmp_path / "solves.log"
    job = write_job(STAND_IN + "[sweep]\nseed = { count = 4 }")
    command = ["run", job, "--out", out, "--set", f"problem.log={log}", "--set", "problem.sleep_seconds=0.02"]
    drivers = [start(*command), start(*command)]
    assert finish(drivers[0]).stdout == finish(drivers[1]).stdout
    assert len(lines_of(log)) == 4 * 60
    assert len(fingerprint(out)) == 4


def test_one_generation_is_spread_over_all_ranks_and_dear_runs_start_first(write_job, out, tmp_path):
    cheap, dear = tmp_path / "cheap.log", tmp_path / "dear.log"
    sweep = f"[sweep]\nproblem = [{{ log = '{cheap}' }}, {{ log = '{dear}', forecast_seconds = 1.0 }}]"
    job = write_job(STAND_IN + sweep)
    run(job, tmp_path / "serial", executor="serial")
    assert dear.stat().st_mtime_ns < cheap.stat().st_mtime_ns

    for log in (cheap, dear):
        log.unlink()
    cli("run", job, "--out", out, launcher=mpiexec(4))
    assert len(set(lines_of(dear))) == 3
    assert len(set(lines_of(cheap))) == 1


def test_the_last_scattered_runs_start_together(write_job, out, monkeypatch):
    events = []
    start_run, collect = Driver._start, SerialExecutor.collect
    monkeypatch.setattr(SerialExecutor, "regroup", lambda self, ranks: setattr(self, "workers", 4))
    monkeypatch.setattr(Driver, "_start", lambda *call: (events.append("start"), start_run(*call))[1])
    monkeypatch.setattr(SerialExecutor, "collect", lambda *call: (events.append("wait"), collect(*call))[1])
    run(write_job(STAND_IN + "[sweep]\nseed = { count = 3 }"), out, executor="serial")
    assert events[:4] == ["start", "start", "start", "wait"]


def test_a_larger_budget_continues_stored_runs(write_job, out, tmp_path):
    log = tmp_path / "solves.log"
    logged = {"problem.log": str(log)}
    run(write_job(), out, overrides=logged)
    continued = run(write_job(), out, overrides=logged | {"search.solves": 100})
    assert len(lines_of(log)) == 100
    fresh = run(write_job(), tmp_path / "fresh", overrides=logged | {"search.solves": 100})
    [run_id] = fresh.table()["run"]
    assert continued.history(run_id)["objectives"].tolist() == fresh.history(run_id)["objectives"].tolist()
    assert continued.table()["solves"].tolist() == [60, 100]


def test_a_world_smaller_than_the_step_is_refused(write_job, out):
    result = cli("run", write_job(), "--out", out, variables={"SLURM_STEP_NUM_TASKS": "4"}, status=2)
    assert "MPI sees a world of 1" in result.stderr


def test_bad_input_releases_every_rank(write_job, out):
    result = cli("run", write_job(), "--out", out, "--set", "search.solves=0", launcher=mpiexec(3), status=2)
    assert result.stderr.count("solves = 0") == 1


def test_status_reads_a_live_store(write_job, out):
    job = write_job(STAND_IN + "[runtime]\ncheckpoint_seconds = 0\n[sweep]\nseed = [0, 1]")
    driver = start(
        "run",
        job,
        "--out",
        out,
        "--executor",
        "serial",
        "--set",
        "problem.sleep_seconds=0.1",
        "--set",
        "search.solves=5000",
    )
    wait_until(lambda: list(out.glob("checkpoints/*")))
    live = cli("status", out).stdout
    driver.terminate()
    finish(driver, status=75)
    assert "0 done, 1 running, 0 stopped, 1 pending" in live
    assert "at this pace" in live
    assert "0 running, 1 stopped" in cli("status", out).stdout
    assert open_results(out).table()["status"].tolist() == ["stopped"]


@given(st.integers(1, 300), st.integers(1, 40), st.sampled_from([0.0, 1.0]))
def test_chunks_cover_a_generation_and_reach_every_worker(count, workers, solve_seconds):
    sizes = chunk_sizes(count, workers, solve_seconds)
    assert sum(sizes) == count
    assert min(sizes) >= 1
    assert len(sizes) >= min(count, workers)
    assert sizes[0] == max(sizes)
