"""Gratings as vectors with gradients: their cells' fills or logits, or the widths of their ridges and gaps.

Where the thickness is designed, each vector ends with its angle.
"""

from functools import partial

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems import scalars
from notes_hpc.problems.metagrating import patterns
from notes_hpc.problems.metagrating.geometry import design_of
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.optics.problem import fills_of
from notes_hpc.problems.optimisers import Space

# Of a worst case, in efficiency. A descent follows the first to near an optimum, and the second into it.
_SOFTNESS = {"widths, soft": 0.03, "widths": 0.003}


def space_of(problem: GratingPhysics, name: str) -> Space:
    """Give the space of that name. Its designs go through `project`, and so keep the feature limits."""

    def of_fills(fills: Floats) -> Floats:
        return problem.project(fills - 0.5)

    def of_widths(widths: Floats) -> Floats:
        return of_fills(np.array([design_of(one, problem.cells) for one in widths]))

    def by_logits(vector: Floats) -> tuple[float, Floats]:
        fills = fills_of(vector[: problem.cells])
        value, gradient = _with_gradient(
            problem, patterns.of_cells, 0.0, np.append(fills, vector[problem.cells :])
        )
        gradient[: problem.cells] *= fills * (1 - fills)
        return value, gradient

    if name == "logits":
        return Space(problem.project, by_logits)
    if name == "fills":
        return Space(of_fills, partial(_with_gradient, problem, patterns.of_cells, _SOFTNESS["widths"]))
    return Space(of_widths, partial(_with_gradient, problem, patterns.of_widths, _SOFTNESS[name]))


def _with_gradient(
    problem: GratingPhysics, pattern: patterns.Pattern, softness: float, vector: Floats
) -> tuple[float, Floats]:
    if not problem.scalars:
        return problem.objective.with_gradient(pattern, vector, softness)
    cells, values, slopes = scalars.split(problem.scalars, vector)
    objective = problem.objective.at_thickness(values["thickness_nm"])
    value, gradient = objective.with_gradient(pattern, cells, softness, by_thickness=True)
    gradient[-1:] *= slopes
    return value, gradient
