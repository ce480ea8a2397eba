"""Metasurfaces as flat vectors of fills or logits, followed by the angle of a designed thickness."""

from functools import partial

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems import scalars
from notes_hpc.problems.density.mirrors import symmetrised
from notes_hpc.problems.metasurface.physics import SurfacePhysics
from notes_hpc.problems.metasurface.resolution import search_terms
from notes_hpc.problems.optics.problem import fills_of
from notes_hpc.problems.optimisers import Space

ROUGH_FILLS, FILLS, FINE_FILLS = "fills, rough", "fills", "fills, fine"  # a descent follows each in turn
_SOFTNESS = {ROUGH_FILLS: 0.05, FILLS: 0.01, FINE_FILLS: 0.01}  # of a worst case, in its score
_FINE_FACTOR = 2.25  # times the search's terms
_ROUGH_SHARE = 0.5  # of the search's terms


def space_of(problem: SurfacePhysics, name: str) -> Space:
    """Give the space of that name. Its designs go through `project`, and so keep the mirror and limits."""
    size, threshold = problem.cells[0] * problem.cells[1], 0.0 if name == "logits" else 0.5

    def designs(vectors: Floats) -> Floats:
        return problem.project(vectors.reshape(-1, *problem.shape) - threshold)

    def by_logits(vector: Floats) -> tuple[float, Floats]:
        fills = fills_of(symmetrised(vector[:size].reshape(problem.shape), problem.stack.mirror)).ravel()
        value, gradient = _with_gradient(problem, name, np.append(fills, vector[size:]))
        gradient[:size] *= fills * (1 - fills)
        return value, gradient

    return Space(designs, by_logits if name == "logits" else partial(_with_gradient, problem, name))


def _with_gradient(problem: SurfacePhysics, name: str, vector: Floats) -> tuple[float, Floats]:
    fills, values, slopes = scalars.split(problem.scalars, vector)
    objective = problem.with_scalars(values).objective
    if name == ROUGH_FILLS:
        rough = int(_ROUGH_SHARE * max(map(search_terms, objective.stacks)))
        objective = objective.at_terms(min(rough, problem.stack.terms))
    elif name == FINE_FILLS:
        objective = objective.at_terms(int(_FINE_FACTOR * problem.stack.terms))
    value, by_fills, by_thickness_nm = objective.with_gradient(
        fills.reshape(problem.shape), _SOFTNESS.get(name, 0.0)
    )
    return value, np.append(by_fills, by_thickness_nm * slopes)
