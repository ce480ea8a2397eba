"""A plane-stress structure on a grid of unit bilinear elements, as every solver sees it.

Element arrays are (height, width) and node arrays (height + 1, width + 1), with row 0 at the top.
Component 0 is x, rightwards, and component 1 is y, upwards.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, Protocol

import numpy as np

from notes_hpc.arrays import Booleans, Floats, Integers
from notes_hpc.errors import InputError

POISSON_RATIO = 0.3
VOID_MODULUS = 1e-9

# An element's nodes as (row, column) offsets, anticlockwise from the bottom left.
CORNERS = ((1, 0), (1, 1), (0, 1), (0, 0))

type Edge = Literal["left", "right", "top", "bottom"]
# Each edge's index, in arrays of elements or nodes, and the component that is normal to it.
_EDGES: dict[Edge, tuple[Any, int]] = {
    "left": (np.s_[:, 0], 0),
    "right": (np.s_[:, -1], 0),
    "top": (0, 1),
    "bottom": (-1, 1),
}


@dataclass(frozen=True, eq=False)
class Structure:
    """The supports, load cases and forced regions of one grid."""

    width: int
    height: int
    fixed: Booleans  # (height + 1, width + 1, 2); a load on a fixed component does no work
    loads: Floats  # (cases, height + 1, width + 1, 2)
    case_weights: Floats  # (cases,)
    passive_solid: Booleans  # (height, width)
    passive_void: Booleans  # (height, width)

    def __post_init__(self) -> None:
        """Check every shape and type, because the solvers' kernels check no index."""
        elements, components = (self.height, self.width), (self.height + 1, self.width + 1, 2)
        expected = {
            "fixed": (components, bool),
            "loads": ((len(self.case_weights), *components), float),
            "passive_solid": (elements, bool),
            "passive_void": (elements, bool),
        }
        for name, (shape, kind) in expected.items():
            array = getattr(self, name)
            if array.shape != shape or array.dtype != kind:
                raise InputError(
                    f"{name} must be {kind.__name__} of shape {shape}, not {array.dtype} {array.shape}"
                )

    @cached_property
    def loaded(self) -> Integers:
        """The flat index of each free component that any case loads."""
        return np.flatnonzero(self.loads.any(axis=0) & ~self.fixed)

    @cached_property
    def designed(self) -> Booleans:
        """Marks the elements that no region forces."""
        return ~(self.passive_solid | self.passive_void)

    @cached_property
    def symmetry_edges(self) -> tuple[Edge, ...]:
        """The edges that can slide along themselves but not move across, wherever they may have material."""
        edges: list[Edge] = []
        for edge, (line, normal) in _EDGES.items():
            material, fixed = ~self.passive_void[line], self.fixed[line]
            held = (fixed[:-1] & fixed[1:])[material].all(axis=0)
            if held[normal] and not held[1 - normal]:
                edges.append(edge)
        return tuple(edges)

    @cached_property
    def _forces(self) -> Floats:
        return self.loads.reshape(len(self.loads), -1).take(self.loaded, axis=1)

    @cached_property
    def is_all_designed(self) -> bool:
        """Whether there is no forced region."""
        return bool(self.designed.all())

    def moduli(self, densities: Floats) -> Floats:
        """Give each element's Young's modulus: 1 in forced solid, and exactly 0 only in forced void."""
        young = young_modulus(densities)
        return young if self.is_all_designed else np.where(self.designed, young, self.passive_solid)

    def with_forced(self, designed_values: Floats) -> Floats:
        """Spread one value for each designed element over the grid, with 1 in forced solid and 0 in void."""
        values = self.passive_solid.astype(np.float64)
        values[self.designed] = designed_values
        return values

    def work(self, case: int, displacements: Floats) -> float:
        """Compute f'u for one load case, from its (height + 1, width + 1, 2) displacements."""
        return float((self._forces[case] * displacements.take(self.loaded)).sum())


class Solver(Protocol):
    """Solves one structure for each element's Young's modulus, and gives NaN where that fails.

    Only forced void may have a modulus of 0. Displacements inside it mean nothing.
    """

    def compliance(self, young: Floats) -> float:
        """Give the weighted sum of f'u over the load cases."""

    def displacements(self, young: Floats) -> Floats:
        """Give the displacements, of shape (cases, height + 1, width + 1, 2)."""


@cache
def element_stiffness() -> Floats:
    """Give an element's 8 x 8 stiffness at unit modulus, ordered x then y at each of `CORNERS`."""
    nu = POISSON_RATIO
    material = np.array([[1, nu, 0], [nu, 1, 0], [0, 0, (1 - nu) / 2]]) / (1 - nu**2)
    rows, columns = np.array(CORNERS).T
    x, y = 2 * columns - 1, 1 - 2 * rows
    strains = np.zeros((4, 3, 8))  # at the 2 x 2 Gauss points
    strains[:, 0, ::2] = strains[:, 2, 1::2] = x * (1 + np.outer(y, y) / np.sqrt(3)) / 2
    strains[:, 1, 1::2] = strains[:, 2, ::2] = y * (1 + np.outer(x, x) / np.sqrt(3)) / 2
    stiffness: Floats = np.einsum("gai,ab,gbj->ij", strains, material, strains) / 4
    stiffness = (stiffness + stiffness.T) / 2
    stiffness.flags.writeable = False
    return stiffness


def young_modulus(densities: Floats) -> Floats:
    """Turn densities into Young's moduli by SIMP, with a penalty of 3."""
    young = densities * densities
    young *= densities
    young *= 1 - VOID_MODULUS
    young += VOID_MODULUS
    return young


def young_modulus_slope(densities: Floats) -> Floats:
    """Differentiate `young_modulus` by the densities."""
    return 3 * (1 - VOID_MODULUS) * densities * densities
