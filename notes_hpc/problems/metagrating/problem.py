"""The metagrating: a periodic layer of ridges that deflects a normally incident beam."""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, PrivateAttr, model_validator

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError, RunError
from notes_hpc.problems.base import Cost, Metrics, Problem
from notes_hpc.problems.dataset import DatasetRecipe
from notes_hpc.problems.metagrating.geometry import narrowest_cells, narrowest_unwrapped_gap
from notes_hpc.problems.metagrating.materials import Material, refractive_index
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optimisers import Optimiser, Refiner, Space

if TYPE_CHECKING:
    from matplotlib.axes import Axes

THICKNESS_NM = 325.0
SUBSTRATE_INDEX = 1.45

AGREEMENT_TOLERANCE = 1e-6
ENERGY_TOLERANCE = 1e-7
CONVERGENCE_TOLERANCE = 3e-3


class Metagrating(Problem):
    """Maximise the power that a TM wave, arriving through glass, sends into transmitted order +1.

    A design is one period in equal cells, 1 for the material and 0 for air.
    """

    maximise: ClassVar[bool] = True
    objective_name: ClassVar[str] = "efficiency"
    shipped_decoder: ClassVar[str | None] = "metagrating"
    thresholds: ClassVar[bool] = True
    why_no_uniform_start: ClassVar[str] = "a uniform layer diffracts nothing, and its gradient is zero"

    wavelength_nm: float = Field(ge=100, le=100_000)
    angle_deg: float = Field(ge=1, lt=90)
    material: Material

    cells: int = Field(default=256, ge=2, le=65_536)
    orders: int = Field(default=40, ge=1, le=500)
    solver: Literal["auto", "modal", "meent"] = "auto"

    _index: complex = PrivateAttr()  # travels with the problem, so workers never read a table

    @model_validator(mode="after")
    def _resolve_material(self) -> Self:
        self._index = refractive_index(self.material, self.wavelength_nm)
        return self

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Validated afresh, or a new wavelength or material would keep the old index."""
        return type(self)(**{**dict(self), **update}) if update else super().model_copy(deep=deep)

    def identity(self) -> dict[str, Any]:
        n, k = self._index.real, self._index.imag
        solver = "modal" if self.solver == "auto" else self.solver
        return super().identity() | {"material": [n, k] if k else n, "solver": solver}

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.cells,)

    @property
    def min_cells(self) -> tuple[int, int]:
        """The fewest cells that a ridge may have, and a gap."""
        return 1, 1

    @property
    def stack(self) -> Stack:
        return Stack(
            wavelength_nm=self.wavelength_nm,
            period_nm=self.wavelength_nm / math.sin(math.radians(self.angle_deg)),
            thickness_nm=THICKNESS_NM,
            index=self._index,
            substrate_index=SUBSTRATE_INDEX,
            cover_index=1.0,
            target_order=1,
            orders=self.orders,
        )

    def project(self, logits: ArrayLike) -> Floats:
        return (self.as_batch(logits, "logits") > 0).astype(np.float64)

    def evaluate(self, designs: ArrayLike) -> Floats:
        """Efficiencies. A grey cell stands for that share of ridges far finer than the cell."""
        batch = self.as_batch(designs, "designs", fractions=True)
        if self.solver != "meent":
            return _by_modal(self.stack, batch)
        grey = batch[(batch > 0) & (batch < 1)]
        if grey.size:
            raise InputError(f"solver = 'meent' takes only cells of 0 or 1, not {grey[0]}")
        return np.array([_by_meent(self.stack, design)[0] for design in batch])

    def evaluate_with_gradient(self, designs: ArrayLike) -> tuple[Floats, Floats]:
        """Efficiencies, and their derivatives by each cell's fill."""
        from notes_hpc.problems.metagrating import modal

        if cause := self.why_no_gradient():
            raise InputError(cause)
        batch, stack = self.as_batch(designs, "designs", fractions=True), self.stack
        efficiencies, by_design = np.empty(len(batch)), np.empty_like(batch)
        for row, design in enumerate(batch):
            series = modal.cell_series(design, self.orders)
            efficiencies[row], by_series = modal.efficiency_and_gradient(stack, series)
            by_design[row] = modal.cell_gradient(by_series, self.cells)
        return efficiencies, by_design

    def evaluate_logits_with_gradient(self, logits: ArrayLike) -> tuple[Floats, Floats]:
        """For the grey fills sigmoid(logits), since the threshold has no gradient."""
        fills = 0.5 + 0.5 * np.tanh(self.as_batch(logits, "logits") / 2)
        efficiencies, by_fills = self.evaluate_with_gradient(fills)
        return efficiencies, by_fills * fills * (1 - fills)

    def why_no_gradient(self) -> str:
        return "solver = 'meent' gives no gradient: use 'auto' or 'modal'" if self.solver == "meent" else ""

    def optimisers(self) -> Mapping[str, Optimiser]:
        from notes_hpc.problems.metagrating import glonet, optimisers

        return {
            "ridges": partial(optimisers.descend_widths, self),
            "adjoint": partial(optimisers.descend_cells, self),
            "glonet": partial(glonet.train, self.cells),
        }

    def refiner(self) -> Refiner:
        from notes_hpc.problems.metagrating.refiner import GratingRefiner

        return GratingRefiner(self)

    def space(self, name: str) -> Space:
        from notes_hpc.problems.metagrating.spaces import spaces

        return spaces(self)[name]

    def assess(self, design: Floats, objective: float) -> Metrics:
        design = self.as_batch([design], "design", fractions=True)[0]
        if not np.isin(design, (0, 1)).all():
            raise RunError("the final design has grey cells, so it cannot be made")
        ridge_nm, gap_nm = (cells * self.stack.period_nm / self.cells for cells in narrowest_cells(design))
        features = {
            "min_ridge_nm": ridge_nm,
            "min_gap_nm": gap_nm,
            "aspect_ratio": THICKNESS_NM / min(ridge_nm, gap_nm),
            "gap_aspect_ratio": THICKNESS_NM
            * self.cells
            / self.stack.period_nm
            / narrowest_unwrapped_gap(design),
        }
        return self._verification(design, objective) | self._convergence(design, objective) | features

    def _verification(self, design: Floats, objective: float) -> Metrics:
        by_meent, total_power = _by_meent(self.stack, design)
        # A search that used meent is held to the modal solver, so that two solvers always meet.
        claims = [objective, *(_by_modal(self.stack, design[None]) if self.solver == "meent" else ())]
        disputed = [claim for claim in claims if not abs(claim - by_meent) <= AGREEMENT_TOLERANCE]
        least_power = 0.0 if self._index.imag else 1 - ENERGY_TOLERANCE
        if disputed and least_power <= total_power <= 1 + ENERGY_TOLERANCE:
            raise RunError(f"the final design scored {disputed[0]:.9f}, but meent gives {by_meent:.9f}")
        return {"efficiency_meent": by_meent, "verified": not disputed}

    def _convergence(self, design: Floats, objective: float) -> Metrics:
        def efficiency_at(orders: int) -> float:
            return float(_by_modal(self.stack._replace(orders=orders), design[None])[0])

        at_100 = efficiency_at(100)
        change = (at_100 if self.orders <= 50 else efficiency_at(2 * self.orders)) - float(objective)
        return {
            "efficiency_100_orders": at_100,
            "truncation_error": abs(change),
            "converged": abs(change) <= CONVERGENCE_TOLERANCE,
        }

    def prepare(self) -> None:
        _load_solver(self.solver, absorbs=bool(self._index.imag))

    def cost(self) -> Cost:
        size = 2 * self.orders + 1
        slowdown = 30 if self.solver == "meent" else 2.5 if self._index.imag else 1
        return Cost(seconds=slowdown * (3e-5 + 3e-8 * size**2 + 4e-10 * size**3), memory_bytes=500 * size**2)

    def dataset_recipe(self, table: Mapping[str, Any]) -> DatasetRecipe:
        from notes_hpc.problems.metagrating.dataset import GratingRecipe

        return GratingRecipe(**table)

    def named_recipes(self) -> Mapping[str, Callable[..., DatasetRecipe]]:
        from notes_hpc.problems.metagrating.paper_dataset import RECIPES

        return RECIPES

    def draw(self, axes: "Axes", design: Floats) -> None:
        """One period in cross-section, to scale, on its substrate."""
        period_nm, substrate_nm = self.stack.period_nm, THICKNESS_NM / 4
        axes.axhspan(-substrate_nm, 0, color="#cfe3ef", linewidth=0)
        edges_nm = np.linspace(0, period_nm, self.cells + 1)
        axes.stairs(THICKNESS_NM * design, edges_nm, fill=True, color="#2b2f38", linewidth=0)
        axes.set(
            xlim=(0, period_nm), ylim=(-substrate_nm, 1.1 * THICKNESS_NM), xticks=[], yticks=[], aspect=1
        )

    def draw_field(self, axes: "Axes", design: Floats) -> bool:
        from notes_hpc.problems.metagrating import near_field

        return near_field.draw(axes, self.stack, design)


@cache
def _load_solver(solver: str, *, absorbs: bool) -> None:
    small = Metagrating(
        wavelength_nm=1000, angle_deg=60, material=(3.5, 0.1 * absorbs), cells=3, orders=2, solver=solver
    )
    small.evaluate([[1, 0, 0]])
    if not small.why_no_gradient():
        small.evaluate_with_gradient([[1, 0, 0]])


def _by_modal(stack: Stack, designs: Floats) -> Floats:
    from notes_hpc.problems.metagrating import modal

    return np.array([modal.efficiency(stack, modal.cell_series(design, stack.orders)) for design in designs])


def _by_meent(stack: Stack, design: Floats) -> tuple[float, float]:
    """The efficiency and the total power, or NaN for both if meent fails."""
    from notes_hpc.problems.metagrating import meent_solver

    try:
        return meent_solver.solve(stack, design)
    except np.linalg.LinAlgError:
        return math.nan, math.nan
