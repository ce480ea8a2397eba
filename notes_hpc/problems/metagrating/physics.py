"""A grating's designs, their scores and their pictures, apart from how it is searched or exported."""

from functools import cache
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.base import Cost, Problem
from notes_hpc.problems.metagrating.geometry import ridges_of, widths_of
from notes_hpc.problems.metagrating.specification import GratingSpecification

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RULE_TOLERANCE_NM = 1e-6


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
        """1 where a logit is positive, but for the fewest cells that the limits on ridges and gaps need."""
        batch = self.as_batch(logits, "logits")
        if not (self.min_ridge_nm or self.min_gap_nm):
            return (batch > 0).astype(np.float64)
        from notes_hpc.problems.metagrating.limits import within_limits

        return within_limits(batch, *self.min_cells)

    def evaluate(self, designs: ArrayLike) -> Floats:
        """Each design as given. A grey cell stands for that share of ridges far finer than the cell."""
        batch, objective = self.as_batch(designs, "designs", fractions=True), self.objective
        if self.solver != "meent":
            from notes_hpc.problems.metagrating.patterns import of_cells

            return np.array([objective.value(of_cells, design) for design in batch])
        grey = batch[(batch > 0) & (batch < 1)]
        if grey.size:
            raise InputError(f"solver = 'meent' takes only cells of 0 or 1, not {grey[0]}")

        def by_meent(design: Floats) -> float:
            settled = objective.settled(lambda one: [corner.by_meent(design)[0] for corner in one.corners])
            return objective.combine(settled.efficiencies)

        return np.array([by_meent(design) for design in batch])

    def evaluate_with_gradient(self, designs: ArrayLike) -> tuple[Floats, Floats]:
        """Objectives, and their derivatives by each cell's fill."""
        from notes_hpc.problems.metagrating.patterns import of_cells

        if cause := self.why_no_gradient():
            raise InputError(cause)
        batch, objective = self.as_batch(designs, "designs", fractions=True), self.objective
        efficiencies, by_design = np.empty(len(batch)), np.empty_like(batch)
        for row, design in enumerate(batch):
            efficiencies[row], by_design[row] = objective.with_gradient(of_cells, design)
        return efficiencies, by_design

    def evaluate_logits_with_gradient(self, logits: ArrayLike) -> tuple[Floats, Floats]:
        """For the grey fills sigmoid(logits), since the threshold has no gradient."""
        fills = 0.5 + 0.5 * np.tanh(self.as_batch(logits, "logits") / 2)
        efficiencies, by_fills = self.evaluate_with_gradient(fills)
        return efficiencies, by_fills * fills * (1 - fills)

    def why_no_gradient(self) -> str:
        return "solver = 'meent' gives no gradient: use 'auto' or 'modal'" if self.solver == "meent" else ""

    def ridges_nm(self, design: ArrayLike) -> Floats:
        """Each ridge's [start, end]. One that crosses the period's end is one row, which ends beyond it."""
        cells = self.as_batch(np.asarray(design)[None], "design", fractions=True)[0]
        return ridges_of(cells) * self.stack.period_nm

    def evaluate_ridges(self, ridges_nm: ArrayLike) -> float:
        """The objective of ridges with exact edges, which may come in any order, overlap or wrap."""
        from notes_hpc.problems.metagrating.patterns import of_cells, of_widths

        widths = self._widths(ridges_nm)
        # A uniform layer has no edge for a bias to move.
        pattern, vector = (of_widths, widths) if widths.all() else (of_cells, widths[:1].repeat(2))
        return self.objective.value(pattern, vector)

    def narrowest_nm(self, ridges_nm: ArrayLike) -> tuple[float, float]:
        """The narrowest ridge and gap, around the period. In a uniform layer both are the period."""
        widths = self._widths(ridges_nm)
        ridge, gap = widths.reshape(-1, 2).min(axis=0).tolist() if widths.all() else (1.0, 1.0)
        return ridge * self.stack.period_nm, gap * self.stack.period_nm

    def broken_rules(self, ridges_nm: ArrayLike) -> list[str]:
        """Empty if the ridges keep both limits."""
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
        for absorbs in {bool(corner.stack.index.imag) for corner in self.objective.corners}:
            _load_solver(
                self.solver,
                absorbs=absorbs,
                biased=bool(self.edge_bias_nm),
                limited=bool(self.min_ridge_nm or self.min_gap_nm),
            )

    def cost(self) -> Cost:
        """Of one corner, since each counts as a solve."""

        def slowdown(index: complex) -> float:
            by_eigenmodes = self.solver == "meent" or index.imag >= index.real
            return 30 if by_eigenmodes else 2.5 if index.imag else 1

        size = 2 * self.stack.orders + 1
        mean = sum(slowdown(corner.stack.index) for corner in self.objective.corners) / self.corners
        memory_bytes = (
            500 * size**2 * (5 if self.orders == "auto" else 1)
        )  # it confirms at over twice the size
        return Cost(seconds=mean * (3e-5 + 3e-8 * size**2 + 4e-10 * size**3), memory_bytes=memory_bytes)

    def with_shape(self, shape: tuple[int, ...]) -> Self:
        return self.model_copy(update={"cells": shape[0]})

    def dimensions(self) -> dict[str, float]:
        return {"period_nm": self.stack.period_nm}

    def for_device_of(self, made: Problem) -> Self | None:
        """Keep the period that was made, unless this problem states one or asks for another angle."""
        if (
            not isinstance(made, GratingPhysics)
            or not self.angle_deg
            or made.angle_deg not in (None, self.angle_deg)
        ):
            return self
        period_nm = made.stack.period_nm
        if period_nm == self.stack.period_nm:
            return self
        if self.corners == 1 and period_nm <= self._grazing_period_nm(self.wavelength_nm):
            return None
        return self.model_copy(update={"angle_deg": None, "period_nm": period_nm})

    def draw(self, axes: "Axes", design: Floats) -> None:
        """One period in cross-section, to scale, on its substrate."""
        from matplotlib.patches import StepPatch

        period_nm, substrate_nm = self.stack.period_nm, self.thickness_nm / 4
        axes.axhspan(-substrate_nm, 0, color="#cfe3ef", linewidth=0)
        edges_nm = np.linspace(0, period_nm, self.cells + 1)
        # Not `stairs`, which would walk every cell to find limits that are known.
        axes.add_artist(StepPatch(self.thickness_nm * design, edges_nm, color="#2b2f38", linewidth=0))
        axes.set(
            xlim=(0, period_nm), ylim=(-substrate_nm, 1.1 * self.thickness_nm), xticks=[], yticks=[], aspect=1
        )

    def draw_field(self, axes: "Axes", design: Floats) -> bool:
        from notes_hpc.problems.metagrating.modal import near_field

        return near_field.draw(axes, self.stack, design)


@cache
def _load_solver(solver: str, *, absorbs: bool, biased: bool, limited: bool) -> None:
    small = GratingPhysics(
        wavelength_nm=1000,
        angle_deg=60,
        material=(3.5, 0.1 * absorbs),
        min_gap_nm=float(limited),
        edge_bias_nm=(float(biased),),
        cells=3,
        orders=2,
        solver=solver,
    )
    designs = small.project([[1, 0, 0]])
    small.evaluate(designs)
    if not small.why_no_gradient():
        small.evaluate_with_gradient(designs)
