"""Training designs for gratings: a small population follows a random walk through the conditions.

At each condition the best designs of the last one, mutants of them and fresh random starts are all
optimised locally, and the best distinct ones are kept. Good shapes change slowly with the condition,
so this finds better designs for its time than random starts alone.
"""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from notes_hpc.arrays import Floats, Singles
from notes_hpc.errors import InputError
from notes_hpc.problems.dataset import MAX_COUNT, Count, DatasetRecipe, Samples
from notes_hpc.problems.metagrating.data.coverage import USUAL_DATA
from notes_hpc.problems.metagrating.geometry import aligned, design_of, runs
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.metagrating.specification import USUAL_STACK
from notes_hpc.problems.optics.training_ranges import NO_ROOM, HeldOut

type Range[Bound] = tuple[Bound, Bound]
type _Compared = Annotated[int, Field(ge=1, le=200)]  # all pairs of these designs are held at once

_WALK_STEP = 0.15  # standard deviation, as a share of each range
_MAX_REFUSED_STEPS = 10_000
_WIDTH_SOLVES, _POLISH_SOLVES = 24, 5


class GratingRecipe(DatasetRecipe, HeldOut):
    """Optimises a small population of deflectors along random walks through wavelength, angle and index."""

    periodic: ClassVar[bool] = True
    neutral_values: ClassVar[Mapping[str, object]] = {**USUAL_STACK, "extinction": 0}
    training_defaults: ClassVar[Mapping[str, Any]] = {
        # Many latents under heavy noise let CMA-ES settle in fewer poor optima than a tight fit does.
        "latent_size": 64,
        "latent_noise": 1.2,
        "trunk_widths": (64,),
        "basis_size": 96,
        "steps": 20_000,
        "cells_per_step": 256,
    }

    batches: PositiveInt = 64  # walks
    conditions_per_batch: Count = 16
    designs_per_condition: _Compared = 6
    random_starts: _Compared = 5  # at each condition, and four times as many at a walk's first

    wavelength_nm: Range[float] = USUAL_DATA["wavelength_nm"]
    angle_deg: Range[float] = USUAL_DATA["angle_deg"]
    index: Range[float] = USUAL_DATA["index"]
    extinction: float = USUAL_DATA["extinction"]  # the material's k
    thickness_nm: float = USUAL_DATA["thickness_nm"]
    substrate: float = USUAL_DATA["substrate"]
    cover: float = USUAL_DATA["cover"]
    order: int = USUAL_DATA["order"]
    polarisation: Literal["TM", "TE", "both"] = USUAL_DATA["polarisation"]  # both: their mean

    cells: int = 256
    ridges: Range[Annotated[int, Field(ge=1, le=100)]] = (2, 8)
    min_feature_cells: Count = 2
    min_difference_cells: int = Field(default=12, ge=0, le=MAX_COUNT)  # between designs kept at a condition
    search_orders: int = Field(default=15, ge=1, le=500)
    orders: int = 40  # of the stored efficiencies

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name in "wavelength_nm", "angle_deg", "index", "ridges":
            low, high = getattr(self, name)
            if low > high:
                raise InputError(f"{name} is a range, [low, high], not [{low:g}, {high:g}]")
        for corner in zip(self.wavelength_nm, self.angle_deg, self.index, strict=True):
            for orders in self.orders, self.search_orders:
                self._problem(np.array(corner), orders)
        if 2 * self.ridges[1] * self.min_feature_cells >= self.cells:
            raise InputError(
                f"{self.ridges[1]} ridges and their gaps, with min_feature_cells = {self.min_feature_cells}, "
                f"do not fit in {self.cells} cells"
            )
        next(self._walk(np.random.default_rng(self.seed)))
        return self

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.conditions_per_batch * self.designs_per_condition, self.cells

    def batch_seconds(self) -> float:
        starts = self.conditions_per_batch * (2 * self.designs_per_condition + self.random_starts)
        coarse = self._problem(next(self._walk(np.random.default_rng(0))), self.search_orders)
        solves = (starts + 3 * self.random_starts) * (_WIDTH_SOLVES + _POLISH_SOLVES) * coarse.corners
        return solves * 3 * coarse.cost().seconds

    def align(self, designs: Singles) -> Singles:
        return np.array([aligned(design) for design in designs])

    def generate(self, batch: int) -> Samples:
        from notes_hpc.problems.metagrating.search.ridges import mutant

        random = np.random.default_rng([self.seed, batch])
        kept: list[Floats] = []
        rows: list[tuple[Floats, float, Floats]] = []
        for _, condition in zip(range(self.conditions_per_batch), self._walk(random), strict=False):
            parents = [runs(design)[1] / self.cells for design in kept]
            starts = parents + [
                mutant(random, widths, counts=self.ridges, shake=0.15, closing=0.4) for widths in parents
            ]
            starts += [self._random_widths(random) for _ in range(self.random_starts * (1 if kept else 4))]
            coarse = self._problem(condition, self.search_orders)
            designs = np.array([aligned(self._optimised(coarse, widths)) for widths in starts])
            efficiencies = self._problem(condition, self.orders).evaluate(designs)
            best = self._best_distinct(designs, efficiencies)
            kept = list(designs[best])
            rows += [(designs[row], efficiencies[row], condition) for row in best]
        designs, efficiencies, conditions = map(np.array, zip(*rows, strict=True))
        named = dict(zip(("wavelength_nm", "angle_deg", "index"), conditions.T, strict=True))
        if (self.thickness_nm, self.cover) != (USUAL_STACK["thickness_nm"], USUAL_STACK["cover"]):
            named |= {name: np.full(len(rows), getattr(self, name)) for name in ("thickness_nm", "cover")}
        # A walk's designs descend from one another, so they are one family.
        return Samples(designs.astype(np.float32), efficiencies, np.zeros(len(rows), np.int64), named)

    def _problem(self, condition: Floats, orders: int) -> GratingPhysics:
        wavelength_nm, angle_deg, index = condition.tolist()
        stack = {name: getattr(self, name) for name in USUAL_STACK}
        if self.polarisation == "both":
            stack |= {"polarisation": "TM", "polarisations": ("TM", "TE"), "optimise_for": "mean"}
        return GratingPhysics(
            wavelength_nm=wavelength_nm,
            angle_deg=angle_deg,
            material=(index, self.extinction),
            cells=self.cells,
            orders=orders,
            **stack,
        )

    def _walk(self, random: np.random.Generator) -> Iterator[Floats]:
        """Wavelength, angle and index, reflected at the ends of their ranges."""
        low, high = np.transpose([self.wavelength_nm, self.angle_deg, self.index])
        position, refused = random.random(3), 0
        while refused < _MAX_REFUSED_STEPS:
            position += _WALK_STEP * random.standard_normal(3)
            condition = low + (high - low) * abs((position + 1) % 2 - 1)
            if self.holds_out(*condition[:2]):
                refused += 1
            else:
                refused = 0
                yield condition
        raise InputError(NO_ROOM)

    def _random_widths(self, random: np.random.Generator) -> Floats:
        return random.dirichlet(np.full(2 * random.integers(*self.ridges, endpoint=True), 1.5))

    def _optimised(self, problem: GratingPhysics, widths: Floats) -> Floats:
        from notes_hpc.problems.metagrating.search import ridges
        from notes_hpc.problems.metagrating.search.spaces import space_of

        solve_widths, solve_cells = (space_of(problem, name).with_gradient for name in ("widths", "fills"))
        widths, _ = ridges.optimise_widths(
            solve_widths,
            widths,
            min_width=self.min_feature_cells / self.cells,
            solves=_WIDTH_SOLVES,
        )
        design = design_of(widths, self.cells)
        return ridges.polish_edges(
            solve_cells, design, min_cells=self.min_feature_cells, solves=_POLISH_SOLVES
        )[0]

    def _best_distinct(self, designs: Floats, efficiencies: Floats) -> list[int]:
        spectra = np.fft.rfft(2 * designs - 1)
        # The cells in which two designs differ, at the roll that matches them best.
        differences = (
            self.cells - np.fft.irfft(spectra[:, None] * spectra.conj(), self.cells).max(axis=2)
        ) / 2
        best: list[int] = []
        for row in np.argsort(-efficiencies, kind="stable").tolist():
            if (
                np.isfinite(efficiencies[row])
                and (differences[row, best].round() >= self.min_difference_cells).all()
            ):
                best.append(row)
        return best[: self.designs_per_condition]


@lru_cache(maxsize=256)
def shared_recipe(table_json: str) -> GratingRecipe:
    """Build a recipe once for all the conditions of a sweep that share its table, which is slow to check."""
    return GratingRecipe(**json.loads(table_json))
