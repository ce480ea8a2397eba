"""A metagrating's settings, their checks, and the solves and limits that they come to."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    Field,
    PrivateAttr,
    StrictFloat,
    model_validator,
)

from notes_hpc.errors import InputError
from notes_hpc.problems.base import USUAL_SOLVES
from notes_hpc.problems.metagrating import period, resolution
from notes_hpc.problems.metagrating.objective import Corner, Objective, Taper
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optics.problem import OWN_LIGHT, USUAL_DEVICE, OpticalProblem, Variation
from notes_hpc.problems.optics.scoring import Reading, Scoring
from notes_hpc.problems.optics.tables import OR_AUTO, SIDES, Light, Target

MAX_CELLS, MAX_SOLVES = 65_536, 1024
_SOLVES_PER_LIGHT = 8000
_SLICES_AT_ORDERS = 4, 40
USUAL_STACK: Mapping[str, Any] = {**USUAL_DEVICE, "order": 1}


if TYPE_CHECKING:
    type Orders = int | Literal["auto"]
else:
    Orders = Annotated[int, Field(ge=1, le=resolution.MAX_ORDERS), *OR_AUTO]


class _Resolved(NamedTuple):
    """What the settings come to. It travels with the problem."""

    device: Corner  # the nominal one, under the problem's own light
    nominal: Objective  # over the targets
    listed: Objective | None  # over the targets at every listed corner
    search_orders: int

    def changed(self, change: Any) -> Self:
        """Apply a function from one objective to another to all of them."""
        [device] = change(self.nominal._replace(corners=(self.device,))).corners
        return type(self)(
            device, change(self.nominal), self.listed and change(self.listed), self.search_orders
        )


class GratingSpecification(OpticalProblem):
    """The settings of a grating: those of any optical problem, and its period, walls and resolution."""

    neutral_values: ClassVar[Mapping[str, object]] = {
        **OpticalProblem.neutral_values,
        "order": USUAL_STACK["order"],
        "period_nm": None,
        "sidewall_deg": 0,
    }

    angle_deg: StrictFloat | None = Field(default=None, ge=1, lt=90)
    period_nm: StrictFloat | None = Field(default=None, ge=1)
    order: int = Field(default=USUAL_STACK["order"], ge=-20, le=20)
    sidewall_deg: StrictFloat = 0.0  # from the vertical; positive narrows the ridges towards the cover

    cells: int = Field(default=resolution.USUAL_CELLS, ge=2, le=MAX_CELLS)  # more for a long period
    orders: Orders = "auto"
    solver: Literal["auto", "modal", "meent"] = "auto"

    _resolved: _Resolved = PrivateAttr()

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        stack = Stack(**self.stack_under(), period_nm=math.nan, target_order=self.order, orders=0)
        stack = stack._replace(period_nm=period.checked_period_nm(stack, self.angle_deg, self.period_nm))
        if "cells" not in self.model_fields_set:
            self.__dict__["cells"] = min(resolution.default_cells(stack), MAX_CELLS)
        if self.has_own_merit and self.solver == "meent":
            raise InputError("solver = 'meent' gives no amplitudes for a merit: use 'auto' or 'modal'")
        device, variations = Corner(stack, taper=self._checked_taper(stack)), self.variations()
        nominal = self._objective_over([Variation()], device)
        listed = self._objective_over(variations, device) if variations else None
        stacks = [corner.stack for one in (nominal, listed) if one for corner in one.corners]
        search_orders = max(map(resolution.search_orders, stacks))
        if self.orders == "auto":
            resolution.check_reach(search_orders, resolution.most_orders(stacks))
        orders = search_orders if self.orders == "auto" else self.orders
        nominal, listed = nominal.at_orders(orders), listed and listed.at_orders(orders)
        device = device.at_orders(orders) if self.targets else nominal.corners[0]
        self._resolved = _Resolved(device, nominal, listed, search_orders)
        if self.min_ridge_nm or self.min_gap_nm:
            self._check_limits(stack.period_nm)
        return self

    def _check_limits(self, period_nm: float) -> None:
        if max(self.min_ridge_nm, self.min_gap_nm) > period_nm or sum(self.min_cells) > self.cells:
            raise InputError(
                f"min_ridge_nm = {self.min_ridge_nm:g} and min_gap_nm = {self.min_gap_nm:g}, each rounded up "
                f"to whole cells, do not fit in the period: {self.cells} cells, {period_nm:g} nm"
            )

    def _checked_taper(self, stack: Stack) -> Taper:
        if (bias_nm := max(map(abs, self.edge_bias_nm or (0.0,)))) >= stack.period_nm / 4:
            raise InputError(f"an edge_bias_nm of {bias_nm:g} is not under a quarter of the period")
        if not self.sidewall_deg:
            return Taper()
        if abs(self.sidewall_deg) > 45:
            raise InputError(
                f"sidewall_deg = {self.sidewall_deg:g}: it is measured from the vertical, so that upright"
                " walls have 0, and its limit is 45 either way"
            )
        slope = math.tan(math.radians(self.sidewall_deg))
        if (shift_nm := abs(slope) * stack.thickness_nm / 2) + bias_nm >= stack.period_nm / 4:
            raise InputError(
                f"sidewall_deg = {self.sidewall_deg:g} moves each edge by {shift_nm:.4g} nm from mid-height,"
                " which with any edge bias must stay under a quarter of the period"
            )
        if (
            self.orders != "auto"
        ):  # not by the thickness, or a designed one would score otherwise once it is fixed
            return Taper(slope, *_SLICES_AT_ORDERS)
        return Taper(slope, resolution.taper_slices(stack), resolution.search_orders(stack))

    def _objective_over(self, variations: Iterable[Variation], device: Corner) -> Objective:
        """Targets under one light, at one corner, share a solve."""
        solves: dict[Corner, int] = {}
        readings, targets = [], self.targets or (OWN_LIGHT,)
        for variation in variations:
            for number, target in enumerate(targets):
                is_device = not self.targets and not any(variation)
                stack = (
                    device.stack
                    if is_device
                    else device.stack._replace(**self.stack_under(target, variation))
                )
                side, order = SIDES.index(target.side), self.order_of(target)
                try:
                    self._check_order(stack, side, order)
                except InputError as error:
                    where = [f"targets.{number}"] if self.targets else []
                    where += (
                        ["wavelength_offset_nm, which is added to wavelength_nm"]
                        if variation.redder_nm
                        else []
                    )
                    raise InputError(": ".join([*where, str(error)])) from None
                corner = Corner(stack, variation.bias_nm, variation.thicker_nm, device.taper)
                readings.append(Reading(solves.setdefault(corner, len(solves)), side, order, target.share))
            if len(solves) > MAX_SOLVES:
                raise InputError(
                    f"the targets and corners need more than {MAX_SOLVES:,} solves for each design"
                )
        return Objective(tuple(solves), Scoring(tuple(readings), len(targets), self.optimise_for != "mean"))

    def _check_order(self, stack: Stack, side: int, order: int) -> None:
        if self.orders != "auto" and abs(order) > self.orders:
            raise InputError(f"order = {order} is not among those kept by orders = {self.orders}")
        period.check_propagation(stack, side, order)

    def order_of(self, target: Target) -> int:
        """Give a target's order, which is the problem's unless it states one."""
        return self.order if target.order is None else target.order

    def _with(self, change: Any, **settings: object) -> Self:
        """A copy that is not validated afresh, since a worker may lack the materials' tables."""
        copy = self.model_copy()
        copy.__dict__.update(settings)
        copy.__pydantic_fields_set__.update(settings)
        copy._resolved = self._resolved.changed(change)
        return copy

    def coarse(self) -> Self | None:
        """Give the same grating at the orders of its search, unless the job states its own."""
        return self._with(lambda one: one, orders=self.stack.orders) if self.orders == "auto" else None

    def converged(self) -> Self:
        """Give the same grating with `orders = "auto"`. Its scores are NaN where they do not converge."""
        return self._with(lambda one: one.at_orders(self._resolved.search_orders), orders="auto")

    def with_thickness(self, thickness_nm: float) -> Self:
        return self._with(lambda one: one.at_thickness(thickness_nm), thickness_nm=thickness_nm)

    def with_period(self, period_nm: float) -> Self:
        """Give the same materials, light and cells at another period, as for a layout snapped to a grid."""
        return self.model_copy(update={"angle_deg": None, "period_nm": period_nm, "cells": self.cells})

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"solver": "modal" if self.solver == "auto" else self.solver}

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.cells,)

    @property
    def device(self) -> Corner:
        """The nominal device, under the problem's own light."""
        return self._resolved.device

    def device_under(self, light: Light) -> Corner:
        """Give the nominal device under any light, with its period held."""
        stack = self.stack._replace(**self.stack_under(light))
        orders = resolution.search_orders(stack) if self.orders == "auto" else self.orders
        return self.device._replace(stack=stack._replace(orders=orders))

    @property
    def stack(self) -> Stack:
        """The nominal stack. Under `orders = "auto"` it has the search's truncation."""
        return self._resolved.device.stack

    @property
    def exit_angle_deg(self) -> float:
        """The angle of `order` in the cover, from the normal towards increasing x; NaN if evanescent."""
        if self.angle_deg:
            return math.copysign(self.angle_deg, self.order)
        return period.exit_angle_deg(self.stack, SIDES.index("transmitted"), self.order)

    @property
    def is_plain_deflector(self) -> bool:
        """Whether it is one upright layer of fixed thickness that deflects normal light into one order."""
        extras = (
            self.targets,
            self.layers_before,
            self.layers_after,
            self.gap,
            self.scalars,
            self.has_own_merit,
        )
        angles = (self.incidence_deg, self.azimuth_deg, self.sidewall_deg)
        return bool(self.order) and not any(extras + angles)

    def width_nm(self, cells: int) -> float:
        """Give the width of that many cells."""
        return cells * self.stack.period_nm / self.cells

    @property
    def min_cells(self) -> tuple[int, int]:
        """The fewest cells that a ridge may have, and a gap."""

        def fewest(limit_nm: float) -> int:
            if not limit_nm:
                return 1
            nearest = max(1, round(limit_nm / self.width_nm(1)))
            return nearest + (self.width_nm(nearest) < limit_nm)

        return fewest(self.min_ridge_nm), fewest(self.min_gap_nm)

    def _ready(self, objective: Objective) -> Objective:
        scoring = objective.scoring._replace(merit=self.merit) if self.has_own_merit else objective.scoring
        return Objective(objective.corners, scoring, converges=self.orders == "auto")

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
        _, nominal, listed, _ = self._resolved
        return self._ready(listed if listed and self.optimise_for != "nominal" else nominal)

    @property
    def corners(self) -> int:
        return len(self.objective.corners)

    @property
    def default_solves(self) -> int:
        """Several targets or a designed thickness make far more local optima, and each light is a solve."""
        if not (self.scalars or len(self.targets or ()) > 1):
            return USUAL_SOLVES
        return _SOLVES_PER_LIGHT * len(self._resolved.nominal.corners)

    def describe_objective(self) -> str:
        """Say in words what the search maximises."""
        return self._describe(self.objective.scoring, f"{self.order:+}")
