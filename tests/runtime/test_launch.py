"""What a process makes of the place that it was started in."""

import os
import sys

import numpy as np
import pytest
from harness import STAND_IN, cli

from notes_hpc import InputError, MBBBeam, open_results, run
from notes_hpc.numerics import memory
from notes_hpc.runtime import resources
from notes_hpc.runtime.launch import Launch


def test_an_interactive_shell_of_several_tasks_is_no_mpi_job(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    monkeypatch.setenv("SLURM_PTY_PORT", "1")
    monkeypatch.setattr(os, "isatty", lambda descriptor: True)
    assert Launch().mpi_world() is None


def test_mpi4py_without_its_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(InputError, match="no MPI library"):
        Launch(executor="mpi").mpi_world()


def test_a_job_whose_solver_is_not_installed_is_refused_before_any_run(write_job, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "petsc4py", None)
    beam = "kind = 'mbb'\nwidth = 48\nheight = 16\nvolume = 0.5\nsolver = 'petsc'"
    with pytest.raises(InputError, match="petsc4py"):
        run(write_job(f"[problem]\n{beam}\n[search]\nmethod = 'cma-pixels'\nsolves = 4"), out)
    assert not out.exists()


def test_control_groups_bound_cores_and_memory(tmp_path, monkeypatch):
    (tmp_path / "job" / "step").mkdir(parents=True)
    files = {
        "own": "0::/job/step",
        "job/step/cpu.max": "max 100000",
        "job/step/memory.max": "max",
        "job/cpu.max": "250000 100000",
        "job/memory.max": "123456",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    assert (resources.local_cpus(), memory.local_memory_bytes()) == (3, 123456)
    with pytest.raises(InputError, match=r"77 x 31 needs about .* this machine has 0\.0 GB"):
        MBBBeam(width=77, height=31, volume=0.5).evaluate(np.ones((1, 31, 77)))


def test_a_timed_solve_takes_any_limit_and_imports_only_from_where_its_parent_does(
    write_job, out, monkeypatch
):
    job = write_job(STAND_IN + "[runtime]\nsolve_timeout_seconds = 1e300")
    (job.parent / "elsewhere").mkdir()
    (job.parent / "elsewhere" / "pydantic.py").write_text("raise SystemExit")
    monkeypatch.chdir(job.parent / "elsewhere")
    # As the installed command does, which leaves the working folder off its path.
    cli("run", job, "--out", out, launcher=["sh", "-c", 'exec "$0" -P "$@"'])
    assert open_results(out).table()["status"].tolist() == ["done"]
