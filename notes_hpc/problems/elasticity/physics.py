"""The settings and physics of a plane structure: from logits to densities, displacements and compliance."""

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
from notes_hpc.problems.elasticity.multigrid import cost as multigrid_cost
from notes_hpc.problems.elasticity.multigrid.syntax import parse_options
from notes_hpc.problems.elasticity.structure import Edge, Solver, Structure
from notes_hpc.problems.elasticity.workspace import Workspace, workspace_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from mpi4py.MPI import Intracomm

    from notes_hpc.problems.elasticity.projection import ConeFilter

MAX_SIDE_ELEMENTS = 16384
MAX_ELEMENTS = 8192 * 8192
# solver = "auto" turns to PETSc above this many elements.
PETSC_CROSSOVER_ELEMENTS = 1536 * 1024
DEFAULT_FILTER_RADIUS_ELEMENTS = 2.0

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
        if self.width * self.height > MAX_ELEMENTS:
            raise ValueError(
                f"a grid of {self.width} x {self.height} is past the limit of {MAX_ELEMENTS:,} elements"
            )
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
        used = {"solver": "petsc"} if self.uses_petsc else {"solver": "direct", "petsc_options": ""}
        return super().identity() | used

    @abstractmethod
    def build_structure(self) -> Structure:
        """Place the supports, loads and forced regions on this grid."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def case_count(self) -> int:
        """The number of load cases, which a forecast needs without building the structure."""
        return 1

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
        """Whether solves go to PETSc's multigrid instead of the direct solver."""
        if self.solver == "auto":
            return self.ranks > 1 or self.width * self.height > PETSC_CROSSOVER_ELEMENTS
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
        from notes_hpc.problems.elasticity.direct.solver import load_kernels

        for cases in {1, min(self.case_count, 2)}:  # a refinement takes one case at a time
            load_kernels(cases, min(*self.shape, direct_cost.MAX_BANDED_ELEMENTS + 1))
        if "solver" not in vars(self._workspace):
            self.project(np.zeros((1, *self.shape)))
            self._workspace.solver  # noqa: B018 - builds it

    def cost(self) -> Cost:
        """Forecast one solve's time and memory with the chosen solver."""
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
        workspace = self._workspace
        # A solver that is shared between ranks gives the compliance without gathering the displacements.
        return np.array([workspace.solver.compliance(workspace.structure.moduli(one)) for one in batch])

    def evaluate_logits_with_gradient(self, logits: ArrayLike) -> tuple[Floats, Floats]:
        """Give the compliance of each projected design, and its gradient by the logits."""
        from notes_hpc.problems.elasticity.projection import volume_sigmoid_transpose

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

    # The steps below take one (height, width) array, unchecked, for optimisers that know the physics.

    def fractions(self, logits: Floats) -> Floats:
        """Turn logits into the material in each element before filtering, at the right volume."""
        from notes_hpc.problems.elasticity.projection import volume_sigmoid

        if (structure := self.structure).is_all_designed:
            return volume_sigmoid(logits, self.volume)
        return structure.with_forced(volume_sigmoid(logits[structure.designed], self.volume))

    def filtered(self, fractions: Floats) -> Floats:
        """Turn fractions into the densities that are solved, with forced regions at exactly 0 or 1."""
        return self._with_passive(self.cone_filter.apply(fractions))

    def displacements(self, densities: Floats) -> Floats:
        """Solve for the response: (cases, height + 1, width + 1, 2) displacements, or NaN if that fails."""
        workspace = self._workspace
        return workspace.solver.displacements(workspace.structure.moduli(densities))

    def compliance_with_gradient(self, densities: Floats) -> tuple[float, Floats]:
        """Give the compliance and its gradient by the densities, which is zero on forced elements."""
        from notes_hpc.problems.elasticity.compliance import compliance, compliance_gradient

        structure, displacements = self.structure, self.displacements(densities)
        return compliance(structure, displacements), compliance_gradient(structure, densities, displacements)

    def assess(self, design: Floats, objective: float) -> Metrics:
        grey = (design > _GREY_RANGE[0]) & (design < _GREY_RANGE[1])
        metrics: Metrics = {"mean_density": float(design.mean()), "grey_fraction": float(grey.mean())}
        if self.case_count > 1:
            displacements = self.displacements(design)
            metrics |= {f"compliance_{n}": self.structure.work(n, u) for n, u in enumerate(displacements)}
        return metrics

    def with_shape(self, shape: tuple[int, ...]) -> Self:
        return type(self)(**dict(self) | {"height": shape[0], "width": shape[1]})

    def draw_field(self, axes: "Axes", design: Floats) -> bool:
        is_small = self.width * self.height <= _MAX_DRAWN_ELEMENTS
        return is_small and draw_strain_energy(axes, self.structure, self._with_passive(design))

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
        if self.uses_petsc:
            from notes_hpc.problems.elasticity.multigrid.solver import PetscSolver

            return PetscSolver(structure, self._communicator, self.petsc_options)
        from notes_hpc.problems.elasticity.direct.solver import DirectSolver

        return DirectSolver(structure)

    def _require_memory(self, ranks: int) -> None:
        require_memory(self.cost().memory_bytes / ranks, f"a grid of {self.width} x {self.height}")

    def _with_passive(self, densities: Floats) -> Floats:
        if (structure := self.structure).is_all_designed:
            return densities
        return np.where(structure.designed, densities, structure.passive_solid)

    @property
    def _workspace(self) -> Workspace:
        return workspace_of(self, self._communicator)


@lru_cache(maxsize=4)
def _cone_filter(shape: tuple[int, int], radius_elements: float) -> "ConeFilter":
    from notes_hpc.problems.elasticity.projection import ConeFilter

    return ConeFilter(shape, radius_elements)
