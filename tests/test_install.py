"""What a new user does first."""

import pytest
from harness import cli, mpiexec

from notes_hpc import InputError, doctor
from notes_hpc.cli.installing import init
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs
from notes_hpc.problems.self_checks import self_checks


@pytest.mark.parametrize("kind", ["metagrating", "mbb", "elasticity"])
def test_a_starter_job_is_valid_and_never_replaces_a_file(tmp_path, kind):
    init(tmp_path / "new", kind)
    job = tmp_path / "new" / "job.toml"
    assert {run.case.kind.name for run in plan_runs(load_job(job))} == {kind}
    job.write_text("mine")
    with pytest.raises(InputError, match="File exists"):
        init(job, kind)
    assert job.read_text() == "mine"


def test_doctor_solves_with_every_solver_and_counts_the_ranks():
    printed = cli("doctor", launcher=mpiexec(2)).stdout
    assert printed.count("world size 2;") == 1
    assert printed.count(" ok: ") == 4


def test_doctor_tells_a_wrong_answer_from_a_missing_extra(monkeypatch):
    beam = self_checks()["beam, direct"]
    doubtful = {
        "wrong": beam._replace(expected=400),
        "absent": beam._replace(needs=("more", "no_such_module")),
    }
    monkeypatch.setattr(doctor, "self_checks", lambda: doubtful)
    monkeypatch.setattr(doctor, "_mpi", lambda world: "left alone, for the tests that start it")
    *_, wrong, absent = doctor.examine()
    assert wrong.failed
    assert "should give 400" in wrong.text
    assert not absent.failed
    assert "pip install no_such_module" in absent.text
