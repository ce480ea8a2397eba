import subprocess
import sys

KERNELS = """
from notes_hpc.problems.compiling import compiled
from inner import factor

@compiled
def scale(x):
    return factor() * x
"""
INNER = "from notes_hpc.problems.compiling import compiled\n@compiled\ndef factor():\n    return {}\n"


def call(folder):
    script = "from kernels import scale; print(scale(2), scale(0.25), sum(scale.stats.cache_hits.values()))"
    return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=folder, text=True).split()


def test_the_cache_never_serves_the_wrong_code(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "inner.py").write_text(INNER.format(3))
    assert call(tmp_path) == ["6", "0.75", "0"]

    # As when two processes compile different signatures at once, and both take the same file name.
    first, second = sorted(tmp_path.glob("__pycache__/kernels.*.nbc"))
    first.write_bytes(second.read_bytes())
    assert call(tmp_path) == ["6", "0.75", "1"]

    (tmp_path / "inner.py").write_text(INNER.format(5))
    assert call(tmp_path) == ["10", "1.25", "0"]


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
