"""Gratings as vectors with gradients: the fills of their cells, or the widths of their ridges and gaps."""

from functools import partial

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating import patterns
from notes_hpc.problems.metagrating.geometry import design_of
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.optimisers import Space


def spaces(problem: GratingPhysics) -> dict[str, Space]:
    """Their designs go through `project`, and so keep the limits on ridges and gaps."""

    def of_fills(fills: Floats) -> Floats:
        return problem.project(fills - 0.5)

    def by_fills(fills: Floats) -> tuple[float, Floats]:
        efficiencies, gradients = problem.evaluate_with_gradient(fills[None])
        return efficiencies[0], gradients[0]

    return {
        "fills": Space(of_fills, by_fills),
        "widths": Space(
            lambda widths: of_fills(np.array([design_of(one, problem.cells) for one in widths])),
            partial(problem.objective.with_gradient, patterns.of_widths),
        ),
    }
