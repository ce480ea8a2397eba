import json
import os
import subprocess
import sys

import numpy as np

# LLVM splits a vector that is wider than the CPU's registers, so either width runs on any machine.
SOLVES = """
import json, sys
import numpy as np
from numba.core import config

usual, config.CPU_FEATURES = config.CPU_FEATURES, {"4": "", "8": "+avx512f"}[sys.argv[1]]
from notes_hpc.numerics.simd import LANES
config.CPU_FEATURES = usual
assert LANES == int(sys.argv[1])

from notes_hpc import ElasticStructure, MBBBeam, Metagrating

light = {"wavelength_nm": 900, "angle_deg": 60, "cells": 32, "orders": 13}
cases = [{"loads": [{"x": 3, "y": y / 4, "force": [y, -1]}]} for y in range(5)]
wall = [{"x": 0, "fix": "xy"}]
found = []
for problem in [
    Metagrating(material=3.6, **light),
    Metagrating(material=[3.6, 0.1], **light),
    Metagrating(material=3.6, incidence_deg=-10, **light),
    Metagrating(material=[3.6, 0.1], incidence_deg=-10, **light | {"orders": 130}),
    MBBBeam(width=12, height=4, volume=0.5),
    ElasticStructure(size=[3, 1], width=69, height=23, volume=0.4, supports=wall, load_cases=cases),
]:
    logits = np.random.default_rng(0).standard_normal((1, *problem.shape))
    objectives, gradients = problem.evaluate_logits_with_gradient(logits)
    found.append([*objectives, *problem.evaluate(problem.project(logits))])
    found.append(gradients.ravel().tolist())
print(json.dumps(found))
"""


def test_the_solvers_agree_at_both_vector_widths():
    narrow, wide = (json.loads(subprocess.check_output([sys.executable, "-c", SOLVES, n])) for n in "48")
    for one, other in zip(narrow, wide, strict=True):
        assert np.isfinite(one).all()
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-9 * np.abs(one).max())


def test_code_for_a_generic_cpu_has_one_width_on_every_node():
    command = [sys.executable, "-c", "from notes_hpc.numerics.simd import LANES; print(LANES)"]
    assert int(subprocess.check_output(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"})) == 4
