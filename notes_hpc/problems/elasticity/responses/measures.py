"""Measures of a structure's displacements that a search can follow, with their partial derivatives.

A peak has no gradient, so it is replaced by a p-norm over all load cases. Each term is relaxed by a root
of the density, as by Le et al. (2010), so that void counts for nothing. The relaxation is flat near 1, or a
search would hide a peak in a slightly grey element, which is solid in the part.
Densities have a design's shape, and displacements are (cases, *nodes, components), in the job's units.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.numerics.compiling import compiled
from notes_hpc.problems.elasticity.adjacency import elements_around, gathered, spread
from notes_hpc.problems.elasticity.response import output_displacement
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
    relaxation = flat * (2 - flat)
    norm, peak, slopes = _norm_of_roots(squares * relaxation, power)
    unit = structure.youngs_modulus / structure.element_length
    slopes *= unit
    forces = np.zeros(displacements.shape)
    for case, one in enumerate(displacements):
        add_stress_forces(form, one.ravel(), slopes[case] * relaxation, forces[case].ravel())
    by_densities = (slopes * squares).sum(axis=0) * (2 - 2 * flat)
    return Measure(unit * norm, unit * peak, forces, by_densities.reshape(densities.shape))


@lru_cache(maxsize=2)
def _node_shares(structure: Structure) -> tuple[Floats, Floats]:
    """A node's density is the first times the sum of its elements' densities, plus the second."""
    is_loaded = structure.loads.any(axis=(0, -1))
    return ~is_loaded / np.maximum(elements_around(~structure.passive_void), 1), is_loaded.astype(float)


def largest_displacement(
    structure: Structure, densities: Floats, displacements: Floats, power: int
) -> Measure:
    """Measure the displacements' magnitude by a p-norm. A node's density is the mean of those around it."""
    shares, loaded = _node_shares(structure)
    lacking = 1 - loaded - spread(densities, range(densities.ndim)) * shares
    cubes = lacking * lacking * lacking
    relaxation = 1 - cubes * lacking  # flat near 1, so that a node on a solid's edge counts almost fully
    components = np.moveaxis(displacements, -1, 0)
    squares = sum(one * one for one in components) * (relaxation > _LEAST_DENSITY)
    norm, peak, slopes = _norm_of_roots(squares * relaxation, power)
    by_densities = gathered((slopes * squares).sum(axis=0) * (4 * cubes * shares))
    forces = np.stack([2 * slopes * relaxation * one for one in components], axis=-1)
    return Measure(norm, peak, forces, by_densities)


def output(structure: Structure, densities: Floats, displacements: Floats, power: int) -> Measure:
    """Measure the output's signed displacement, which is linear and so needs no `power`."""
    assert structure.output is not None
    value = output_displacement(structure, displacements)
    return Measure(value, value, np.multiply.outer(structure.case_weights, structure.output), 0.0)


@cache
def load_kernels(axes: int) -> None:
    """Compile or load every kernel, by measuring the stress of one element."""
    none, fixed = np.zeros((1,) * axes, bool), np.zeros((*(2,) * axes, axes), bool)
    field = np.arange(fixed.size, dtype=float).reshape(1, *fixed.shape)
    stress(
        Structure(1, 1, fixed, field, np.ones(1), none, none, 1 if axes == 3 else None), 1.0 - none, field, 4
    )


MEASURES: dict[MeasureName, Callable[[Structure, Floats, Floats, int], Measure]] = {
    "stress": stress,
    "displacement": output,
    "largest_displacement": largest_displacement,
}
