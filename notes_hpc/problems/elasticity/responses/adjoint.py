"""The gradients of any of a structure's measures, from one solve and one adjoint for each."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.compliance import compliance, compliance_gradient, weight_gradient
from notes_hpc.problems.elasticity.response import weighted_energies
from notes_hpc.problems.elasticity.responses.measures import MEASURES, Measure, MeasureName
from notes_hpc.problems.elasticity.structure import Solver, Structure, young_modulus_slope

type ResponseName = MeasureName | Literal["compliance"]


class Linearised(NamedTuple):
    """Responses of one design, in the order in which they were asked for. All are NaN after a failure."""

    values: Floats
    peaks: Floats  # as in `Measure`
    gradients: Floats  # (responses, *shape): of `values` by the densities, with zeros on forced elements


def linearised(
    structure: Structure, solver: Solver, densities: Floats, names: Sequence[ResponseName], power: int
) -> Linearised:
    """Solve a design, and give the named responses and their gradients. `power` is that of the p-norms."""
    scale, loaded = structure.element_stiffness_scale, structure.under_own_weight(densities)
    measured = [name for name in names if name != "compliance"]  # a compliance is its own adjoint
    measures: list[Measure] = []
    seen = None

    def adjoint_loads(unscaled: Floats) -> Floats:
        nonlocal seen
        seen = unscaled
        measures[:] = (MEASURES[name](structure, densities, unscaled / scale, power) for name in measured)
        return np.concatenate([one.by_displacements for one in measures])

    if measured:
        unscaled, adjoints = solver.with_adjoints(structure.moduli(densities), adjoint_loads, loaded)
    else:
        unscaled = adjoints = solver.displacements(structure.moduli(densities), loaded)
    result = Linearised(*(np.full((len(names), *shape), np.nan) for shape in ((), (), densities.shape)))
    if np.isnan(unscaled.flat[0]):
        return result
    if measured and seen is not unscaled:  # another rank has solved it
        adjoint_loads(unscaled)
    displacements = unscaled / scale
    for row, name in enumerate(names):
        if name == "compliance":
            result.values[row] = result.peaks[row] = compliance(loaded, displacements)
            result.gradients[row] = compliance_gradient(structure, densities, displacements)
            continue
        measure, own = measures[measured.index(name)], np.split(adjoints, len(measured))[measured.index(name)]
        result.values[row], result.peaks[row] = measure.value, measure.peak
        gradient = measure.by_densities + _through_displacements(
            structure, densities, displacements, own / scale
        )
        result.gradients[row] = gradient * structure.designed
    return result


def _through_displacements(
    structure: Structure, densities: Floats, displacements: Floats, adjoints: Floats
) -> Floats:
    """Differentiate v'(f - Ku) by the densities, summed over the cases. Each v is an adjoint."""
    # 4 v'ku is the energy of u + v less that of u - v. Scaling v to the size of u keeps that accurate.
    sizes, adjoint_sizes = (
        np.abs(one).reshape(len(one), -1).max(axis=1) for one in (displacements, adjoints)
    )
    ratios = np.divide(sizes, adjoint_sizes, out=np.ones(len(sizes)), where=sizes * adjoint_sizes > 0)
    scaled = adjoints * ratios.reshape(-1, *[1] * (adjoints.ndim - 1))
    quarters = np.where(adjoint_sizes > 0, 0.25 / ratios, 0)
    mutual = weighted_energies(structure, displacements - scaled, quarters)
    mutual -= weighted_energies(structure, displacements + scaled, quarters)
    mutual *= young_modulus_slope(densities)
    if structure.element_weights is not None:
        mutual += weight_gradient(structure.element_weights, densities, adjoints)
    return mutual
