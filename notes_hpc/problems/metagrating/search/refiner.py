"""Local search on a decoded grating's ridge widths."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.geometry import design_of, runs
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.metagrating.resolution import stretch_of
from notes_hpc.problems.metagrating.search import ridges
from notes_hpc.problems.metagrating.search.starts import blazed_widths, can_blaze, random_widths
from notes_hpc.problems.metagrating.search.topopt import polish_and_score
from notes_hpc.problems.metagrating.specification import USUAL_STACK
from notes_hpc.problems.optimisers import GRADIENT_SOLVES, Found, Solves, lbfgs, loss_in
from notes_hpc.problems.refining import CmaSpace, LossWindow, Refiner

_FIRST_STEP_PERIODS, _SIGMA0_PERIODS = 0.007, 0.004  # of a short period
_RANDOM_SHARE, _BLAZED_DRAWS = 0.75, 8  # in a long period fewer starts are random
_MAX_STEPS, _WINDOW_STEPS, _TOLERANCE = 60, 6, 2e-5
_SOLVES_TO_ROUND = 6 * GRADIENT_SOLVES
_SAME_PERIODS = 0.05
_SHAKE = 0.1
_MOST_RIDGES_PER_WAVELENGTH = 8
_SHIFTS_CELLS = np.linspace(0, 1, 16, endpoint=False)
# The logarithms of ratios over which a design stops working.
_FAR_WAVELENGTH, _FAR_SINE, _FAR_OPTICAL_THICKNESS = 0.2, 0.25, 0.15


class GratingRefiner(Refiner):
    def __init__(self, problem: GratingPhysics) -> None:
        self._problem, self._stack = problem, problem.stack
        self._most_ridges = ridges.most_ridges(problem.cells, problem.min_cells)
        self._least_widths = np.divide(problem.min_cells, problem.cells)
        self._stretch = stretch_of(problem.stack)
        self.cma_space = CmaSpace("widths", _SIGMA0_PERIODS / self._stretch)

    def distances(self, conditions: Mapping[str, Floats], grid: tuple[int, ...]) -> Floats | None:
        if not {"wavelength_nm", "angle_deg"} <= conditions.keys():
            return None
        stack = self._stack
        sine = abs(stack.target_order) * stack.wavelength_nm / (stack.cover_index * stack.period_nm)
        # Maxwell's equations know only ratios of lengths, and of indices.
        cover, thickness_nm = (
            np.nan_to_num(conditions.get(name, np.nan), nan=USUAL_STACK[name])
            for name in ("cover", "thickness_nm")
        )
        scale = stack.cover_index * stack.thickness_nm / (cover * thickness_nm)
        by_wavelength = np.log(scale * conditions["wavelength_nm"] / stack.wavelength_nm)
        by_sine = np.log(abs(np.sin(np.radians(conditions["angle_deg"]))) / sine)
        contrast = stack.index.real / stack.cover_index
        by_index = np.nan_to_num(np.log(conditions.get("index", np.nan) / cover / contrast))
        offsets = (
            by_wavelength / _FAR_WAVELENGTH,
            by_sine / _FAR_SINE,
            (by_index - by_wavelength) / _FAR_OPTICAL_THICKNESS,
        )
        distances: Floats = np.linalg.norm(np.nan_to_num(offsets), axis=0)
        return distances

    def fresh_start(self, solves: Solves, random: np.random.Generator, number: int) -> Floats:
        """Draw random ridges, or take the best of a few blazed gratings."""
        stack, most = self._stack, self._most_ridges
        is_blazed = not number or random.random() > _RANDOM_SHARE / self._stretch
        if not (is_blazed and can_blaze(stack)):
            return random_widths(stack, most, random)
        count = min(_BLAZED_DRAWS, 1 + solves.remaining // (2 * _BLAZED_DRAWS))
        draws = [
            blazed_widths(stack, stack.target_order, self._least_widths, most, random) for _ in range(count)
        ]
        if count == 1:
            return draws[0]
        designs = np.array([design_of(widths, self._problem.cells) for widths in draws])
        return draws[np.nan_to_num(solves.losses(designs, "fills")[1], nan=np.inf).argmin()]

    def start(self, logits: Floats) -> Floats:
        lengths = runs(self._problem.project(logits[None])[0])[1]
        return lengths / self._problem.cells if len(lengths) else np.full(2, 0.5)

    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        useful = math.ceil(_MOST_RIDGES_PER_WAVELENGTH * self._stack.period_nm / self._stack.wavelength_nm)
        widths = np.maximum(parent, 1 / self._problem.cells)  # CMA-ES can leave one negative
        widths, most = widths / widths.sum(), min(useful, self._most_ridges)
        # Of a long period only a part changes, since shaking all of it would undo the rest of the search.
        size = 2 * max(3, math.ceil(len(widths) / 2 / self._stretch))
        if size >= len(widths):
            return ridges.mutant(random, widths, counts=(2, most), shake=_SHAKE, closing=0.3)
        part, rest = np.split(np.roll(widths, 2 * random.integers(len(widths))), [size])
        changed = ridges.mutant(
            random, part / part.sum(), counts=(2, most - len(rest) // 2), shake=_SHAKE, closing=0.3
        )
        return np.concatenate([part.sum() * changed, rest])

    def same(self, one: Floats, other: Floats) -> bool:
        if len(one) != len(other):
            return False
        places = np.arange(len(one))
        rolls = one[places - places[::2, None]]
        return bool((abs(rolls - other).sum(axis=1) < _SAME_PERIODS / self._stretch).any())

    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        problem, window = self._problem, LossWindow.of(_WINDOW_STEPS)
        bounded = ridges.Shares(len(start), self._least_widths)
        by_widths = loss_in("widths", solves)

        def loss(shares: Floats) -> tuple[float, Floats]:
            nonlocal window
            must_round = solves.remaining < _SOLVES_TO_ROUND and math.isfinite(window.least)
            if must_round or window.is_hopeless(rival):
                return math.nan, shares
            value, gradient = by_widths(bounded.widths(shares))
            window = window.after(value)
            return value, bounded.gradient(shares, gradient)

        shares = bounded.of(start, _FIRST_STEP_PERIODS / math.sqrt(self._stretch))
        bounds = ridges.LEAST_SHARE, math.inf
        shares = lbfgs(
            loss,
            shares,
            steps=int(_MAX_STEPS * math.sqrt(self._stretch)),
            tolerance=_TOLERANCE,
            bounds=bounds,
        ).vector
        widths = bounded.widths(shares)
        overstated = 0.0
        if window.least < solves.least_loss:  # else rounding to cells, which only loses, would be in vain
            overstated = polish_and_score(problem, solves, self._rounded(widths))
        return Found(widths, window.least + overstated)

    def _rounded(self, widths: Floats) -> Floats:
        """At the shift along the period that moves the edges least against one another."""
        cells = self._problem.cells
        shifted = cells * widths.cumsum() + _SHIFTS_CELLS[:, None]
        edges = shifted[np.argmin((shifted.round() - shifted).var(axis=1))].round()
        return design_of(np.diff(edges, prepend=edges[-1] - cells) / cells, cells)
