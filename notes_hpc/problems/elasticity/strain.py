"""A plane structure's energies, stresses and nodal forces, computed from strains. `nu` is Poisson's ratio.

Differences remove an element's rigid motion before anything is multiplied, so these stay accurate where
the assembled matrix does not: in stiff parts that move far. Displacements are (height + 1, width + 1, 2).
"""

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.numerics.compiling import Compiler, compiled
from notes_hpc.problems.elasticity.structure import POISSON_RATIO

type _Modes = tuple[float, float, float, float, float]


@Compiler(forceinline=True)
def _strains(flat: Floats, top: int, bottom: int) -> _Modes:
    """Stretch in x and y, shear, and the two hourglass modes, given where the left corners are stored."""
    at = np.uint64
    x_top, y_top = flat[at(top + 2)] - flat[at(top)], flat[at(top + 3)] - flat[at(top + 1)]
    x_bottom, y_bottom = flat[at(bottom + 2)] - flat[at(bottom)], flat[at(bottom + 3)] - flat[at(bottom + 1)]
    x_left, y_left = flat[at(top)] - flat[at(bottom)], flat[at(top + 1)] - flat[at(bottom + 1)]
    x_glass, y_glass = x_top - x_bottom, y_top - y_bottom
    shear = (y_top + y_bottom) / 2 + x_left + x_glass / 2
    return (x_top + x_bottom) / 2, y_left + y_glass / 2, shear, x_glass, y_glass


@Compiler(forceinline=True)
def _stresses(strains: _Modes, nu: float) -> _Modes:
    x, y, shear, x_glass, y_glass = strains
    stretch, rigidity = 1 / (1 - nu**2), 1 / (2 * (1 + nu))
    hourglass = (stretch + rigidity) / 12
    along_x, along_y = stretch * (x + nu * y), stretch * (y + nu * x)
    return along_x, along_y, rigidity * shear, hourglass * x_glass, hourglass * y_glass


@compiled
def unit_energies(displacements: Floats, nu: float = POISSON_RATIO) -> Floats:
    """Compute u'ku for each element at unit modulus, as a (height, width) array."""
    height, width = displacements.shape[0] - 1, displacements.shape[1] - 1
    flat, energies = displacements.reshape(-1), np.empty((height, width))
    for row in range(height):
        for column in range(width):
            top = 2 * (row * (width + 1) + column)
            e = _strains(flat, top, top + 2 * (width + 1))
            s = _stresses(e, nu)
            energies[row, column] = e[0] * s[0] + e[1] * s[1] + e[2] * s[2] + e[3] * s[3] + e[4] * s[4]
    return energies


@compiled
def unit_von_mises(displacements: Floats, nu: float) -> Floats:
    """Compute the von Mises stress at each element's centre at unit modulus, as a (height, width) array."""
    height, width = displacements.shape[0] - 1, displacements.shape[1] - 1
    flat, stresses = displacements.reshape(-1), np.empty((height, width))
    for row, column in np.ndindex(height, width):
        top = 2 * (row * (width + 1) + column)
        x, y, shear, _, _ = _stresses(_strains(flat, top, top + 2 * (width + 1)), nu)
        stresses[row, column] = np.sqrt(x * x - x * y + y * y + 3 * shear * shear)
    return stresses


@compiled
def weighted_energies(displacements: Floats, weights: Floats, nu: float) -> Floats:
    """Sum `unit_energies` over the load cases, each times its weight."""
    energies = np.zeros((displacements.shape[1] - 1, displacements.shape[2] - 1))
    for case, weight in enumerate(weights):
        for (row, column), energy in np.ndenumerate(unit_energies(displacements[case], nu)):
            energies[row, column] += weight * energy
    return energies


@compiled
def nodal_forces(young: Floats, displacements: Floats, nu: float = POISSON_RATIO) -> Floats:
    """Compute the forces K u at every node, reactions included."""
    height, width = young.shape
    flat, forces = displacements.reshape(-1), np.zeros_like(displacements)
    for row in range(height):
        for column in range(width):
            top = 2 * (row * (width + 1) + column)
            along_x, along_y, shear, x_glass, y_glass = _stresses(
                _strains(flat, top, top + 2 * (width + 1)), nu
            )
            modulus = young[row, column]
            for down in range(2):
                for across in range(2):
                    x, y = across - 0.5, 0.5 - down
                    forces[row + down, column + across, 0] += modulus * (
                        x * along_x + y * shear + 4 * x * y * x_glass
                    )
                    forces[row + down, column + across, 1] += modulus * (
                        y * along_y + x * shear + 4 * x * y * y_glass
                    )
    return forces
