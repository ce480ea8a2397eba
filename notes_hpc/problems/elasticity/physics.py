"""The settings and physics of a structure: from logits to densities, displacements and compliance."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, PositiveFloat, PrivateAttr, model_validator

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError, require_extra
from notes_hpc.numerics.memory import require_memory
from notes_hpc.problems.base import Cost, Metrics, Problem
from notes_hpc.problems.elasticity.direct import cost as direct_cost
from notes_hpc.problems.elasticity.drawing import draw_strain_energy
from notes_hpc.problems.elasticity.layout.shapes import SIDES
from notes_hpc.problems.elasticity.multigrid import cost as multigrid_cost
from notes_hpc.problems.elasticity.multigrid.syntax import parse_options
from notes_hpc.problems.elasticity.solid import cost as solid_cost
from notes_hpc.problems.elasticity.structure import Edge, Solver, Structure
from notes_hpc.problems.elasticity.workspace import Workspace, workspace_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from mpi4py.MPI import Intracomm

    from notes_hpc.problems.density.cone import ConeFilter

MAX_SIDE_ELEMENTS = 16384
MAX_ELEMENTS = 8192 * 8192
# solver = "auto" turns to PETSc above this many elements.
PETSC_CROSSOVER_ELEMENTS = 1536 * 1024
SOLID_PETSC_CROSSOVER_ELEMENTS = 128 * 128 * 64
DEFAULT_FILTER_RADIUS_ELEMENTS = 2.0

_MOST_ELEMENTS_AT_FULL_BUDGET, _LARGE_SOLID_SOLVES = 100_000, 1000
_GREY_RANGE = (0.1, 0.9)
_MAX_DRAWN_ELEMENTS = 2**20  # a picture is not worth more than a few seconds and gigabytes


class Elasticity(Problem):
    """Minimum compliance at a given volume. A subclass places the supports and loads in `build_structure`."""

    maximise = False
    objective_name = "compliance"
    code_settings = ("petsc_options",)
    any_grid = True
    device_members = ("shape", "build_structure")

    width: Annotated[int, Field(ge=1, le=MAX_SIDE_ELEMENTS)]
    height: Annotated[int, Field(ge=1, le=MAX_SIDE_ELEMENTS)]
    volume: Annotated[float, Field(gt=0, lt=1)]  # of the elements that are not passive, before filtering
    filter_radius: PositiveFloat = DEFAULT_FILTER_RADIUS_ELEMENTS
    filter_unit: Literal["elements", "height"] = "elements"

    solver: Literal["auto", "direct", "petsc"] = "auto"
    petsc_options: str = ""
    ranks: Annotated[int, Field(ge=1)] = 1  # that share one solve

    _communicator: Any = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if math.prod(self.shape) > MAX_ELEMENTS:
            raise ValueError(f"{self._grid_name} is past the limit of {MAX_ELEMENTS:,} elements")
        if self.is_solid and self.petsc_options:
            raise ValueError("petsc_options are for plane structures: a solid's solver has none")
        if self.solver == "direct" and self.ranks > 1:
            raise ValueError(f'solver = "direct" runs on one rank, not ranks = {self.ranks}: use "petsc"')
        if self.solver == "direct" and self.petsc_options:
            raise ValueError('petsc_options have no effect with solver = "direct"')
        parse_options(self.petsc_options)
        if self.filter_unit == "height" and self.filter_radius > 1:
            raise ValueError(
                f'filter_radius = {self.filter_radius} must be at most 1 with filter_unit = "height"'
            )
        return self

    def identity(self) -> dict[str, Any]:
        alone = self.solver if self.is_solid else "direct"
        used = {"solver": "petsc"} if self.uses_petsc else {"solver": alone, "petsc_options": ""}
        return super().identity() | used

    @abstractmethod
    def build_structure(self) -> Structure:
        """Place the supports, loads and forced regions on this grid."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.height, self.width

    @property
    def is_solid(self) -> bool:
        """Whether it has three dimensions."""
        return len(self.shape) == 3

    @property
    def default_solves(self) -> int:
        is_large = self.is_solid and math.prod(self.shape) > _MOST_ELEMENTS_AT_FULL_BUDGET
        return _LARGE_SOLID_SOLVES if is_large else super().default_solves

    @property
    def case_count(self) -> int:
        """The number of load cases, which a forecast needs without building the structure."""
        return 1

    def start_densities(self) -> Floats | None:
        """Give the user's own design, from which a descent starts, if there is one."""
        return None

    @property
    def symmetry_edges(self) -> tuple[Edge, ...]:
        """The edges that are planes of symmetry: the design mirrored in them is the whole part."""
        return self.structure.symmetry_edges

    @property
    def filter_radius_elements(self) -> float:
        """The filter's radius in elements, whatever its `filter_unit`."""
        return self.filter_radius * (self.height if self.filter_unit == "height" else 1)

    @property
    def uses_petsc(self) -> bool:
        """Whether solves need PETSc."""
        if self.solver == "auto":
            crossover = SOLID_PETSC_CROSSOVER_ELEMENTS if self.is_solid else PETSC_CROSSOVER_ELEMENTS
            return self.ranks > 1 or math.prod(self.shape) > crossover
        return self.solver == "petsc"

    @property
    def structure(self) -> Structure:
        """The supports, loads and forced regions on this grid, built once in each process."""
        return self._workspace.structure

    @property
    def cone_filter(self) -> "ConeFilter":
        """The filter that turns fractions into densities."""
        return _cone_filter(self.shape, self.filter_radius_elements)

    def check_installed(self) -> None:
        if self.uses_petsc:
            require_extra("petsc", "petsc4py", "mpi4py")

    def prepare(self) -> None:
        if self.is_solid:
            from notes_hpc.problems.elasticity.solid.solver import load_kernels as load_solid_kernels

            load_solid_kernels()
        else:
            from notes_hpc.problems.elasticity.direct.solver import load_kernels

            for cases in {1, min(self.case_count, 2)}:  # a refinement takes one case at a time
                load_kernels(cases, min(*self.shape, direct_cost.MAX_BANDED_ELEMENTS + 1))
        if "solver" not in vars(self._workspace):
            self.project(np.zeros((1, *self.shape)))
            self._workspace.solver  # noqa: B018 - builds it

    def cost(self) -> Cost:
        """Forecast one solve's time and memory with the chosen solver."""
        if self.is_solid:
            return solid_cost.forecast(
                self.shape, self.ranks, self.case_count, direct=self.solver == "direct"
            )
        if self.uses_petsc:
            return multigrid_cost.forecast(self.width, self.height, self.ranks, self.case_count)
        return direct_cost.forecast(self.width, self.height, self.case_count)

    def on(self, communicator: "Intracomm") -> Self:
        if communicator.Get_size() != self.ranks:
            raise InputError(f"ranks = {self.ranks}, but the communicator has {communicator.Get_size()}")
        shared = self.model_copy()
        shared._communicator = communicator
        return shared

    def project(self, logits: ArrayLike) -> Floats:
        batch = self.as_batch(logits, "logits")
        densities = np.empty_like(batch)
        for row, one in enumerate(batch):
            densities[row] = self.filtered(self.fractions(one))
        return densities

    def evaluate(self, designs: ArrayLike) -> Floats:
        batch = self.as_batch(designs, "densities", fractions=True)
        return np.array([self._compliance(one, one) for one in batch])

    def design_compliance(self, design: Floats) -> float:
        """Give one design's compliance or NaN, whatever the objective is."""
        self.prepare()
        return self._compliance(design, design)

    def part_scores(self, shares: Floats) -> tuple[float, float]:
        """Give the compliance and objective of a part that covers these shares of the elements, or NaN."""
        self.prepare()
        # The cube root undoes the penalty on grey, so a cut element is as stiff as its share of material.
        return (compliance := self._compliance(np.cbrt(shares), shares)), compliance

    def _compliance(self, densities: Floats, weighed: Floats) -> float:
        """A solver that is shared between ranks gives the compliance without gathering the displacements."""
        workspace = self._workspace
        structure = workspace.structure
        unscaled = workspace.solver.compliance(
            structure.moduli(densities), structure.under_own_weight(weighed)
        )
        return unscaled / structure.element_stiffness_scale

    def evaluate_logits_with_gradient(self, logits: ArrayLike) -> tuple[Floats, Floats]:
        """Give the compliance of each projected design, and its gradient by the logits."""
        from notes_hpc.problems.density.volume import volume_sigmoid_transpose

        batch = self.as_batch(logits, "logits")
        compliances, by_logits = np.empty(len(batch)), np.zeros_like(batch)
        free = slice(None) if self.structure.is_all_designed else self.structure.designed  # spares a copy
        for row, one in enumerate(batch):
            fractions = self.fractions(one)
            compliances[row], by_densities = self.compliance_with_gradient(self.filtered(fractions))
            by_fractions = self.cone_filter.transpose(by_densities)
            by_logits[row][free] = volume_sigmoid_transpose(fractions[free], by_fractions[free])
        return compliances, by_logits

    @classmethod
    def conditions_of(cls, settings: Mapping[str, Any]) -> dict[str, float]:
        units_in_height = settings["height"] if settings["filter_unit"] == "elements" else 1
        radius_heights = settings["filter_radius"] / units_in_height
        return {"volume": settings["volume"], "filter_radius_heights": radius_heights}

    # The steps below take one design, unchecked, for optimisers that know the physics.

    def fractions(self, logits: Floats) -> Floats:
        """Turn logits into the material in each element before filtering, at the right volume."""
        from notes_hpc.problems.density.volume import volume_sigmoid

        if (structure := self.structure).is_all_designed:
            return volume_sigmoid(logits, self.volume)
        return structure.with_forced(volume_sigmoid(logits[structure.designed], self.volume))

    def filtered(self, fractions: Floats) -> Floats:
        """Turn fractions into the densities that are solved, with forced regions at exactly 0 or 1."""
        return self._with_passive(self.cone_filter.apply(fractions))

    def displacements(self, densities: Floats) -> Floats:
        """Solve for the response: (cases, *nodes, components) displacements, or NaN if that fails."""
        workspace = self._workspace
        structure = workspace.structure
        displacements = workspace.solver.displacements(
            structure.moduli(densities), structure.under_own_weight(densities)
        )
        displacements /= structure.element_stiffness_scale
        return displacements

    def compliance_with_gradient(self, densities: Floats) -> tuple[float, Floats]:
        """Give the compliance and its gradient by the densities, which is zero on forced elements."""
        from notes_hpc.problems.elasticity.compliance import compliance, compliance_gradient

        structure, displacements = self.structure, self.displacements(densities)
        return compliance(structure.under_own_weight(densities), displacements), compliance_gradient(
            structure, densities, displacements
        )

    def assess(self, design: Floats, objective: float) -> Metrics:
        return self.columns(design, self.displacements(design) if self.case_count > 1 else np.empty(0))

    def columns(self, design: Floats, displacements: Floats) -> Metrics:
        """Give the columns that every structure has. Only several load cases need the displacements."""
        grey = (design > _GREY_RANGE[0]) & (design < _GREY_RANGE[1])
        metrics: Metrics = {"mean_density": float(design.mean()), "grey_fraction": float(grey.mean())}
        if self.case_count > 1:
            loaded = self.structure.under_own_weight(design)
            metrics |= {f"compliance_{n}": loaded.work(n, u) for n, u in enumerate(displacements)}
        return metrics

    def with_shape(self, shape: tuple[int, ...]) -> Self:
        return self.with_settings(**dict(zip(SIDES, reversed(shape), strict=False)))

    def with_settings(self, **changes: Any) -> Self:
        """Give the problem with some settings changed, on the same ranks unless their number changes."""
        changed = type(self)(**dict(self) | changes)
        if changed.ranks == self.ranks:
            changed._communicator = self._communicator
        return changed

    def draw_field(self, axes: "Axes", design: Floats) -> bool:
        if math.prod(self.shape) > _MAX_DRAWN_ELEMENTS:
            return False
        # A report is often made away from the cluster, and grids of this size need no PETSc.
        alone, densities = self.alone(), self._with_passive(design)
        return alone.draw_response(axes, densities, alone.displacements(densities))

    def draw_response(self, axes: "Axes", densities: Floats, displacements: Floats) -> bool:
        """Draw the field of a solved design, and say whether there was one."""
        return draw_strain_energy(axes, self.structure, densities, displacements)

    def alone(self) -> Self:
        """Give the problem for one process, which uses PETSc only if the grid needs it."""
        return self.with_settings(solver="auto", ranks=1, petsc_options="")

    def workspace_key(self) -> Hashable:
        """Give a value that problems share if they differ only in their volume and filter."""
        return type(self), self.model_dump_json(exclude={"volume", "filter_radius", "filter_unit"})

    def checked_structure(self) -> Structure:
        """Build the structure, unless one rank's share of a solve would not fit in memory."""
        self._require_memory(self.ranks)
        return self.build_structure()

    def build_solver(self, structure: Structure) -> Solver:
        """Build the solver that the settings ask for. Without a communicator, this process does it all."""
        if self._communicator is None:
            self._require_memory(ranks=1)
        if self.is_solid:
            from notes_hpc.problems.elasticity.solid.solver import SolidSolver

            halvings = 0 if self.solver == "direct" else None
            return SolidSolver(structure, self._communicator, uses_petsc=self.uses_petsc, halvings=halvings)
        if self.uses_petsc:
            from notes_hpc.problems.elasticity.multigrid.solver import PetscSolver

            return PetscSolver(structure, self._communicator, self.petsc_options)
        from notes_hpc.problems.elasticity.direct.solver import DirectSolver

        return DirectSolver(structure)

    def _require_memory(self, ranks: int) -> None:
        require_memory(self.cost().memory_bytes / ranks, self._grid_name)

    @property
    def _grid_name(self) -> str:
        return f"a grid of {' x '.join(map(str, reversed(self.shape)))}"

    def _with_passive(self, densities: Floats) -> Floats:
        if (structure := self.structure).is_all_designed:
            return densities
        return np.where(structure.designed, densities, structure.passive_solid)

    @property
    def _workspace(self) -> Workspace:
        return workspace_of(self, self._communicator)


@lru_cache(maxsize=4)
def _cone_filter(shape: tuple[int, ...], radius_elements: float) -> "ConeFilter":
    from notes_hpc.problems.density.cone import ConeFilter

    return ConeFilter(shape, radius_elements)
