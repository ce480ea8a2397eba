"""A metasurface's settings, their checks, and the solves and limits that they come to."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PrivateAttr, StrictFloat, StrictInt, model_validator

from notes_hpc.errors import InputError
from notes_hpc.problems.density.brush import Size, size_for
from notes_hpc.problems.metasurface import resolution
from notes_hpc.problems.metasurface.objective import Corner, Objective
from notes_hpc.problems.metasurface.stack import Stack, kept_orders
from notes_hpc.problems.optics.light import TRANSMITTED
from notes_hpc.problems.optics.problem import MAX_TARGETS, OpticalProblem, Variation
from notes_hpc.problems.optics.scoring import Reading, Scoring
from notes_hpc.problems.optics.tables import OR_AUTO, SIDES, Light, Target
from notes_hpc.settings import within

MAX_SOLVES = 1024
_MAX_PERIOD_WAVELENGTHS, _MAX_ASPECT = 100, 1000
_MAX_BRUSH_TABLE = 3 * 10**7  # the cells of a design, times those of a brush
_SOLVES_PER_LIGHT = 6000

type Pair[Value] = tuple[Value, Value]  # along x and y
type Order = Pair[Annotated[StrictInt, Field(ge=-100, le=100)]]

if TYPE_CHECKING:
    type Terms = int | Literal["auto"]
else:
    Terms = Annotated[StrictInt, Field(ge=1, le=resolution.MAX_TERMS), *OR_AUTO]


class CrossedTarget(Target):
    """A target whose order has a part along x and one along y."""

    order: Order | None = None  # type: ignore[assignment]


class _Resolved(NamedTuple):
    """What the settings come to. It travels with the problem."""

    device: Stack  # the nominal one, under the problem's own light
    nominal: Objective  # over the targets
    listed: Objective | None  # over the targets at every listed corner
    search_terms: int


class SurfaceSpecification(OpticalProblem):
    """The settings of a metasurface: those of any optical problem, and its periods, mirror and resolution."""

    neutral_values: ClassVar[Mapping[str, object]] = {**OpticalProblem.neutral_values, "mirror": None}

    period_nm: Pair[Annotated[StrictFloat, Field(ge=1)]]
    order: Order = (1, 0)
    targets: Annotated[tuple[CrossedTarget, ...], Field(min_length=1, max_length=MAX_TARGETS)] | None = None
    mirror: Literal["x", "y", "xy"] | None = None  # the axis that is flipped

    cells: Pair[Annotated[StrictInt, Field(ge=2, le=resolution.MAX_CELLS)]] = (2, 2)  # to suit, unless given
    terms: Terms = "auto"

    _resolved: _Resolved = PrivateAttr()

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        device = Stack(**self.stack_under(), period_nm=self.period_nm, terms=0, mirror=self.mirror or "")
        if "cells" not in self.model_fields_set:
            self.__dict__["cells"] = resolution.default_cells(device)
        self._check_lengths()
        variations = self.variations()
        every_light = [
            device._replace(**self.stack_under(target, variation))
            for target in (Light(), *self.own_targets)
            for variation in (Variation(), *variations)
        ]
        search_terms = max(map(resolution.search_terms, every_light))
        device = device._replace(terms=search_terms if self.terms == "auto" else self.terms)
        if self.terms == "auto":
            resolution.check_reach([one._replace(terms=search_terms) for one in every_light])
        nominal = self._objective_over([Variation()], device)
        listed = self._objective_over(variations, device) if variations else None
        self._resolved = _Resolved(device, nominal, listed, search_terms)
        return self

    def _check_lengths(self) -> None:
        shorter_nm, longer_nm = sorted(self.period_nm)
        if longer_nm > min(_MAX_PERIOD_WAVELENGTHS * self.wavelength_nm, _MAX_ASPECT * shorter_nm):
            raise InputError(
                f"period_nm = {list(self.period_nm)}: neither may be over {_MAX_PERIOD_WAVELENGTHS}"
                f" wavelengths, or over {_MAX_ASPECT:,} times the other"
            )
        self.check_bias(max(map(abs, self.edge_bias_nm or (0.0,))))
        for name, brush in zip(("min_gap_nm", "min_ridge_nm"), self.brushes, strict=True):
            if getattr(self, name) > shorter_nm:
                raise InputError(f"{name} = {getattr(self, name):g} is over the period of {shorter_nm:g} nm")
            if math.prod(brush + self.cells) > _MAX_BRUSH_TABLE:
                raise InputError(
                    f"{name} = {getattr(self, name):g} spans {brush[0]} x {brush[1]} of the {self.cells[0]} x"
                    f" {self.cells[1]} cells, whose product is over {_MAX_BRUSH_TABLE:,}: use fewer cells"
                )

    def check_bias(self, bias_nm: float) -> None:
        """Refuse an edge bias that is too large for the periods."""
        if abs(bias_nm) >= min(self.period_nm) / 4:
            raise InputError(f"an edge_bias_nm of {bias_nm:g} is not under a quarter of the shorter period")

    def _objective_over(self, variations: Iterable[Variation], device: Stack) -> Objective:
        """Targets under one light, at one corner, share a solve."""
        places = {
            tuple(one): place for place, one in enumerate(kept_orders(self.period_nm, device.terms).tolist())
        }
        solves: dict[Corner, int] = {}
        readings = []
        for variation in variations:
            for number, target in enumerate(self.own_targets):
                stack = device._replace(**self.stack_under(target, variation))
                side, order = SIDES.index(target.side), target.order or self.order
                with within(f"targets.{number}" if self.targets else ""):
                    _check_propagation(stack, side, order)
                    if order not in places:
                        raise InputError(
                            f"order = {list(order)} is not among those kept by terms = {self.terms}"
                        )
                corner = Corner(stack, variation.bias_nm, variation.thicker_nm)
                readings.append(
                    Reading(solves.setdefault(corner, len(solves)), side, places[order], target.share)
                )
            if len(solves) > MAX_SOLVES:
                raise InputError(
                    f"the targets and corners need more than {MAX_SOLVES:,} solves for each design"
                )
        scoring = Scoring(tuple(readings), len(self.own_targets), self.optimise_for != "mean")
        return Objective(tuple(solves), scoring)

    def _with(self, change: Callable[[Objective], Objective], **settings: Any) -> Self:
        """A copy that is not validated afresh, since a worker may lack the materials' tables."""
        copy, (device, nominal, listed, search_terms) = self.model_copy(), self._resolved
        copy.__dict__.update(settings)
        copy.__pydantic_fields_set__.update(settings)
        [device] = change(nominal._replace(corners=(Corner(device),))).stacks
        copy._resolved = _Resolved(device, change(nominal), listed and change(listed), search_terms)
        return copy

    def coarse(self) -> Self | None:
        """Give the same device at the terms of its search, unless the job states its own."""
        return self._with(lambda one: one, terms=self.stack.terms) if self.terms == "auto" else None

    def converged(self) -> Self:
        """Give the same device with `terms = "auto"`. Its scores are NaN where they do not converge."""
        return self._with(lambda one: one.at_terms(self._resolved.search_terms), terms="auto")

    def with_thickness(self, thickness_nm: float) -> Self:
        return self._with(lambda one: one.at_thickness(thickness_nm), thickness_nm=thickness_nm)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells

    @property
    def stack(self) -> Stack:
        """The nominal stack. Under `terms = "auto"` it has the search's truncation."""
        return self._resolved.device

    @property
    def own_targets(self) -> tuple[CrossedTarget, ...]:
        """The listed targets, or else the one that the problem's own order and light make."""
        return self.targets or (CrossedTarget(),)

    @property
    def cell_nm(self) -> tuple[float, float]:
        """The sides of a cell."""
        return self.period_nm[0] / self.cells[0], self.period_nm[1] / self.cells[1]

    @property
    def brushes(self) -> tuple[Size, Size]:
        """The cells across the narrowest void that is allowed, and the narrowest solid."""
        return size_for(self.min_gap_nm, self.cell_nm), size_for(self.min_ridge_nm, self.cell_nm)

    def _ready(self, objective: Objective) -> Objective:
        scoring = objective.scoring._replace(merit=self.merit if self.has_own_merit else None)
        return Objective(objective.corners, scoring, converges=self.terms == "auto")

    @property
    def nominal_objective(self) -> Objective:
        """The objective over the targets alone, without any corner."""
        return self._ready(self._resolved.nominal)

    @property
    def listed_objective(self) -> Objective | None:
        """The objective over the targets at every listed corner, whether or not the search aims for it."""
        listed = self._resolved.listed
        return listed and self._ready(listed)

    @property
    def objective(self) -> Objective:
        """What the search maximises."""
        return (self.optimise_for != "nominal" and self.listed_objective) or self.nominal_objective

    @property
    def corners(self) -> int:
        return len(self.objective.corners)

    @property
    def default_solves(self) -> int:
        """One descent takes hundreds of solves, and most end in a poor optimum."""
        return _SOLVES_PER_LIGHT * len(self._resolved.nominal.corners)

    def describe_objective(self) -> str:
        """Say in words what the search maximises."""
        return self._describe(self.objective.scoring, str(self.order))


def _check_propagation(stack: Stack, side: int, order: tuple[int, int]) -> None:
    medium, index = (
        ("cover", stack.cover_index) if side == TRANSMITTED else ("substrate", stack.substrate_index)
    )
    if index.imag:
        raise InputError(f"the cover absorbs at {stack.wavelength_nm:g} nm, so no order is transmitted")
    if np.hypot(*stack.wavevectors(np.array([order])))[0] >= index.real:
        raise InputError(
            f"order {list(order)} is evanescent in the {medium} at {stack.wavelength_nm:g} nm, and carries no"
            f" power: change period_nm = {list(stack.period_nm)}, or the order"
        )
