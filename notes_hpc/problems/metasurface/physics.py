"""A metasurface's designs, their scores and their pictures, apart from how it is searched or exported."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.errors import InputError, RunError
from notes_hpc.problems.base import Cost, Metrics, Problem
from notes_hpc.problems.density import brush
from notes_hpc.problems.density.mirrors import flipped_axes, symmetrised
from notes_hpc.problems.metasurface import drawing, resolution
from notes_hpc.problems.metasurface.objective import Corner
from notes_hpc.problems.metasurface.specification import SurfaceSpecification
from notes_hpc.problems.metasurface.stack import kept_orders
from notes_hpc.problems.optics.convergence import TOLERANCE
from notes_hpc.problems.optics.diffraction import order_table
from notes_hpc.problems.optics.problem import fills_of
from notes_hpc.problems.optics.scoring import efficiencies
from notes_hpc.problems.optics.tables import Departures

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from notes_hpc.problems.density.painting import Painter

_MIRROR_TOLERANCE = 1e-6  # of a fill, which a file may hold in single precision


class SurfacePhysics(SurfaceSpecification):
    """Scores metasurfaces. A design is one period in (x, y) cells, 1 for the material and 0 for a gap."""

    maximise: ClassVar[bool] = True
    objective_name: ClassVar[str] = "efficiency"
    thresholds: ClassVar[bool] = True
    any_grid = x_first = True
    device_members = ("shape", "stack")
    why_no_uniform_start: ClassVar[str] = "a uniform layer diffracts nothing, and its gradient is zero"

    @property
    def painter(self) -> "Painter":
        """What makes patterns that keep the mirror and both limits."""
        from notes_hpc.problems.density.painting import painter

        return painter(self.shape, *self.brushes, self.stack.mirror)

    def project(self, logits: ArrayLike) -> Floats:
        """1 where the mean of a logit and its mirror images is positive, as far as the limits allow."""
        batch = self.as_batch(logits, "logits")
        if not (self.min_ridge_nm or self.min_gap_nm):
            return (symmetrised(batch, self.stack.mirror) > 0).astype(np.float64)
        return np.array([self.painter.paint(one) for one in batch]).reshape(batch.shape)

    def evaluate(self, designs: ArrayLike, *, thickness_nm: float | None = None) -> Floats:
        """Score each design as given. A grey cell stands for that share of features far finer than the cell.

        A problem that designs its thickness must be told one.
        """
        objective = self.made_with(thickness_nm).objective
        return np.array([objective.value(design) for design in self._solvable(designs, "designs")])

    def evaluate_with_gradient(
        self, designs: ArrayLike, *, thickness_nm: float | None = None
    ) -> tuple[Floats, Floats]:
        """Give each design's objective, and its gradient for changes of the fills that keep the mirror."""
        batch, objective = self._solvable(designs, "designs"), self.made_with(thickness_nm).objective
        values, by_design = np.empty(len(batch)), np.empty_like(batch)
        for row, design in enumerate(batch):
            values[row], by_design[row], _ = objective.with_gradient(design)
        return values, by_design

    def evaluate_logits_with_gradient(self, logits: ArrayLike) -> tuple[Floats, Floats]:
        """Score the grey fills sigmoid(logits), with their gradients, since the threshold has none."""
        fills = fills_of(symmetrised(self.as_batch(logits, "logits"), self.stack.mirror))
        values, by_fills = self.evaluate_with_gradient(fills)
        return values, by_fills * fills * (1 - fills)

    def _solvable(self, designs: ArrayLike, name: str) -> Floats:
        batch = self.as_batch(designs, name, fractions=True)
        for letter, axis in zip(self.stack.mirror, flipped_axes(self.stack.mirror), strict=True):
            if len(broken := np.argwhere(abs(batch - np.flip(batch, axis)) > _MIRROR_TOLERANCE)):
                raise InputError(
                    f"{name}{broken[0].tolist()} differs from its image when {letter} is flipped, which"
                    f" breaks mirror = {self.mirror!r}: leave mirror out to score a design without one"
                )
        self.check_installed()
        return symmetrised(batch, self.stack.mirror)

    def diffraction(self, design: ArrayLike, **departures: Any) -> "pd.DataFrame":
        """Give a row for each propagating order of a design, with its efficiency, direction and phase.

        `wavelength_nm`, `incidence_deg`, `azimuth_deg`, `polarisation`, `thickness_nm` and `edge_bias_nm`
        depart from the problem's own.
        """
        [fills], given = self._solvable(np.asarray(design)[None], "design"), Departures(**departures)
        self.check_bias(given.edge_bias_nm)
        made = self.made_with(given.thickness_nm)
        stack = made.stack._replace(**made.stack_under(given))
        if self.terms == "auto":
            stack = stack._replace(terms=resolution.search_terms(stack))
            resolution.check_reach([stack])
        resolution.check_memory([stack])
        orders = kept_orders(self.period_nm, stack.terms)

        def solve(terms: int) -> Complexes:
            corner = Corner(stack._replace(terms=terms), given.edge_bias_nm)
            return corner.respond(fills)[0].amplitudes[..., : len(orders)]

        if self.terms == "auto":
            amplitudes, _ = resolution.converge_terms(
                solve, lambda one: efficiencies(one.swapaxes(1, 2)), [stack]
            )
        else:
            amplitudes = solve(stack.terms)
        indices = stack.substrate_index, stack.cover_index
        table = order_table(amplitudes, orders, stack.wavevectors(orders), indices, stack.polarisation)
        return table.sort_values(["side", "order_x", "order_y"], ignore_index=True)

    def narrowest_nm(self, design: Floats) -> tuple[float, float]:
        """Give the diameters of the widest brushes that fit a binary design's solid, and its void."""
        return (
            brush.narrowest(design > 0.5, self.cell_nm, self.min_ridge_nm),
            brush.narrowest(design <= 0.5, self.cell_nm, self.min_gap_nm),
        )

    def converged_value(self, fills: Floats) -> float:
        """Give the objective that `terms = "auto"` would, or NaN if convergence is out of reach."""
        objective = self.converged().objective
        return objective.value(fills) if resolution.can_converge(objective.stacks) else math.nan

    def assess(self, design: Floats, objective: float) -> Metrics:
        [design] = self._solvable([design], "design")
        if not np.isin(design, (0, 1)).all():
            raise RunError("the final design has grey cells, so it cannot be made")
        nominal, terms = self.nominal_objective.settled(design)
        found: Metrics = {}
        if listed := self.listed_objective:
            amplitudes, listed_terms = listed.settled(design)
            terms, scores = (
                terms if self.optimise_for == "nominal" else listed_terms,
                listed.scoring.scores(amplitudes),
            )
            found["efficiency_nominal"] = self.nominal_objective.scoring.value(nominal)
            found |= {"efficiency_mean": float(scores.mean()), "efficiency_worst": float(scores.min())}
        if self.targets:
            found |= {f"target_{number}": value for number, value in enumerate(efficiencies(nominal))}
        if self.terms == "auto":
            found |= {"converged": math.isfinite(objective), "terms_used": terms}
        else:
            limit = self.converged_value(design)
            error = abs(limit - float(objective))
            found |= {
                "converged": error <= TOLERANCE,
                "objective_converged": limit,
                "truncation_error": error,
            }
        ridge_nm, gap_nm = self.narrowest_nm(design)
        found |= {
            "min_ridge_nm": ridge_nm,
            "min_gap_nm": gap_nm,
            "narrowest_feature_nm": min(ridge_nm, gap_nm),
        }
        found["aspect_ratio"] = self.stack.thickness_nm / min(ridge_nm, gap_nm)
        if self.min_ridge_nm or self.min_gap_nm:
            found["meets_limits"] = ridge_nm >= self.min_ridge_nm and gap_nm >= self.min_gap_nm
        return found

    def check_installed(self) -> None:
        resolution.check_memory(self.objective.stacks)

    def prepare(self) -> None:
        self.painter.retouched(self.painter.paint(np.ones(self.shape)), np.zeros(self.shape), 1)

    def cost(self) -> Cost:
        """Forecast one corner's solve, since each counts as one."""
        stacks = self.objective.stacks
        finest = resolution.most_terms(stacks) if self.terms == "auto" else self.terms
        return Cost(
            seconds=sum(map(resolution.solve_seconds, stacks)) / len(stacks),
            memory_bytes=max(resolution.solve_bytes(one._replace(terms=finest)) for one in stacks),
        )

    def with_shape(self, shape: tuple[int, ...]) -> Self:
        return self.model_copy(update={"cells": shape})

    def for_device_of(self, made: Problem) -> Self:
        """Take the thickness that was designed. The periods are always stated."""
        return self.with_scalars(dict(made)) if isinstance(made, SurfacePhysics) else self

    def draw(self, axes: "Axes", design: Floats) -> None:
        drawing.draw_pattern(axes, self.period_nm, design)

    def draw_field(self, axes: "Axes", design: Floats) -> bool:
        [fills] = self._solvable([design], "design")
        return drawing.draw_face_field(
            axes, self.nominal_objective.corners[0], fills
        )  # the first target's light
