"""The heat sink turned round: how little copper keeps the plate's mean temperature under a limit?"""

import numpy as np
from heat_sink import HeatSink
from pydantic import PositiveFloat


class LeastCopper(HeatSink):
    objective_name = "share of copper"
    constraint_names = ("overheating",)

    volume: None = None
    max_temperature: PositiveFloat = 0.025

    def solve(self, fill):
        temperature, by_fill = super().solve(fill)
        values = [fill.mean(), temperature / self.max_temperature - 1]
        return values, [np.full(self.shape, 1 / fill.size), by_fill / self.max_temperature]
