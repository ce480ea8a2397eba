"""What a user's structure is designed for: its objective, its limits and its least member size."""

import math
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from notes_hpc.arrays import Booleans, Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.base import Metrics
from notes_hpc.problems.elasticity.adjacency import elements_touching, gathered
from notes_hpc.problems.elasticity.custom_structure import CustomStructure
from notes_hpc.problems.elasticity.layout.shapes import Grid, Positive

if TYPE_CHECKING:
    from notes_hpc.problems.density.members import Members
    from notes_hpc.problems.elasticity.responses.adjoint import Linearised, ResponseName

MAX_MEMBER_CELLS = 4096  # the square or cube of a member's width in elements
_MOST_ELEMENTS_CHECKED_EARLY = 2**18
_MASS_START_VOLUME = 0.5
# The elements' centres show at most (n - 1) / n of the bending stress in a member n elements thick.
_STRESSED_MEMBER_ELEMENTS = 4
_STAND_IN_POWER = 16  # of the p-norms whose gradients are given by the logits
_ROUNDING = 1e-9
_GOAL_KEYS = ("minimise", "max_stress", "max_displacement", "min_member")
_LABELS = {"stress": "peak stress", "displacement": "output displacement"}


class StructureWithGoals(CustomStructure):
    """A structure that may have another objective than compliance, limits, and a least member size."""

    minimise: Literal["compliance", "stress", "displacement", "mass"] = "compliance"
    max_stress: Positive | None = None
    max_displacement: Positive | None = None
    min_member: Positive | None = None  # a length

    neutral_values: ClassVar[Mapping[str, object]] = {
        **CustomStructure.neutral_values,
        "minimise": "compliance",
        "max_stress": None,
        "max_displacement": None,
        "min_member": None,
    }

    @model_validator(mode="before")
    @classmethod
    def _default_volume(cls, values: Any) -> Any:
        is_mass = isinstance(values, Mapping) and values.get("minimise") == "mass"
        return {"volume": _MASS_START_VOLUME, **values} if is_mass else values

    @model_validator(mode="after")
    def _check_goals(self) -> Self:
        if self.minimise == "mass" and not self.limits:
            raise ValueError('minimise = "mass" needs max_stress or max_displacement, or no part is lightest')
        if self.minimise == "displacement" and not self.output:
            raise ValueError('minimise = "displacement" needs an output: a shape with a direction')
        if self.min_member:
            name = f"min_member = {self.min_member:g}"
            if self.min_member < self._element_length * (1 - _ROUNDING):
                raise ValueError(
                    f"{name} is under one element, which is {self._element_length:.4g} long:"
                    " raise it or refine the grid"
                )
            if self.member_elements > min(self.shape):
                raise ValueError(f"{name} is more than the domain's shortest side, {min(self.size):g}")
            if self.member_elements > (most := round(MAX_MEMBER_CELLS ** (1 / len(self.shape)))):
                raise ValueError(f"{name} is past the limit of {most} elements: use a coarser grid")
        return self

    @property
    def limits(self) -> dict["ResponseName", float]:
        """The limits that are given, in the order of `constraint_names`."""
        given: dict[ResponseName, float | None]
        given = {"stress": self.max_stress, "largest_displacement": self.max_displacement}
        return {name: limit for name, limit in given.items() if limit}

    @property
    def constraint_names(self) -> tuple[str, ...]:  # type: ignore[override]
        """The columns that give each peak over its limit, less 1."""
        return tuple(f"{name.removeprefix('largest_')}_excess" for name in self.limits)

    @property
    def has_stress(self) -> bool:
        """Whether stress is the objective or has a limit."""
        return "stress" in self._responses

    @property
    def is_crisp(self) -> bool:
        """Whether designs are all 0 or 1. The peaks of a grey design say little about any part."""
        return bool(self.min_member or self.limits or self.has_stress)

    @property
    def thresholds(self) -> bool:  # type: ignore[override]
        """Whether gradients are those of a grey stand-in."""
        return self.is_crisp

    @property
    def is_plain(self) -> bool:
        """Whether this is the minimum compliance of a grey design, which optimality criteria can find."""
        return self.minimise == "compliance" and not self.is_crisp

    @property
    def objective_label(self) -> str:
        return _LABELS.get(self.minimise, self.minimise)

    @property
    def gradient_solves(self) -> int:
        return 1 + len(self._responses)

    @property
    def member_elements(self) -> int:
        """The diameter of the least member, rounded up to whole elements."""
        if self.min_member:
            return math.ceil(self.min_member / self._element_length - _ROUNDING)
        return min(_STRESSED_MEMBER_ELEMENTS, *self.shape) if self.has_stress else 1

    @property
    def members(self) -> "Members":
        """What builds this problem's crisp designs."""
        return _members(self)

    @property
    def most_cells(self) -> int:
        """The most solid elements that a crisp design may have, forced ones included."""
        structure, share = self.structure, 1 if self.minimise == "mass" else self.volume
        return int(structure.passive_solid.sum() + share * structure.designed.sum() + _ROUNDING)

    @property
    def grey_twin(self) -> Self:
        """The problem of the stiffest grey design, under a filter that gives members of about that size."""
        return cast(Self, _grey_twin(self))

    def workspace_key(self) -> Hashable:
        return type(self), self.model_dump_json(
            exclude={"volume", "filter_radius", "filter_unit", *_GOAL_KEYS}
        )

    def check_installed(self) -> None:
        """Refuse also members that cannot join the loads and supports, where that is quick to find out."""
        super().check_installed()
        if self.is_crisp and math.prod(self.shape) <= _MOST_ELEMENTS_CHECKED_EARLY:
            _members(self)

    def prepare(self) -> None:
        super().prepare()
        if not self.is_plain:
            from notes_hpc.problems.elasticity.responses.measures import load_kernels

            load_kernels(len(self.shape))

    def project(self, logits: ArrayLike) -> Floats:
        densities = super().project(logits)
        for one in densities if self.is_crisp else ():
            one[:] = self.crisp(one)
        return densities

    def crisp(self, field: Floats) -> Floats:
        """Build the crisp design where a field is highest.

        It uses up the volume. If the mass is minimised, it has the elements where the field is over 1/2.
        """
        cells = int((field > 0.5).sum()) if self.minimise == "mass" else self.most_cells
        return self.members.build(field, cells)

    def fractions(self, logits: Floats) -> Floats:
        if self.minimise != "mass":
            return super().fractions(logits)
        shifted = logits[self.structure.designed] + math.log(self.volume / (1 - self.volume))
        return self.structure.with_forced(0.5 + 0.5 * np.tanh(shifted / 2))

    def evaluate(self, designs: ArrayLike) -> Floats:
        if self.minimise == "compliance":
            return super().evaluate(designs)
        return self.evaluate_with_constraints(designs)[:, 0]

    def evaluate_with_constraints(self, designs: ArrayLike) -> Floats:
        batch = self.as_batch(designs, "densities", fractions=True)
        return np.array([self._exact(one) for one in batch]).reshape(len(batch), 1 + len(self.limits))

    def part_scores(self, shares: Floats) -> tuple[float, float]:
        compliance, objective = super().part_scores(shares)
        if self.minimise == "mass":
            return compliance, self.mass(float(shares.mean()))
        return compliance, objective if self.minimise == "compliance" else self.score(np.cbrt(shares))

    def _exact(self, design: Floats) -> list[float]:
        from notes_hpc.problems.elasticity.compliance import compliance
        from notes_hpc.problems.elasticity.response import output_displacement, peaks

        structure, densities = self.structure, self._with_passive(design)
        displacements = self.displacements(densities)
        if np.isnan(displacements.flat[0]):
            return [math.nan] * (1 + len(self.limits))
        values = {"mass": self.mass(float(densities.mean()))}
        if self.minimise == "compliance":
            values["compliance"] = compliance(structure.under_own_weight(densities), displacements)
        if self.minimise == "displacement":
            values["displacement"] = output_displacement(structure, displacements)
        if self.minimise == "stress" or self.limits:
            values["stress"], values["largest_displacement"] = peaks(structure, densities, displacements)
        return [values[self.minimise], *(values[name] / limit - 1 for name, limit in self.limits.items())]

    def evaluate_logits_with_gradient(self, logits: ArrayLike) -> tuple[Floats, Floats]:
        if self.is_plain:
            return super().evaluate_logits_with_gradient(logits)
        values, gradients = self.evaluate_logits_with_constraints(logits)
        return values[:, 0], gradients[:, 0]

    def evaluate_logits_with_constraints(self, logits: ArrayLike) -> tuple[Floats, Floats]:
        """Give the values and gradients of the grey design, with a p-norm in place of each peak."""
        from notes_hpc.problems.density.volume import volume_sigmoid_transpose

        batch, free = self.as_batch(logits, "logits"), self.structure.designed
        values = np.empty((len(batch), 1 + len(self.limits)))
        by_logits = np.zeros(values.shape + self.shape)
        for number, one in enumerate(batch):
            fractions = self.fractions(one)
            values[number], _, gradients = self.linearised(self.filtered(fractions), _STAND_IN_POWER)
            for row, gradient in enumerate(gradients):
                by_fractions, own = self.cone_filter.transpose(gradient)[free], fractions[free]
                if self.minimise == "mass":
                    by_logits[number, row][free] = by_fractions * own * (1 - own)
                else:
                    by_logits[number, row][free] = volume_sigmoid_transpose(own, by_fractions)
        return values, by_logits

    def linearised(self, densities: Floats, power: int) -> "Linearised":
        """Give the objective and constraints, with p-norms for peaks, and their gradients by density."""
        from notes_hpc.problems.elasticity.responses.adjoint import Linearised, linearised

        names, structure = self._responses, self.structure
        solved = linearised(structure, self._workspace.solver, densities, names, power)
        rows = [0 if self.minimise == "mass" else names.index(self.minimise), *map(names.index, self.limits)]
        values, peaks, gradients = (array[rows] for array in solved)
        if self.minimise == "mass":
            values[0] = peaks[0] = self.mass(float(densities.mean()))
            gradients[0] = self.mass(1 / densities.size) * structure.designed
        for row, limit in enumerate(self.limits.values(), start=1):
            values[row], peaks[row] = values[row] / limit - 1, peaks[row] / limit - 1
            gradients[row] /= limit
        return Linearised(values, peaks, gradients)

    def columns(self, design: Floats, displacements: Floats) -> Metrics:
        from notes_hpc.problems.elasticity.compliance import compliance

        metrics = super().columns(design, displacements)
        if self.minimise != "compliance":
            metrics["compliance"] = compliance(self.structure.under_own_weight(design), displacements)
        return metrics

    @property
    def _responses(self) -> list["ResponseName"]:
        """Those that need a solve, each once."""
        objective = [] if self.minimise == "mass" else [self.minimise]
        return list(dict.fromkeys([*objective, *self.limits]))


@lru_cache(maxsize=4)
def _grey_twin(problem: StructureWithGoals) -> StructureWithGoals:
    radius = max(problem.filter_radius_elements, problem.member_elements / 2)
    plain = {name: StructureWithGoals.neutral_values[name] for name in _GOAL_KEYS}
    return problem.with_settings(**plain, filter_radius=radius, filter_unit="elements")


def _elements_held_by(nodes: Booleans, void: Booleans) -> Booleans:
    """Those with a face on a support, or as much as any has. One that only meets its end would be hinged."""
    counts = gathered(nodes.astype(float)) * ~void
    return np.asarray(counts >= np.clip(counts.max(), 1, 2 ** (nodes.ndim - 1)))


@lru_cache(maxsize=4)
def _members(problem: StructureWithGoals) -> "Members":
    from notes_hpc.problems.density.members import Members
    from notes_hpc.problems.elasticity.layout.description import spread_evenly

    structure, grid = problem.structure, Grid(problem.size, problem.shape)
    solid = structure.passive_solid | elements_touching(structure.ports) & ~structure.passive_void
    nodes = (spread_evenly(grid, [(one, 1)])[..., 0] > 0 for one in problem.supports)
    supports = (_elements_held_by(one, structure.passive_void) for one in nodes)
    name = f"min_member = {problem.min_member:g}" if problem.min_member else "a design of 0s and 1s"
    if not problem.min_member and problem.member_elements > 1:
        name = f"the default min_member under a stress goal, {problem.member_elements} elements,"
    try:
        members = Members(problem.shape, problem.member_elements, solid, structure.passive_void, supports)
    except InputError:
        raise InputError(
            f"{name} cannot join the loads, supports and forced solids: forced void is in the way"
        ) from None
    if members.least_cells > problem.most_cells:
        least = (members.least_cells - structure.passive_solid.sum()) / structure.designed.sum()
        raise InputError(
            f"{name} needs a volume of at least {least:.3g} to join the loads, supports and forced solids,"
            f" not {problem.volume:g}"
        )
    return members
