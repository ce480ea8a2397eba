"""A user's problem with constraints, whose optimum has a closed form."""

import numpy as np

from notes_hpc import DensityProblem


class Bars(DensityProblem):
    """The least material for bars in series, under a limit on their stretch and two on single bars."""

    maximise = False
    constraint_names = ("stretch", "first_too_thin", "second_too_thick")

    count: int = 8
    max_stretch: float = 0.5
    units: tuple[float, float, float, float] = (1, 1, 1, 1)

    @property
    def shape(self):
        return (self.count,)

    @property
    def loads(self):
        return np.linspace(0.02, 0.3, self.count) / self.count

    @property
    def optimum(self):
        """The first bar is at its limit, and each other's area goes as the root of its load."""
        rest = np.sqrt(self.loads[1:]).sum() ** 2 / (self.max_stretch - self.loads[0] / 0.4)
        return (0.4 + rest) / self.count

    def solve(self, design):
        areas, (first, second) = design + 1e-9, np.eye(self.count)[:2]
        stretches = self.loads / areas / self.max_stretch
        values = [areas.mean(), stretches.sum() - 1, 0.4 - areas[0], areas[1] - 0.99]
        gradients = [np.full(self.count, 1 / self.count), -stretches / areas, -first, second]
        return np.multiply(self.units, values), np.array(self.units)[:, None] * gradients
