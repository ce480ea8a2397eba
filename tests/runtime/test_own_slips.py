"""Slips in a user's own problem give the right result, or a message before any solve is spent."""

import numpy as np
import pytest

from notes_hpc import InputError, evaluate, run
from notes_hpc.results.reader import read_runs
from notes_hpc.results.store import Store
from notes_hpc.results.summary import summarise

PLAIN = """
import numpy as np
from notes_hpc import Problem

class Plain(Problem):
    maximise = False

    @property
    def shape(self):
        return (4,)

    def project(self, logits):
        return 0.5 + 0.5 * np.tanh(logits / 2)

    def evaluate(self, designs):
        if (designs[:, 0] > 0.8).any():
            raise np.linalg.LinAlgError
        return ((designs - 0.25) ** 2).sum(axis=1)

class Mine(Plain):
"""
IN_PLACE = """
    def project(self, logits):
        logits /= 2
        return list(0.5 + 0.5 * np.tanh(logits))

    def evaluate(self, designs):
        fails = (designs[:, 0] > 0.8).any()
        designs -= 0.25
        if fails:
            raise np.linalg.LinAlgError
        return (designs**2).sum(axis=1)

    def assess(self, design, objective):
        design *= 2
        return {"max. size": design.max()}
"""


@pytest.fixture
def job_with(write_job, tmp_path):
    def write(methods):
        (tmp_path / "mine.py").write_text(PLAIN + methods)
        search = "search = { method = 'cma-pixels', solves = 60 }"
        return write_job(f"problem.kind = 'mine:Mine'\n{search}\nsweep.seed = [0, 1]")

    return write


def test_working_in_place_changes_no_result_and_a_dotted_metric_splits_no_summary(job_with, tmp_path, out):
    plain = run(job_with("    pass"), tmp_path / "plain", executor="serial")
    results = run(job_with(IN_PLACE), out, executor="serial")
    for one, other in zip(plain.table()["run"], results.table()["run"], strict=True):
        assert np.array_equal(plain.design(one), results.design(other))
        np.testing.assert_array_equal(plain.history(one)["objectives"], results.history(other)["objectives"])
    assert summarise(read_runs(Store.open(out)))["runs"].tolist() == [2]


def test_evaluate_leaves_a_failed_solve_empty(job_with, tmp_path):
    np.save(tmp_path / "a.npy", [[0.5] * 4, [1] * 4])
    table = evaluate(job_with(IN_PLACE), tmp_path / "a.npy")
    np.testing.assert_array_equal(table[["objective", "fill"]], [[0.25, 0.5], [np.nan, 1]])


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("def shape(self): return (4,)", "shape must be a property"),
        ("shape = property(lambda self: (np.int64(4),))", "tuple of positive int"),
        ("def cost(self): return 0.1", "must give a notes_hpc.Cost"),
    ],
)
def test_a_wrong_description_is_refused_before_any_work(job_with, out, method, cause):
    with pytest.raises(InputError, match=cause):
        run(job_with(f"    {method}"), out)
    assert not out.exists()


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("def project(self, logits): return logits[:, :2]", "project gave shape (20, 2)"),
        ("def evaluate(self, designs): return 1j * designs[:, 0]", "a real number for each"),
    ],
)
def test_a_wrong_array_fails_the_run_at_its_first_solve(job_with, out, method, cause):
    table = run(job_with(f"    {method}"), out, executor="serial").table()
    assert [cause in error for error in table["error"]] == [True, True]
    assert not table["solves"].any()
