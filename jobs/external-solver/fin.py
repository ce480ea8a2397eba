"""A cooling fin's thickness along its length, solved by another program."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import expit

from notes_hpc import Cost, Problem, RunError, locate_file


class Fin(Problem):
    maximise = True
    objective_name = "heat shed, less the metal's price"

    cells: int = 32
    price: float = 1.0

    def model_post_init(self, context):
        # A located file enters the runs' ids, and is frozen with the job.
        self._program = locate_file("fin_solver.py")

    @property
    def shape(self):
        return (self.cells,)

    def project(self, logits):
        return 0.01 + 0.99 * expit(self.as_batch(logits, "logits"))

    def evaluate(self, designs):
        return np.array(
            [self._solve(one) - self.price * one.mean() for one in self.as_batch(designs, "designs")]
        )

    def cost(self):
        return Cost(seconds=0.015, memory_bytes=0)

    def _solve(self, thicknesses):
        with tempfile.TemporaryDirectory() as folder:  # its own, since workers solve side by side
            np.savetxt(Path(folder, "in.txt"), thicknesses)
            command = [sys.executable, "-S", self._program, "in.txt", "out.txt"]
            ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if ended.returncode:  # fail the run, which --retry-failed can then repeat
                raise RunError(f"the solver ended with status {ended.returncode}: {ended.stderr[-300:]}")
            return float(Path(folder, "out.txt").read_text())  # "nan" would fail this design alone
