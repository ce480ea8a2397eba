"""Wall time and CPU time are recorded apart."""

import pytest

from notes_hpc import run

PROBLEM = """
import subprocess, sys, time
import numpy as np
from notes_hpc import Problem

class Slow(Problem):
    maximise = True
    spins: bool
    shape = property(lambda self: (4,))

    def project(self, logits):
        return np.tanh(logits)

    def evaluate(self, designs):
        for _ in designs:
            if self.spins:
                subprocess.run([sys.executable, "-Sc", "import time\\nwhile time.process_time() < 0.1: pass"])
            else:
                time.sleep(0.1)
        return designs.sum(axis=1)
"""


def test_waiting_costs_no_cpu_time_and_a_solver_programs_work_does(write_job, out):
    write_job(PROBLEM, "slow.py")
    search = "[search]\nmethod = 'cma-pixels'\npopulation = 4\nsolves = 8\n"
    job = write_job(f"[problem]\nkind = 'slow:Slow'\n{search}[sweep]\n'problem.spins' = [false, true]")
    results = run(job, out, executor="serial")
    waits, spins = results.table().to_dict("records")
    assert waits["cpu_seconds"] < 0.4 < 0.8 <= waits["seconds"]
    assert spins["cpu_seconds"] >= 0.8
    assert results.history(spins["run"])["cpu_seconds"].sum() == pytest.approx(spins["cpu_seconds"])
