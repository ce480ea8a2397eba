"""Jobs as dictionaries, with problem objects in them."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from harness import LOCAL_MPI, fingerprint, mpiexec

from notes_hpc import InputError, MBBBeam, Problem, evaluate, run
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs

SEARCH = {"method": "cma-pixels", "solves": 8, "population": 4}
SCRIPT = """
import dataclasses, enum, functools, sys
import numpy as np
from pydantic import field_validator
from scipy.special import expit
from notes_hpc import Problem, run
import weights

TARGET = np.linspace(0, 1, 4)
NAMES = {"a", "b", "c", "d"}

class Norm(enum.Enum):
    SQUARE = 2

@dataclasses.dataclass
class Offset:
    size: float = 0.0

@functools.cache
def power():
    return Norm.SQUARE.value

class Bowl(Problem):
    maximise = False
    cells: int = 4
    _scale: float = 1.0

    @field_validator("cells")
    @classmethod
    def _check(cls, cells):
        return cells

    @property
    def shape(self):
        return (self.cells,)

    def project(self, logits):
        return expit(logits)

    def evaluate(self, designs):
        from lazy import floor
        errors = weights.of(designs) * abs(designs - TARGET) ** power()
        return self._scale * errors.sum(axis=1) + Offset().size + floor + len(NAMES)

job = {"problem": Bowl(), "search": {"method": "cma-pixels", "solves": 40}, "sweep": {"seed": range(2)}}
print(*run(job, *sys.argv[2:], executor=sys.argv[1], workers=1).table()["run"])
"""


def level_class(level):
    class Level(Problem):
        maximise = False
        scale: float = 1.0
        _offset: float = 0.0
        shape = property(lambda self: (4,))

        def project(self, logits):
            return 0.5 + 0.5 * np.tanh(logits)

        def evaluate(self, designs):
            return np.full(len(designs), self.scale * level + self._offset)

    return Level


def ids(job):
    return [one.id for one in plan_runs(load_job(job))]


def test_a_scripts_class_resumes_and_runs_alike_on_every_executor(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "weights.py").write_text("def of(designs):\n    return 2\n")
    (tmp_path / "lazy.py").write_text("floor = 1\n")

    def script(*arguments, launcher=()):
        command = [*launcher, sys.executable, "-B", "script.py", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | LOCAL_MPI, text=True).split()

    first = script("serial")
    [store] = tmp_path.glob("out/Bowl-*")
    script("ray", "ray")
    script("mpi", "mpi", launcher=mpiexec(2))
    assert fingerprint(tmp_path / "ray") == fingerprint(tmp_path / "mpi") == fingerprint(store)

    (tmp_path / "script.py").write_text(f"# A comment moves every line.\n{SCRIPT}")
    assert script("serial") == first
    (tmp_path / "lazy.py").write_text("floor = 2\n")
    assert len(script("serial")) == 4
    with pytest.raises(InputError, match="run that script again"):
        load_job(next(store.glob("jobs/*")))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("axis=1", "axis=-1"),
        ("linspace(0, 1", "linspace(0, 2"),
        ("SQUARE = 2", "SQUARE = 3"),
        ("size: float = 0.0", "size: float = 0.5"),
        ("_scale: float = 1.0", "_scale: float = 2.0"),
        ("maximise = False", "maximise = True"),
        ("import expit", "import ndtr as expit"),
        ("return Norm", "return 2 * Norm"),
    ],
)
def test_the_ids_of_a_notebooks_class_follow_all_that_it_uses(old, new):
    def ids_after(cell):
        namespace = {"__name__": "__main__"}
        exec(cell.replace("import weights", "").partition("print(")[0], namespace)
        return ids(namespace["job"])

    assert ids_after(SCRIPT) == ids_after(SCRIPT) != ids_after(SCRIPT.replace(old, new))


def test_a_built_in_object_gives_the_runs_of_its_table(write_job):
    path = write_job('problem = { kind = "mbb", width = 48, height = 16, volume = 0.4 }\nsearch.solves = 50')
    beam = MBBBeam(width=48, height=16, volume=0.4)
    assert ids({"problem": beam, "search": {"solves": np.int64(50)}}) == ids(path)
    replaced = load_job(write_job('problem = { kind = "metagrating", orders = 9 }'), {"problem": beam})
    assert plan_runs(replaced)[0].case.problem == beam


def test_objects_can_be_swept_timed_and_evaluated(tmp_path, out):
    sweep = {"problem": [level_class(1)(), level_class(10)()], "problem.scale": [1, 2]}
    job = {"search": SEARCH, "sweep": sweep, "runtime": {"solve_timeout_seconds": 60}}
    assert sorted(run(job, out, executor="serial").table()["objective"]) == [1, 2, 10, 20]
    np.save(tmp_path / "a.npy", np.ones(4))
    assert evaluate({"problem": level_class(3)(scale=2)}, tmp_path / "a.npy")["objective"].tolist() == [6]


def test_each_problem_has_a_default_store_that_grows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    level = level_class(1)
    jobs = [(level(), 1), (level(scale=2), 1), (level(), 2)]
    results = [
        run({"problem": one, "search": SEARCH, "sweep": {"seed": {"count": seeds}}}, executor="serial")
        for one, seeds in jobs
    ]
    assert [one.table()["objective"].tolist() for one in results] == [[1, 1], [2], [1, 1]]


def test_what_a_job_cannot_keep_is_refused(out):
    changed = level_class(1)()
    changed._offset = 5.0
    for job, cause in [
        ({"problem": changed}, "_offset has changed"),
        ({"problem": level_class(threading.Lock())()}, "cannot be sent to workers"),
        ({"problem": {"kind": "mbb", "width": object()}}, "problem.width = .* cannot hold"),
        ({1: 2}, "keys must be text"),
        (changed, "a job is a path, or a dictionary"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(job, out)
    assert not out.exists()
