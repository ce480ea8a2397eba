"""A cheap problem that misbehaves on request. Jobs load it as a user's own, from beside the job file."""

import ctypes
import os
import signal
import time
from pathlib import Path
from typing import ClassVar

import numpy as np

from notes_hpc import Problem
from notes_hpc.problems.base import Cost
from notes_hpc.problems.dataset import DatasetRecipe, Samples

CELLS = 32


class Bumps(DatasetRecipe):
    training_defaults: ClassVar = {
        "latent_size": 4,
        "steps": 60,
        "branch_widths": (16,),
        "trunk_widths": (16,),
        "basis_size": 16,
        "fourier_features": 8,
        "designs_per_step": 16,
    }
    batches: int = 4
    sleep_seconds: float = 0.0

    def generate(self, batch):
        time.sleep(self.sleep_seconds)
        centres, widths = np.random.default_rng([self.seed, batch]).uniform(0.1, 0.9, (2, 20, 1))
        designs = np.exp(-(((np.linspace(0, 1, CELLS) - centres) / widths) ** 2)).astype(np.float32)
        return Samples(designs, np.zeros(20), np.arange(20), {})

    def batch_seconds(self):
        return 0.01


class Match(Problem):
    """The distance from a level line."""

    maximise = False

    level: float = 0.3
    sleep_seconds: float = 0.0
    forecast_seconds: float = 1e-3
    memory_bytes: int = 0
    ranks: int = 1
    nan_above: float = 1.0
    fault: str = ""  # strikes while the file `trigger` exists
    trigger: str = ""
    log: str = ""  # a file that gets a line, the process id, for each solve

    _communicator = None

    @property
    def shape(self):
        return (CELLS,)

    def project(self, logits):
        return 0.5 + 0.5 * np.tanh(self.as_batch(logits, "logits") / 2)

    def evaluate(self, designs):
        return np.array([self._solve(design) for design in self.as_batch(designs, "designs")])

    def _solve(self, design):
        if self.fault and Path(self.trigger).exists():
            self._strike()
        time.sleep(self.sleep_seconds)
        if self._communicator:
            self._communicator.Barrier()
        if self.log:
            with Path(self.log).open("a") as log:
                log.write(f"{os.getpid()}\n")
        if design.mean() > self.nan_above:
            raise np.linalg.LinAlgError
        return np.mean((design - self.level) ** 2)

    def _strike(self):
        if self.fault == "slow":
            time.sleep(0.2)
            return
        if self._communicator and self._communicator.rank == 0:
            return
        if self.fault == "hang":
            ctypes.PyDLL(None).sleep(600)  # in compiled code, holding the interpreter's lock
        elif self.fault == "memory":
            np.empty(2**50)
        elif self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        raise KeyError("a slip")

    def on(self, communicator):
        shared = self.model_copy()
        shared._communicator = communicator
        return shared

    def cost(self):
        return Cost(self.forecast_seconds, self.memory_bytes, self.ranks)

    def dataset_recipe(self, table):
        return Bumps(**table)
