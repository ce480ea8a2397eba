import os
import subprocess
import sys

import pytest
from harness import ROOT, cli, read_only

from notes_hpc import open_results

COMPILED = "from notes_hpc.numerics.compiling import compiled\n"
SOURCES = {
    "solver/kernels.py": f"{COMPILED}from toy.shared import inner\n"
    "@compiled\ndef scale(x):\n    return inner.factor() * x\n",
    "solver/unrelated.py": "",
    "shared/inner.py": f"{COMPILED}from ..sizes import SIZE\n@compiled\ndef factor():\n    return SIZE\n",
    "sizes.py": "SIZE = 3\n",
}
CALL = """
from toy.solver.kernels import scale
print(scale(2), scale(0.25), sum(scale.stats.cache_hits.values()))
"""


@pytest.fixture
def toy(tmp_path):
    for name, source in SOURCES.items():
        path = tmp_path / "toy" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    return tmp_path / "toy"


def call(toy, launcher=(), **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    command = [*launcher, sys.executable, "-B", "-c", CALL]
    return subprocess.check_output(command, cwd=toy.parent, env=environment, text=True).split()


def test_the_cache_never_serves_the_wrong_code_and_outlives_unrelated_edits(toy):
    assert call(toy) == ["6", "0.75", "0"]

    # As when two processes compile different signatures at once, and both take the same file name.
    first, second = sorted(toy.glob("solver/__pycache__/kernels.*.nbc"))
    first.write_bytes(second.read_bytes())
    (toy / "solver/unrelated.py").write_text("EDITED = True")
    assert call(toy) == ["6", "0.75", "1"]

    (toy / "sizes.py").write_text("SIZE = 5\n")
    assert call(toy) == ["10", "1.25", "0"]


@pytest.fixture
def container(tmp_path):
    """The variables of a user whose home folder is about to be read-only."""
    for name in ("home", "tmp"):
        (tmp_path / name).mkdir()
    home = str(tmp_path / "home")
    return {"HOME": home, "XDG_CACHE_HOME": home, "TMPDIR": str(tmp_path / "tmp"), "NUMBA_CACHE_DIR": ""}


def test_the_cache_of_last_resort_is_used_only_while_it_is_private(toy, tmp_path, container):
    launcher = read_only(toy, container["HOME"])
    assert [call(toy, launcher, **container)[2] for _ in range(2)] == ["0", "2"]
    [folder] = (tmp_path / "tmp").iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert call(toy, launcher, **container) == ["6", "0.75", "0"]


def test_a_job_runs_with_the_install_and_the_home_folder_read_only(write_job, out, container):
    job = write_job("""
        problem = { kind = "metagrating", wavelength_nm = 900, angle_deg = 60, material = 3.6, orders = 8 }
        search.solves = 40""")
    launcher = read_only(ROOT / "notes_hpc", sys.prefix, container["HOME"])
    cli("run", job, "--out", out, "--executor", "serial", launcher=launcher, variables=container)
    assert open_results(out).table()["status"].tolist() == ["done"]
    assert (out / "best.png").exists()


def test_a_prepared_structure_compiles_nothing_within_a_solves_time_limit():
    script = """
import numpy as np
from numba.core.dispatcher import Dispatcher
from notes_hpc.problems.elasticity.problem import ElasticStructure

cases = [{"loads": [{"x": 3, "y": y, "force": [0, -1]}]} for y in (0, 1)]
wall = [{"x": 0, "fix": "xy"}]
part = ElasticStructure(size=[3, 1], width=60, height=20, volume=0.4, supports=wall, load_cases=cases)
part.prepare()
del Dispatcher.compile
part.evaluate_logits_with_gradient(np.zeros((1, 20, 60)))
severed = np.ones((1, 20, 60))
severed[..., 20:40] = 0
assert np.isfinite(part.evaluate(severed))
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
