"""A structure on a grid of unit squares in plane stress, or of unit cubes, as every solver sees it.

Element arrays are (height, width) or (depth, height, width), with row 0 at the top and layer 0 at z = 0. Node
arrays are one longer along each axis. Component 0 is x, rightwards, 1 is y, upwards, and 2 is z, forwards.
Solvers work at unit modulus and size: dividing their answers by `element_stiffness_scale` gives real units.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal, Protocol

import numpy as np

from notes_hpc.arrays import Booleans, Floats, Integers
from notes_hpc.errors import InputError
from notes_hpc.problems.elasticity.adjacency import elements_touching, spread

POISSON_RATIO = 0.3
VOID_MODULUS = 1e-9

# An element's nodes as (row, column) offsets, anticlockwise from the bottom left.
CORNERS = ((1, 0), (1, 1), (0, 1), (0, 0))

type Edge = Literal["left", "right", "top", "bottom", "back", "front"]
# The component that is normal to each edge or face, and its index along that axis of an array.
EDGES: dict[Edge, tuple[int, int]] = {
    "left": (0, 0),
    "right": (0, -1),
    "top": (1, 0),
    "bottom": (1, -1),
    "back": (2, 0),
    "front": (2, -1),
}


@dataclass(frozen=True, eq=False)
class Structure:
    """The supports, load cases and forced regions of one grid."""

    width: int
    height: int
    fixed: Booleans  # (*nodes, components); a load on a fixed component does no work
    loads: Floats  # (cases, *nodes, components)
    case_weights: Floats  # (cases,)
    passive_solid: Booleans  # by element
    passive_void: Booleans
    depth: int | None = None  # None for a plane structure
    poisson_ratio: float = POISSON_RATIO
    youngs_modulus: float = 1.0
    element_length: float = 1.0
    thickness: float = 1.0  # of a plane structure
    element_weights: Floats | None = None  # (cases, components): the force of gravity on one solid element
    springs: Floats | None = None  # (*nodes, components): stiffnesses to the ground, in the solvers' units
    output: Floats | None = None  # (*nodes, components): the weights that make the output's displacement

    def __post_init__(self) -> None:
        """Check every shape and type, because the solvers' kernels check no index."""
        elements, components = self.shape, (*(count + 1 for count in self.shape), len(self.shape))
        expected = {
            "fixed": (components, bool),
            "loads": ((len(self.case_weights), *components), float),
            "passive_solid": (elements, bool),
            "passive_void": (elements, bool),
        }
        expected |= dict.fromkeys(("springs", "output"), (components, float))
        for name, (shape, kind) in expected.items():
            array = getattr(self, name)
            if array is not None and (array.shape != shape or array.dtype != kind):
                raise InputError(
                    f"{name} must be {kind.__name__} of shape {shape}, not {array.dtype} {array.shape}"
                )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of an array of elements."""
        return (self.height, self.width) if self.depth is None else (self.depth, self.height, self.width)

    @property
    def element_stiffness_scale(self) -> float:
        """A solid element's stiffness in the job's units, over that of a unit element at unit modulus."""
        return self.youngs_modulus * (self.thickness if self.depth is None else self.element_length)

    @cached_property
    def loaded(self) -> Integers:
        """The flat index of each free component that any case loads."""
        return np.flatnonzero(self.loads.any(axis=0) & ~self.fixed)

    @cached_property
    def ports(self) -> Booleans:
        """Marks the nodes that material must reach: those of the loads, the springs and the output."""
        fields = [*self.loads, *(one for one in (self.springs, self.output) if one is not None)]
        return np.asarray((np.any(fields, axis=0) & ~self.fixed).any(axis=-1))

    @cached_property
    def designed(self) -> Booleans:
        """Marks the elements that no region forces."""
        return ~(self.passive_solid | self.passive_void)

    @cached_property
    def symmetry_edges(self) -> tuple[Edge, ...]:
        """The edges or faces whose material can slide along them but not move across."""
        edges: list[Edge] = []
        for edge, (normal, end) in list(EDGES.items())[: 2 * len(self.shape)]:
            material = ~self.passive_void.take(end, axis=-1 - normal)
            free = ~np.moveaxis(self.fixed, (-2 - normal, -1), (0, 1))[end]
            held = [not elements_touching(nodes)[material].any() for nodes in free]
            if held[normal] and sum(held) == 1:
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

    def under_own_weight(self, densities: Floats) -> "Structure":
        """Give the structure with a design's weight among its loads, or itself if there is no gravity."""
        if self.element_weights is None:
            return self
        masses = np.where(self.designed, weighed_share(densities), self.passive_solid)
        by_node = spread(masses, range(masses.ndim)) / 2**masses.ndim
        weights = np.moveaxis(np.multiply.outer(self.element_weights, by_node), 1, -1)
        return replace(self, loads=self.loads + weights, element_weights=None)

    def with_forced(self, designed_values: Floats) -> Floats:
        """Spread one value for each designed element over the grid, with 1 in forced solid and 0 in void."""
        values = self.passive_solid.astype(np.float64)
        values[self.designed] = designed_values
        return values

    def work(self, case: int, displacements: Floats) -> float:
        """Compute f'u for one load case, from its (*nodes, components) displacements."""
        return float((self._forces[case] * displacements.take(self.loaded)).sum())

    def spring_energy(self, displacements: Floats) -> float:
        """Compute the springs' part of u'Ku, from (*nodes, components) displacements."""
        return 0.0 if self.springs is None else float((self.springs * displacements**2).sum())


# Given (cases, *nodes, components) displacements, it gives (count, *nodes, components) forces.
type AdjointLoads = Callable[[Floats], Floats]


class Solver(Protocol):
    """Solves one structure for each element's Young's modulus, and gives NaN where that fails.

    Only forced void may have a modulus of 0. Displacements inside it mean nothing. `loaded` is the
    solver's own structure under other loads.
    """

    def compliance(self, young: Floats, loaded: Structure | None = None) -> float:
        """Give the weighted sum of f'u over the load cases."""

    def displacements(self, young: Floats, loaded: Structure | None = None) -> Floats:
        """Give the displacements, of shape (cases, *nodes, components)."""

    def with_adjoints(
        self, young: Floats, adjoint_loads: AdjointLoads, loaded: Structure | None = None
    ) -> tuple[Floats, Floats]:
        """Give the displacements, and those under the adjoint loads, from one factor or hierarchy.

        After a failure the displacements are NaN, and the adjoints mean nothing.
        """


@cache
def element_stiffness(nu: float = POISSON_RATIO) -> Floats:
    """Give a square's 8 x 8 stiffness at unit modulus, ordered x then y at each of `CORNERS`."""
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


def weighed_share(densities: Floats) -> Floats:
    """Give the share of its full weight that each element has.

    It is the density, but falls away smoothly below 0.1 (Du and Olhoff 2007), or void would sag.
    """
    tenths = 10 * densities
    return np.where(tenths < 1, tenths**6 * (0.6 - 0.5 * tenths), densities)


def weighed_share_slope(densities: Floats) -> Floats:
    """Differentiate `weighed_share` by the densities."""
    tenths = 10 * densities
    return np.where(tenths < 1, tenths**5 * (36 - 35 * tenths), 1.0)


def young_modulus_slope(densities: Floats) -> Floats:
    """Differentiate `young_modulus` by the densities."""
    return 3 * (1 - VOID_MODULUS) * densities * densities
