"""The local modules behind a `module:Class` problem enter its ids, are frozen with it and reach workers."""

import importlib
import shutil
import sys

import pytest
from harness import cli, fingerprint, mpiexec

from notes_hpc import InputError, run
from notes_hpc.report.study import Study
from notes_hpc.results.reader import read_runs
from notes_hpc.results.store import Store
from notes_hpc.results.summary import summarise
from notes_hpc.runtime.work import Work
from notes_hpc.settings import digest

JOB = 'problem.kind = "flat:Flat"\nsearch = { method = "cma-pixels", solves = 8, population = 4 }\n'
PROBLEM = """
import importlib, json, pathlib, sys
import numpy as np
from notes_hpc import Problem
{top}

class Flat(Problem):
    maximise = True
    shape = property(lambda self: (4,))

    def project(self, logits):
        return 0.5 + 0.5 * np.tanh(logits)

    def evaluate(self, designs):
        {inside}
        return np.full(len(designs), float(level.VALUE))
"""
LIBRARY = "sys.path.insert(0, str(pathlib.Path(__file__).parent.parent / 'lib'))"
# The problem's imports at its top and in its method, the file that holds VALUE, and the files between.
ROUTES = {
    "direct": ("import level", "", "level.py", {}),
    "in a function": ("", "import level", "level.py", {}),
    "indirect": ("from step import level", "", "level.py", {"step.py": "import level, flat"}),
    "package": (
        "",
        "from lab import level",
        "lab/deep/value.py",
        {"lab/__init__.py": "", "lab/level.py": "from .deep.value import VALUE"},
    ),
    "star": ("from lab import *", "", "lab/level.py", {"lab/__init__.py": "__all__ = ['level']"}),
    "computed name": ("", "level = importlib.import_module(f'lev{\"el\"}')", "level.py", {}),
    "relative name": (
        "from lab import level",
        "",
        "lab/low.py",
        {"lab/__init__.py": "from importlib import import_module\nlevel = import_module('.low', __name__)"},
    ),
    "other folder": (f"{LIBRARY}\nimport level", "", "../lib/level.py", {}),
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes a job that reaches VALUE by one of the routes. Gives the job, and the file that holds VALUE."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def write(route):
        top, inside, holder, between = ROUTES[route]
        files = {"job.toml": JOB, "flat.py": PROBLEM.format(top=top, inside=inside), holder: "VALUE = 1"}
        for name, text in (files | between).items():
            path = tmp_path / "project" / "job" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return tmp_path / "project/job/job.toml", tmp_path / "project/job" / holder

    yield write
    sys.modules.pop("level", None)


@pytest.mark.parametrize("route", ROUTES)
def test_an_edit_gives_new_runs_and_the_frozen_job_keeps_the_old_code(project, tmp_path, out, route):
    job, holder = project(route)
    run(job, out, executor="serial")
    [frozen] = out.glob("jobs/*")
    job.with_name("plots.py").write_text("raise SystemExit('no part of the problem')")
    assert run(job, out, executor="serial").table()["objective"].tolist() == [1]

    holder.write_text("VALUE = 2")  # of the same size and within a second, which fools Python's own cache
    table = run(job, out, executor="serial", overrides={"sweep.seed": [0, 1]}).table()
    assert sorted(table.groupby("problem.source_digest")["objective"].agg(list)) == [[1], [2, 2]]
    assert sorted(summarise(read_runs(Store.open(out)))["mean"]) == [1, 2]
    assert sorted(group.median for group in Study(Store.open(out), {}).groups) == [1, 2]

    shutil.rmtree(tmp_path / "project")
    again = run(frozen, tmp_path / "again", executor="serial").table()
    assert again["run"].tolist() == table.query("objective == 1")["run"].tolist()
    assert again["objective"].tolist() == [1]


def test_workers_run_the_frozen_modules_with_no_file_to_read(project, tmp_path, out):
    job, _ = project("package")
    overrides = {"sweep.seed": [0, 1], "runtime.solve_timeout_seconds": 60}
    expected = fingerprint(run(job, out, executor="serial", overrides=overrides).folder)
    [frozen] = out.glob("jobs/*")
    shutil.rmtree(tmp_path / "project")
    cli("run", frozen, "--out", tmp_path / "mpi", launcher=mpiexec(2))
    assert fingerprint(tmp_path / "mpi") == expected


def test_the_child_that_times_solves_sees_an_edit_too(project, out):
    job, holder = project("in a function")
    for value in (3, 4):
        holder.write_text(f"VALUE = {value}")
        results = run(job, out, executor="serial", overrides={"runtime.solve_timeout_seconds": 60})
    assert sorted(results.table()["objective"]) == [3, 4]


def test_a_module_that_the_caller_imported_is_read_again_and_then_put_back(project, out):
    job, holder = project("direct")
    sys.path.insert(0, str(job.parent))
    theirs = importlib.import_module("level")
    holder.write_text("VALUE = 25")
    assert run(job, out, executor="serial").table()["objective"].tolist() == [25]
    assert theirs.VALUE == 1
    assert importlib.reload(theirs).VALUE == 25


def test_a_problem_with_no_local_imports_is_known_by_its_one_file(project, out):
    job, _ = project("direct")
    job.with_name("json.py").write_text("raise SystemExit('the standard library comes first')")
    job.with_name("flat.py").write_text(text := PROBLEM.format(top="", inside=""))
    assert Work(job, out, None).job.kind("flat:Flat").source_digest == digest(text.encode())


def test_a_path_that_is_extended_only_during_a_solve_is_refused(project, out):
    job, _ = project("other folder")
    job.with_name("flat.py").write_text(PROBLEM.format(top="", inside=f"{LIBRARY}; import level"))
    with pytest.raises(InputError, match=r"changes sys\.path inside evaluate"):
        run(job, out)
