"""Measures of a structure's displacements that a search can follow, with their partial derivatives.

A peak has no gradient, so it is replaced by a p-norm over all load cases. Each term is relaxed by the root
of its element's density (Le et al. 2010), so that void counts for nothing and grey is a poor buy.
Densities have a design's shape, and displacements are (cases, *nodes, components), in the job's units.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.numerics.compiling import compiled
from notes_hpc.problems.elasticity.adjacency import elements_around, gathered, spread
from notes_hpc.problems.elasticity.responses.stress import add_stress_forces, squared_stresses, stress_form
from notes_hpc.problems.elasticity.structure import Structure

type MeasureName = Literal["stress", "displacement", "largest_displacement"]

_LEAST_DENSITY = 1e-6  # below it, a solver may only have interpolated the displacements
_LEAST_TERM = 1e-12  # of a p-norm's sum, against its largest


class Measure(NamedTuple):
    """A smooth function of the densities and the displacements."""

    value: float
    peak: float  # the largest of the relaxed terms, if it is a p-norm, and otherwise its value
    by_displacements: Floats
    by_densities: Floats | float


@compiled
def _powers(values: Floats, largest: float, exponent: int) -> Floats:
    """Compute (values / largest) ** exponent, with zero for those that are too small to count."""
    powers, least = np.zeros(len(values)), largest * _LEAST_TERM ** (1 / (exponent + 1))
    for index, value in enumerate(values):
        if value > least:
            powers[index] = (value / largest) ** exponent
    return powers


def _norm_of_roots(squares: Floats, power: int) -> tuple[float, float, Floats]:
    """Give the p-norm and the largest of the roots of `squares`, and the norm's gradient by `squares`."""
    if not (largest := float(squares.max())) > 0:
        return largest, largest, np.zeros_like(squares)
    slopes = _powers(squares.ravel(), largest, power // 2 - 1).reshape(squares.shape)
    total = float((slopes * squares).sum())
    norm = largest**0.5 * (total / largest) ** (1 / power)
    slopes *= norm / (2 * total)
    return norm, largest**0.5, slopes


def stress(structure: Structure, densities: Floats, displacements: Floats, power: int) -> Measure:
    """Measure the von Mises stress by a p-norm of this even `power`."""
    form, flat = stress_form(structure.shape, structure.poisson_ratio), densities.ravel()
    squares = np.array([squared_stresses(form, one.ravel(), flat, _LEAST_DENSITY) for one in displacements])
    norm, peak, slopes = _norm_of_roots(squares * flat, power)
    unit = structure.youngs_modulus / structure.element_length
    slopes *= unit
    forces = np.zeros(displacements.shape)
    for case, one in enumerate(displacements):
        add_stress_forces(form, one.ravel(), slopes[case] * flat, forces[case].ravel())
    return Measure(unit * norm, unit * peak, forces, (slopes * squares).sum(axis=0).reshape(densities.shape))


def largest_displacement(
    structure: Structure, densities: Floats, displacements: Floats, power: int
) -> Measure:
    """Measure the displacements' magnitude by a p-norm. A node's density is the mean of those around it."""
    is_loaded = structure.loads.any(axis=(0, -1))
    shares = ~is_loaded / np.maximum(elements_around(~structure.passive_void), 1)
    by_node = spread(densities, range(densities.ndim)) * shares + is_loaded
    # This is flat near 1, so that a node on a solid's edge counts almost as fully as one within it.
    lacking = 1 - by_node
    relaxation = 1 - (lacking * lacking) ** 2
    squares = np.einsum("...k,...k->...", displacements, displacements) * (by_node > _LEAST_DENSITY)
    norm, peak, slopes = _norm_of_roots(squares * relaxation, power)
    by_densities = gathered((slopes * squares).sum(axis=0) * (4 * lacking * lacking * lacking * shares))
    return Measure(norm, peak, (2 * slopes * relaxation)[..., None] * displacements, by_densities)


def output_displacement(
    structure: Structure, densities: Floats, displacements: Floats, power: int
) -> Measure:
    """Measure the output's mean displacement along its direction, as a weighted sum over the load cases."""
    assert structure.output is not None
    weights = np.multiply.outer(structure.case_weights, structure.output)
    value = float((weights * displacements).sum())
    return Measure(value, value, weights, 0.0)


MEASURES: dict[MeasureName, Callable[[Structure, Floats, Floats, int], Measure]] = {
    "stress": stress,
    "displacement": output_displacement,
    "largest_displacement": largest_displacement,
}
