import os
import subprocess
import sys

import pytest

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


def call(toy, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    command = [sys.executable, "-B", "-c", CALL]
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


def test_a_prepared_structure_compiles_nothing_within_a_solves_time_limit():
    script = """
import numpy as np
from numba.core.dispatcher import Dispatcher
from notes_hpc.problems.elasticity.described import ElasticStructure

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
