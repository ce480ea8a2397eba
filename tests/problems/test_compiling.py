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


def test_a_prepared_beam_compiles_nothing_within_a_gradients_time_limit():
    script = """
import numpy as np
from numba.core.dispatcher import Dispatcher
from notes_hpc import MBBBeam

beam = MBBBeam(width=60, height=20, volume=0.4)
beam.prepare()
del Dispatcher.compile
beam.evaluate_logits_with_gradient(np.zeros((1, 20, 60)))
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
