"""What displacements mean for each element, in a plane structure or a solid: its energy and its stress.

Densities have a design's shape, and displacements are (cases, *nodes, components), in the job's units.
"""

from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Booleans, Floats
from notes_hpc.problems.elasticity import strain
from notes_hpc.problems.elasticity.adjacency import elements_around
from notes_hpc.problems.elasticity.solid.element import energies_and_stresses, lame_constants
from notes_hpc.problems.elasticity.structure import Structure

_SOLID_DENSITY = 0.5


def weighted_energies(structure: Structure, displacements: Floats, weights: Floats) -> Floats:
    """Sum each element's u'ku at a density of 1 over the load cases, each times its weight."""
    weights = weights * structure.element_stiffness_scale
    if structure.depth is None:
        return strain.weighted_energies(displacements, weights, structure.poisson_ratio)
    lame, energies = lame_constants(structure.poisson_ratio), np.zeros(structure.shape)
    for weight, case in zip(weights, displacements, strict=True):
        energies += weight * energies_and_stresses(case, lame)[0]
    return energies


def von_mises(structure: Structure, densities: Floats, displacements: Floats) -> Floats:
    """Give the largest von Mises stress of any load case at each element's centre, at its own modulus."""
    ratio, peaks = structure.poisson_ratio, np.zeros(structure.shape)
    for case in displacements:
        if structure.depth is None:
            np.maximum(peaks, strain.unit_von_mises(case, ratio), out=peaks)
        else:
            np.maximum(peaks, energies_and_stresses(case, lame_constants(ratio))[1], out=peaks)
    return peaks * structure.moduli(densities) * (structure.youngs_modulus / structure.element_length)


def output_displacement(structure: Structure, displacements: Floats) -> float:
    """Give the output's mean displacement along its direction, as a weighted sum over the load cases."""
    assert structure.output is not None
    return float((np.multiply.outer(structure.case_weights, structure.output) * displacements).sum())


def solid_elements(densities: Floats) -> Booleans:
    """Mark the elements that are at least half full, or the fullest if none is."""
    return densities >= min(_SOLID_DENSITY, densities.max())


class Peaks(NamedTuple):
    """The largest values in any load case, by their names in the table."""

    max_von_mises: float
    max_displacement: float


def peaks(structure: Structure, densities: Floats, displacements: Floats) -> Peaks:
    """Find the peaks over the solid elements and the loaded nodes. How far void moves means nothing."""
    solid = solid_elements(densities)
    nodes = (elements_around(solid) > 0) | structure.loads.any(axis=(0, -1))
    stress = von_mises(structure, densities, displacements)[solid].max()
    return Peaks(float(stress), float(np.linalg.norm(displacements[:, nodes], axis=-1).max()))
