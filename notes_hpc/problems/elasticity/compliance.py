"""The objective, compliance, as a function of a structure's response.

Densities have a design's shape, and displacements are (cases, *nodes, components).
"""

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.adjacency import gathered
from notes_hpc.problems.elasticity.response import weighted_energies
from notes_hpc.problems.elasticity.structure import Structure, weighed_share_slope, young_modulus_slope


def compliance(structure: Structure, displacements: Floats) -> float:
    """Sum the work f'u of each load case, times its weight."""
    return float(sum(w * structure.work(n, displacements[n]) for n, w in enumerate(structure.case_weights)))


def compliance_gradient(structure: Structure, densities: Floats, displacements: Floats) -> Floats:
    """Differentiate the compliance by the densities, with zeros on forced elements.

    It needs no further solve, because the adjoint of a compliance is the displacement itself.
    """
    energies = weighted_energies(structure, displacements, -structure.case_weights)
    by_densities = young_modulus_slope(densities) * energies
    if structure.element_weights is not None:  # material adds load as well as stiffness
        weights = structure.case_weights[:, None] * structure.element_weights
        by_densities += 2 * weight_gradient(weights, densities, displacements)
    return by_densities if structure.is_all_designed else np.where(structure.designed, by_densities, 0)


def weight_gradient(element_weights: Floats, densities: Floats, displacements: Floats) -> Floats:
    """Differentiate by the densities the work of the design's own weight, on fixed displacements."""
    by_node = np.einsum("c...k,ck->...", displacements, element_weights)
    return np.asarray(weighed_share_slope(densities) * (gathered(by_node) / 2**densities.ndim))


def strain_energies(structure: Structure, densities: Floats, displacements: Floats) -> Floats:
    """Give each element's strain energy, weighted over the load cases. They add up to half the compliance."""
    return (
        structure.moduli(densities) * weighted_energies(structure, displacements, structure.case_weights) / 2
    )
