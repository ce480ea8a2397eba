"""A grating's designs, their scores and their pictures, apart from how it is searched or exported."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.base import Cost, Problem
from notes_hpc.problems.metagrating import solve_cost
from notes_hpc.problems.metagrating.drawing import draw_section
from notes_hpc.problems.metagrating.geometry import first_edge, ridges_of, widths_of
from notes_hpc.problems.metagrating.objective import Corner, Objective
from notes_hpc.problems.metagrating.period import propagates
from notes_hpc.problems.metagrating.resolution import check_reach, converge_orders, most_orders
from notes_hpc.problems.metagrating.specification import GratingSpecification
from notes_hpc.problems.optics.convergence import GROWTH, LEAST_TRUNCATIONS, Converged
from notes_hpc.problems.optics.diffraction import order_table
from notes_hpc.problems.optics.problem import fills_of
from notes_hpc.problems.optics.scoring import efficiencies
from notes_hpc.problems.optics.tables import Departures

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from notes_hpc.problems.metagrating.patterns import Pattern

_RULE_TOLERANCE_NM = 1e-6
_PREPARED: set[tuple[object, ...]] = set()  # the kinds of solve whose kernels this process has loaded


class GratingPhysics(GratingSpecification):
    """Scores gratings. A design is one period in equal cells, 1 for the material and 0 for a gap."""

    maximise: ClassVar[bool] = True
    objective_name: ClassVar[str] = "efficiency"
    thresholds: ClassVar[bool] = True
    any_grid = True
    alternative_settings = (("angle_deg", "period_nm"),)
    device_members = ("shape", "stack")
    why_no_uniform_start: ClassVar[str] = "a uniform layer diffracts nothing, and its gradient is zero"

    def project(self, logits: ArrayLike) -> Floats:
        """Give 1 where a logit is positive, but for the fewest cells that the feature limits need."""
        batch = self.as_batch(logits, "logits")
        if not (self.min_ridge_nm or self.min_gap_nm):
            return (batch > 0).astype(np.float64)
        from notes_hpc.problems.metagrating.limits import within_limits

        return within_limits(batch, *self.min_cells)

    def evaluate(self, designs: ArrayLike, *, thickness_nm: float | None = None) -> Floats:
        """Score each design as given. A grey cell stands for that share of ridges far finer than the cell.

        A problem that designs its thickness must be told one.
        """
        batch, objective = self.as_batch(designs, "designs", fractions=True), self._objective_at(thickness_nm)
        if self.solver != "meent":
            from notes_hpc.problems.metagrating.patterns import of_cells

            return np.array([objective.value(of_cells, design) for design in batch])
        grey = batch[(batch > 0) & (batch < 1)]
        if grey.size:
            raise InputError(f"solver = 'meent' takes only cells of 0 or 1, not {grey[0]}")

        def by_meent(ridges: Floats) -> float:
            return objective.scoring.value(objective.settled(lambda one: one.by_meent(ridges)[0]).amplitudes)

        return np.array([by_meent(ridges_of(design)) for design in batch])

    def evaluate_with_gradient(
        self, designs: ArrayLike, *, thickness_nm: float | None = None
    ) -> tuple[Floats, Floats]:
        """Give each design's objective, and its derivatives by each cell's fill."""
        from notes_hpc.problems.metagrating.patterns import of_cells

        if cause := self.why_no_gradient():
            raise InputError(cause)
        batch, objective = self.as_batch(designs, "designs", fractions=True), self._objective_at(thickness_nm)
        efficiencies, by_design = np.empty(len(batch)), np.empty_like(batch)
        for row, design in enumerate(batch):
            efficiencies[row], by_design[row] = objective.with_gradient(of_cells, design)
        return efficiencies, by_design

    def evaluate_logits_with_gradient(self, logits: ArrayLike) -> tuple[Floats, Floats]:
        """Score the grey fills sigmoid(logits), with their gradients, since the threshold has none."""
        fills = fills_of(self.as_batch(logits, "logits"))
        efficiencies, by_fills = self.evaluate_with_gradient(fills)
        return efficiencies, by_fills * fills * (1 - fills)

    def diffraction(self, design: ArrayLike, **departures: Any) -> "pd.DataFrame":
        """Give a row for each propagating order of a design, with its efficiency, direction and phase.

        The period is held. `wavelength_nm`, `incidence_deg`, `azimuth_deg`, `polarisation`, `thickness_nm`
        and `edge_bias_nm` depart from the problem's own.
        """
        from notes_hpc.problems.metagrating.patterns import of_cells

        return self._orders_of(self._device_at(departures), of_cells, self._cells_of(design))

    def diffraction_of_ridges(self, ridges_nm: ArrayLike, **departures: Any) -> "pd.DataFrame":
        """Give the table of `diffraction` for ridges with exact edges."""
        return self._orders_of(self._device_at(departures), *self._pattern_of(ridges_nm))

    def fields(
        self, design: ArrayLike, x_nm: ArrayLike, z_nm: ArrayLike, **departures: Any
    ) -> dict[str, Complexes]:
        """Give Ex, Ey, Ez, Hx, Hy and Hz, each of shape (z, x), for the same departures as `diffraction`.

        z is 0 at the foot of the ridges, and grows towards the cover.
        """
        from notes_hpc.problems.metagrating.modal import near_field
        from notes_hpc.problems.metagrating.patterns import of_cells

        device, cells = self._device_at(departures), self._cells_of(design)
        x_nm, z_nm = _positions("x_nm", x_nm), _positions("z_nm", z_nm)
        if self.orders == "auto":
            device = device.at_orders(self._respond(device, of_cells, cells).truncation)
        fields = near_field.fields(device.stack, device.series(of_cells, cells)[0], x_nm, z_nm)
        return dict(zip(("Ex", "Ey", "Ez", "Hx", "Hy", "Hz"), fields, strict=True))

    def _device_at(self, departures: dict[str, Any]) -> Corner:
        given = Departures(**departures)
        device = self.made_with(given.thickness_nm).device_under(given)._replace(bias_nm=given.edge_bias_nm)
        device.check()
        return device

    def _objective_at(self, thickness_nm: float | None) -> Objective:
        objective = self.made_with(thickness_nm).objective
        if thickness_nm is not None:
            for corner in objective.corners:
                corner.check()
        return objective

    def _respond(self, device: Corner, pattern: "Pattern", vector: Floats) -> Converged:
        """The (side, polarisation, order) amplitudes of the device's orders, converged under "auto"."""
        from notes_hpc.problems.metagrating import modal

        kept = device.stack.orders

        def solve(orders: int) -> Complexes:
            finer = device.at_orders(orders)
            amplitudes = modal.respond(finer.stack, finer.series(pattern, vector)[0]).amplitudes
            return amplitudes[..., orders - kept : orders + kept + 1]

        if self.orders != "auto":
            return Converged(solve(kept), kept)
        check_reach(kept, most_orders([device.stack]))
        return converge_orders(
            solve,
            lambda amplitudes: efficiencies(amplitudes.swapaxes(1, 2)),
            [device.stack],
            is_tapered=bool(self.sidewall_deg),
        )

    def _orders_of(self, device: Corner, pattern: "Pattern", vector: Floats) -> "pd.DataFrame":
        stack, amplitudes = device.stack, self._respond(device, pattern, vector).amplitudes
        orders = np.outer(np.arange(-stack.orders, stack.orders + 1), [1, 0])
        indices = stack.substrate_index, stack.cover_index
        return order_table(amplitudes, orders, stack.wavevectors(), indices, stack.polarisation)

    def _cells_of(self, design: ArrayLike) -> Floats:
        cells: Floats = self.as_batch(cast(ArrayLike, [design]), "design", fractions=True)[0]
        return cells

    def why_no_gradient(self) -> str:
        if self.solver == "meent":
            return "solver = 'meent' gives no gradient: use 'auto' or 'modal'"
        return super().why_no_gradient()

    def ridges_nm(self, design: ArrayLike) -> Floats:
        """Give each ridge's [start, end]. One that crosses the period's end ends beyond it."""
        return ridges_of(self._cells_of(design)) * self.stack.period_nm

    def evaluate_ridges(self, ridges_nm: ArrayLike, *, thickness_nm: float | None = None) -> float:
        """Score ridges with exact edges, which may come in any order, overlap or wrap."""
        return self._objective_at(thickness_nm).value(*self._pattern_of(ridges_nm))

    def _pattern_of(self, ridges_nm: ArrayLike) -> tuple["Pattern", Floats]:
        from notes_hpc.problems.metagrating.patterns import of_cells, of_widths, shifted

        widths = self._widths(ridges_nm)
        if not widths.all():  # a uniform layer has no edge for a bias to move
            return of_cells, widths[:1].repeat(2)
        return shifted(
            of_widths, first_edge(np.asarray(ridges_nm, np.float64) / self.stack.period_nm)
        ), widths

    def narrowest_nm(self, ridges_nm: ArrayLike) -> tuple[float, float]:
        """Give the narrowest ridge and gap, around the period. In a uniform layer both are the period."""
        widths = self._widths(ridges_nm)
        ridge, gap = widths.reshape(-1, 2).min(axis=0).tolist() if widths.all() else (1.0, 1.0)
        return ridge * self.stack.period_nm, gap * self.stack.period_nm

    def broken_rules(self, ridges_nm: ArrayLike) -> list[str]:
        """Give a sentence for each feature limit that the ridges break."""
        limits_nm = {"ridge": self.min_ridge_nm, "gap": self.min_gap_nm}
        return [
            f"a {name} of {width_nm:.6g} nm is under min_{name}_nm = {limit_nm:g}"
            for (name, limit_nm), width_nm in zip(
                limits_nm.items(), self.narrowest_nm(ridges_nm), strict=True
            )
            if width_nm < limit_nm - _RULE_TOLERANCE_NM
        ]

    def _widths(self, ridges_nm: ArrayLike) -> Floats:
        refusal = InputError("ridges_nm must be rows of finite [start, end], with no end before its start")
        try:
            ridges = np.asarray(ridges_nm, np.float64)
        except (TypeError, ValueError):
            raise refusal from None
        ridges = ridges if ridges.size else np.empty((0, 2))
        if ridges.shape[1:] != (2,) or not np.isfinite(ridges).all() or (np.diff(ridges) < 0).any():
            raise refusal
        return widths_of(ridges / self.stack.period_nm)

    def prepare(self) -> None:
        corners, wanted = self.objective.corners, self.objective.wanted()
        kinds = {
            (_kind_of(one), len(orders)): (one, orders) for one, orders in zip(corners, wanted, strict=True)
        }
        limited = bool(self.min_ridge_nm or self.min_gap_nm)
        if (key := (self.solver, limited, *kinds)) in _PREPARED:
            return
        from notes_hpc.problems.metagrating import modal
        from notes_hpc.problems.metagrating.patterns import of_cells

        design = self.project([np.arange(self.cells) < self.cells / 3])[0]
        for corner, its_orders in kinds.values():
            small = corner.at_orders(2)
            if self.solver == "meent":
                from notes_hpc.problems.metagrating.modal import meent_solver

                meent_solver.efficiencies(small.stack, small.slices(ridges_of(design)))
            else:
                series, pullbacks = small.series(of_cells, design)
                pullbacks[0](series[0])
                modal.prepare(corner.stack, len(series), its_orders)
        _PREPARED.add(key)

    def cost(self) -> Cost:
        """Forecast one corner's solve, since each counts as one."""
        corners, by_meent = self.objective.corners, self.solver == "meent"
        seconds = [solve_cost.seconds(one.stack, len(one.biases), by_meent=by_meent) for one in corners]
        growth = GROWTH ** (LEAST_TRUNCATIONS - 1) if self.orders == "auto" else 1
        finest = [one.at_orders(math.ceil(growth * one.stack.orders)) for one in corners]
        memory_bytes = max(solve_cost.memory_bytes(one.stack, len(one.biases)) for one in finest)
        return Cost(seconds=sum(seconds) / len(seconds), memory_bytes=memory_bytes)

    def with_shape(self, shape: tuple[int, ...]) -> Self:
        return self.model_copy(update={"cells": shape[0]})

    def dimensions(self) -> dict[str, float]:
        return {"period_nm": self.stack.period_nm}

    def for_device_of(self, made: Problem) -> Self | None:
        """Keep the period that was made, unless this problem states one or asks for another angle."""
        if not isinstance(made, GratingPhysics):
            return self
        device, period_nm = self.with_scalars(dict(made)), made.stack.period_nm
        if (
            not self.angle_deg
            or made.angle_deg not in (None, self.angle_deg)
            or period_nm == self.stack.period_nm
        ):
            return device
        corners, scoring, _ = self.objective
        is_efficiency = type(self).evaluate is GratingPhysics.evaluate and not self.has_own_merit
        reached = [
            propagates(corners[solve].stack._replace(period_nm=period_nm), side, order)
            for solve, side, order, _ in scoring.readings
        ]
        if is_efficiency and not (all(reached) if scoring.takes_worst else any(reached)):
            return None
        return device.with_period(period_nm)

    def draw(self, axes: "Axes", design: Floats) -> None:
        draw_section(axes, self.device, design)

    def draw_field(self, axes: "Axes", design: Floats) -> bool:
        from notes_hpc.problems.metagrating.modal import near_field
        from notes_hpc.problems.metagrating.patterns import of_cells

        device = self.nominal_objective.corners[0]  # under the first target's light
        series = device.series(of_cells, design)[0]
        return near_field.draw(axes, device.stack, series, device.slices(ridges_of(design)))


def _positions(name: str, values: ArrayLike) -> Floats:
    with suppress(TypeError, ValueError):
        if (positions := np.array(values, np.float64, ndmin=1)).ndim == 1 and np.isfinite(positions).all():
            return positions
    raise InputError(f"{name} must be a list of finite numbers")


def _kind_of(corner: Corner) -> tuple[bool, ...]:
    """What decides which kernels a solve needs."""
    stack = corner.stack
    features = (
        stack.index.imag,
        stack.index_between_ridges.imag,
        stack.is_lossless,
        stack.incidence_deg,
        stack.azimuth_deg % 180,
        stack.layers_before or stack.layers_after,
        corner.bias_nm,
        corner.taper.slope,
    )
    return tuple(map(bool, features))
