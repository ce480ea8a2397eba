"""The multifrontal factor of one structure, with the plan and the room that its kernels need."""

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.numerics.simd import LANES
from notes_hpc.problems.elasticity.direct import frontal, substitution
from notes_hpc.problems.elasticity.direct.dissection import dissect
from notes_hpc.problems.elasticity.structure import Structure


class FrontalCholesky:
    """The multifrontal factor of one structure."""

    def __init__(self, structure: Structure) -> None:
        self._plan = dissect(structure.width, structure.height)
        order, springs = np.argsort(self._plan.ranks), structure.springs
        self._fixed_by_rank = structure.fixed.reshape(-1, 2)[order].ravel()
        self._springs_by_rank = np.empty(0) if springs is None else springs.reshape(-1, 2)[order].ravel()
        self._factor = frontal.Factor.allocate(self._plan)
        self._room_for_cases = np.empty(0)  # until several cases come at once

    def factorise(self, young: Floats, stiffness: Floats) -> bool:
        """Factorise for these moduli and a flat 8 x 8 element `stiffness`. False if that breaks down."""
        return frontal.factorise(
            self._plan, self._factor, young.ravel(), stiffness, self._fixed_by_rank, self._springs_by_rank
        )

    def substitute(self, forces: Floats, solution: Floats) -> None:
        """Solve for (cases, unknowns) `forces`, writing into `solution`."""
        plan, factor = self._plan, self._factor
        if len(forces) == 1:
            substitution.substitute(plan, factor, forces[0], solution[0])
            return
        if not self._room_for_cases.size:
            self._room_for_cases = np.empty(LANES * forces.shape[1])
        for first in range(0, len(forces), LANES):
            some = slice(first, first + LANES)
            substitution.substitute_cases(plan, factor, forces[some], solution[some], self._room_for_cases)
