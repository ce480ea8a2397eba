"""A small solve by each solver, with the answer that it must give."""

from typing import NamedTuple

import numpy as np

from notes_hpc.problems.base import Problem
from notes_hpc.problems.elasticity.problem import MBBBeam
from notes_hpc.problems.metagrating.problem import Metagrating

_EFFICIENCY, _COMPLIANCE = 0.164653628, 431.786978


class SelfCheck(NamedTuple):
    """A small problem, and the objective that one fixed design must have."""

    problem: Problem
    rest: float  # the fill beside the design's solid left third
    expected: float  # on which both of the problem's solvers agree
    needs: tuple[str, ...] = ()  # an extra, then its modules

    def solve(self) -> float:
        """Return the objective of the fixed design."""
        design = np.full(self.problem.shape, self.rest)
        design[..., : design.shape[-1] // 3] = 1
        return float(self.problem.evaluate([design])[0])


def self_checks() -> dict[str, SelfCheck]:
    """Return a check of each solver, under the name that `doctor` prints."""

    def grating(solver: str) -> Problem:
        return Metagrating(wavelength_nm=1000, angle_deg=60, material=3.5, cells=24, orders=15, solver=solver)

    def beam(solver: str) -> Problem:
        return MBBBeam(width=48, height=16, volume=0.5, solver=solver)

    return {
        "grating, modal": SelfCheck(grating("modal"), 0.0, _EFFICIENCY),
        "grating, meent": SelfCheck(grating("meent"), 0.0, _EFFICIENCY),
        "beam, direct": SelfCheck(beam("direct"), 0.5, _COMPLIANCE),
        "beam, petsc": SelfCheck(beam("petsc"), 0.5, _COMPLIANCE, ("petsc", "petsc4py", "mpi4py")),
    }
