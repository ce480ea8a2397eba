"""The direct solver."""

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.base import Cost
from notes_hpc.problems.elasticity.structure import Structure


def forecast(width: int, height: int) -> Cost:
    return Cost(seconds=3e-7 * width * height, memory_bytes=2000 * width * height)


class DirectSolver:
    def __init__(self, structure: Structure) -> None:
        self._structure = structure

    def compliance(self, young: Floats) -> float:
        work = (self.displacements(young) * self._structure.loads).sum(axis=(1, 2, 3))
        return float(np.sum(work * self._structure.case_weights))

    def displacements(self, young: Floats) -> Floats:
        from notes_hpc.problems.elasticity import pivoting

        return pivoting.displacements(self._structure, young)
