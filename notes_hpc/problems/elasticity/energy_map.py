"""Where a structure stores its strain energy, and a picture of that."""

from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.structure import Structure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_ELEMENTS = 2**20  # a picture is not worth more than a few seconds and gigabytes
_DECADES = 1.5


def affordable(width: int, height: int) -> bool:
    return width * height <= _MAX_ELEMENTS


def strain_energies(structure: Structure, densities: Floats) -> Floats:
    """Each element's, weighted over the load cases. They add up to half the compliance."""
    from notes_hpc.problems.elasticity.direct import DirectSolver
    from notes_hpc.problems.elasticity.strain import weighted_energies

    young = structure.moduli(densities)
    displacements = DirectSolver(structure, skip_void=False).displacements(young)
    return young * weighted_energies(displacements, structure.case_weights) / 2


def draw(axes: "Axes", structure: Structure, densities: Floats) -> bool:
    """The energy against that of a typical unit of material, faded where there is no material."""
    energies = strain_energies(structure, densities)
    if not energies.sum() > 0:
        return False
    decades = np.log10(np.maximum(energies / (energies.sum() / densities.sum()), 1e-30))
    image = axes.imshow(decades, cmap="inferno", vmin=-_DECADES, vmax=_DECADES, alpha=densities.clip(0, 1))
    axes.set(xticks=[], yticks=[])
    bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.02, 0, 0.03, 1)), label="strain energy\n/ mean")
    bar.set_ticks([-1, 0, 1], labels=["0.1", "1", "10"])
    return True
