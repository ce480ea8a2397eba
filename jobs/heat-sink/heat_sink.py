"""A square plate is heated evenly and cooled at the middle of its left edge. Where should the copper go?"""

import numpy as np
from pydantic import Field
from scipy.linalg import solveh_banded

from notes_hpc import Cost, DensityProblem


class HeatSink(DensityProblem):
    maximise = False
    objective_name = "mean temperature"

    cells: int = Field(32, ge=8, le=512)  # along each side
    volume: float = Field(0.3, gt=0.01, lt=0.99)  # copper's share of the plate
    contrast: float = Field(100.0, gt=1)  # its conductivity, over that of the rest

    @property
    def shape(self):
        return self.cells, self.cells

    def cost(self):
        return Cost(seconds=4e-4 + 4e-10 * self.cells**4, memory_bytes=16 * self.cells**3)

    def solve(self, fill):
        """Finite volumes for -div(k grad T) = 1. Gives the mean of T, and its gradient by the fills."""
        n = self.cells
        resistance = 1 / (1 + (self.contrast - 1) * fill**3)  # the cube makes grey cells a poor buy
        # Conductances: to the cell on the right, to the cell below, and to the cold edge.
        right, down, cold = np.zeros((3, n, n))
        right[:, :-1] = 2 / (resistance[:, :-1] + resistance[:, 1:])
        down[:-1] = 2 / (resistance[:-1] + resistance[1:])
        contact = abs(np.arange(n) + 0.5 - n / 2) <= n / 16
        cold[contact, 0] = 2 / resistance[contact, 0]

        def both_sides(right, down):
            return right + np.roll(right, 1, axis=1) + down + np.roll(down, 1, axis=0)

        bands = np.zeros((n + 1, n * n))
        bands[[0, 1, n]] = np.reshape([both_sides(right, down) + cold, -right, -down], (3, -1))
        t = solveh_banded(bands, np.full(n * n, 1 / n**2), lower=True).reshape(n, n)

        # The problem is its own adjoint, so a cell's resistance costs the squares of the flows through it.
        flows = right * (np.roll(t, -1, axis=1) - t), down * (np.roll(t, -1, axis=0) - t)
        by_resistance = (both_sides(*np.square(flows)) + (cold * t) ** 2) / 2
        return t.mean(), by_resistance * -3 * (self.contrast - 1) * (fill * resistance) ** 2
