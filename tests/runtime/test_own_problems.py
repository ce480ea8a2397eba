"""The guide's own files, with datasets, rounds of retraining and every executor."""

import re
import shutil

import numpy as np
import pytest
from harness import ROOT, cli, fingerprint, mpiexec

from notes_hpc import InputError, RunError, open_results, run
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs, recipes_of
from notes_hpc.problems.dataset import Samples
from notes_hpc.results import timings
from notes_hpc.results.record import read_arrays, read_attributes
from notes_hpc.runtime.launch import Launch
from notes_hpc.runtime.slurm.site import Site
from notes_hpc.runtime.slurm.submit import submit
from notes_hpc.runtime.work import Work

HEAT_SINK = ROOT / "jobs/heat-sink/heat-sink.toml"
SMALL = {
    "problem.cells": 16,
    "dataset.batches": 3,
    "dataset.starts": 2,
    "dataset.solves": 40,
    "dataset.rounds": 1,
    "dataset.searches": 3,
    "dataset.search_solves": 40,
    "training.steps": 150,
    "training.latent_size": 8,
    "training.cells_per_step": 128,
    "search.method": "notes",
    "search.solves": 100,
    "sweep.seed": [0, 1],
}
READS_A_FILE = """
    def model_post_init(self, context):
        from notes_hpc import locate_file
        locate_file("notes.txt").read_text()
"""
SMALL_OPTIONS = [part for key, value in SMALL.items() for part in ("--set", f"{key}={value}")]


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    return run(HEAT_SINK, tmp_path_factory.mktemp("sink"), executor="serial", overrides=SMALL)


def test_the_heat_sink_is_short_and_the_package_never_mentions_it():
    source = HEAT_SINK.with_name("heat_sink.py").read_text()
    assert len(source.splitlines()) < 80
    assert not [
        path
        for path in (ROOT / "notes_hpc").rglob("*.py")
        if re.search(r"heat.?sink", path.read_text(), re.IGNORECASE)
    ]


def test_the_heat_sinks_gradient_is_that_of_its_objective():
    problem = plan_runs(load_job(HEAT_SINK, SMALL))[0].case.problem
    logits, direction = np.random.default_rng(0).standard_normal((2, 1, 16, 16))
    _, gradient = problem.evaluate_logits_with_gradient(logits)
    above, below = (problem.evaluate(problem.project(logits + step * direction))[0] for step in (1e-4, -1e-4))
    assert (gradient * direction).sum() == pytest.approx((above - below) / 2e-4, rel=1e-6)
    assert problem.project(logits).mean() == pytest.approx(0.3)


def test_the_heat_sink_beats_cma_on_its_cells_with_its_data_paid_for(serial, out):
    all_solves = 3 * 2 * 40 + 3 * 40 + 100
    rival = {"search.method": "cma-pixels", "search.solves": all_solves}
    pixels = run(HEAT_SINK, out, executor="serial", overrides=SMALL | rival)
    assert serial.table()["objective"].max() < 0.8 * pixels.table()["objective"].min()


def test_a_round_adds_its_results_and_all_its_costs_to_the_data(serial):
    work = Work(HEAT_SINK, serial.folder, SMALL)
    [model] = recipes_of(work.runs)
    first, last = (work.store.path("datasets", one.key) for one in (model.dataset.first, model.dataset))
    rounds = open_results(serial.folder / "rounds")
    found = [rounds.design(search.id) for search in model.dataset.round.searches]
    expected = np.concatenate([read_arrays(first)["designs"], found], dtype=np.float32)
    assert np.array_equal(Samples.from_arrays(read_arrays(last)).designs, expected)
    assert len(serial.table()) == 2

    earlier_model = work.model_path(model.dataset.round.model).read_bytes()
    seconds = read_attributes(first)["seconds"] + timings.read_training_seconds(work.store, earlier_model)
    assert read_attributes(last)["seconds"] == pytest.approx(seconds + rounds.table()["cpu_seconds"].sum())
    assert read_attributes(last)["search_solves"] == rounds.table()["solves"].sum() == 120


def test_ray_gives_the_same_results(serial, out):
    run(HEAT_SINK, out, executor="ray", workers=2, overrides=SMALL)
    assert fingerprint(out) == fingerprint(serial.folder)


def test_mpi_and_shares_give_the_same_results(serial, out):
    cli("run", HEAT_SINK, "--out", out, "--share", "0/2", *SMALL_OPTIONS, launcher=mpiexec(3))
    assert len(open_results(out).table()) == 1
    cli("run", HEAT_SINK, "--out", out, "--share", "1/2", *SMALL_OPTIONS)
    assert fingerprint(out) == fingerprint(serial.folder)


def test_submit_runs_the_rounds_in_the_dataset_job(out):
    work = Work(HEAT_SINK, out, SMALL | {"dataset.rounds": 2})
    *scripts, summary = submit(work, Site(), Launch(), dry_run=True)
    assert [re.search(r"job-name=heat-sink-(\w+)", one)[1] for one in scripts] == ["dataset", "train", "runs"]
    assert "3 datasets, 3 decoders, 6 searches for data (240 solves)" in summary


def test_ranges_let_a_sweep_share_one_dataset_whatever_its_points(tmp_path):
    job = shutil.copytree(HEAT_SINK.parent, tmp_path / "sink") / HEAT_SINK.name
    job.with_name("notes.txt").write_text("an input")
    with job.with_name("heat_sink.py").open("a") as module:
        module.write(READS_A_FILE)

    def recipes(volumes, **dataset):
        overrides = SMALL | {"dataset.rounds": 0, "sweep.problem.volume": volumes, "dataset": dataset}
        return [model.dataset.recipe for model in recipes_of(plan_runs(load_job(job, overrides)))]

    assert len(recipes([0.2, 0.4])) == 2
    [one], [other] = (recipes(volumes, ranges={"volume": [0.2, 0.4]}) for volumes in ([0.2, 0.4], [0.35]))
    samples = one.generate(0)
    assert samples.designs.mean(axis=(1, 2)) == pytest.approx(samples.conditions["volume"], rel=1e-5)
    assert np.ptp(samples.conditions["volume"]) > 0.01
    assert np.array_equal(one.variants(samples.designs), other.variants(samples.designs))


def test_a_failed_round_stops_the_job_which_then_resumes_to_the_same_results(write_job, tmp_path, out):
    job = write_job(f"""
        [problem]
        kind = "standin:Match"
        fault = "slip"
        trigger = "{tmp_path / "trigger"}"
        [dataset]
        recipe = "smooth"
        rounds = 2
        searches = 2
        search_solves = 20
        [training]
        steps = 5
        [search]
        method = "notes"
        solves = 20""")
    whole = run(job, tmp_path / "whole", executor="serial").folder
    run(job, out, executor="serial", overrides={"dataset.rounds": 1})
    for path in out.glob("runs/*"):
        path.unlink()
    (tmp_path / "trigger").touch()
    with pytest.raises(RunError, match="2 of the searches of round 2 failed"):
        run(job, out, executor="serial")
    (tmp_path / "trigger").unlink()
    before = {path: path.stat().st_mtime_ns for path in [*out.glob("models/*"), *out.glob("rounds/runs/*")]}
    assert fingerprint(run(job, out, executor="serial").folder) == fingerprint(whole)
    assert {path: path.stat().st_mtime_ns for path in before} == before
    # The smooth shapes only served the first decoder.
    assert sorted(read_attributes(path)["designs"] for path in out.glob("datasets/*.zip")) == [2, 4, 256]


def test_an_external_program_is_solved_hashed_and_frozen(tmp_path, out):
    folder = shutil.copytree(ROOT / "jobs/external-solver", tmp_path / "fin")
    small = {"dataset.search_solves": 8, "search.solves": 16, "search.population": 4, "training.steps": 20}
    results = run(folder / "fin.toml", out, executor="serial", overrides=small | {"search.method": "notes"})
    assert results.table()[["status", "failed_solves"]].to_numpy().tolist() == [["done", 0]]

    work = Work(folder / "fin.toml", out, {"problem.cells": 2000, "problem.price": 0})
    # A uniform fin sheds sqrt(h k) tanh(sqrt(h / k)).
    assert work.runs[0].case.problem.score(np.ones(2000)) == pytest.approx(2 * np.tanh(2), rel=1e-3)
    work.freeze()
    (folder / "fin_solver.py").write_text("raise SystemExit('no licence')")
    broken = Work(folder / "fin.toml", out, {"problem.cells": 2000, "problem.price": 0})
    assert broken.key != work.key == Work(work.frozen_path, out, None).key
    with pytest.raises(RunError, match="no licence"):
        broken.runs[0].case.problem.score(np.ones(2000))


def test_submit_refuses_a_problem_that_is_not_installed(out, monkeypatch):
    def refuse(problem):
        raise InputError("no solver here")

    work = Work(HEAT_SINK, out, SMALL)
    monkeypatch.setattr(type(work.runs[0].case.problem), "check_installed", refuse)
    with pytest.raises(InputError, match="no solver here"):
        list(submit(work, Site(), Launch(), dry_run=True))
