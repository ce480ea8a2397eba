"""Local search on a decoded grating's ridge widths."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.geometry import design_of, runs
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.metagrating.resolution import stretch_of
from notes_hpc.problems.metagrating.search import ridges
from notes_hpc.problems.metagrating.search.descent import descend, widths_and_angles
from notes_hpc.problems.metagrating.search.starts import blazed_start, can_blaze, random_start
from notes_hpc.problems.metagrating.specification import USUAL_STACK
from notes_hpc.problems.optimisers import Found, Solves
from notes_hpc.problems.refining import CmaSpace, Refiner

_SIGMA0_PERIODS = 0.004  # of a short period
_RANDOM_SHARE, _BLAZED_DRAWS = 0.75, 8  # in a long period fewer starts are random
_SAME_PERIODS, _SAME_SINES = 0.05, 0.1
_SHAKE, _ANGLE_SHAKE = 0.1, 0.25
_MOST_RIDGES_PER_WAVELENGTH = 8
# The logarithms of ratios over which a design stops working.
_FAR_WAVELENGTH, _FAR_SINE, _FAR_OPTICAL_THICKNESS = 0.2, 0.25, 0.15


class GratingRefiner(Refiner):
    """Describes a grating by the widths of its ridges and gaps, then the angle of a designed thickness."""

    def __init__(self, problem: GratingPhysics) -> None:
        self._problem, self._stack = problem, problem.stack
        self._stretch = stretch_of(problem.stack)
        self.cma_space = CmaSpace("widths", _SIGMA0_PERIODS / self._stretch)

    def distances(self, conditions: Mapping[str, Floats], grid: tuple[int, ...]) -> Floats | None:
        if not ({"wavelength_nm", "angle_deg"} <= conditions.keys() and self._problem.is_plain_deflector):
            return None
        stack = self._stack
        sine = abs(stack.target_order) * stack.wavelength_nm / (stack.cover_index.real * stack.period_nm)
        # Maxwell's equations know only ratios of lengths, and of indices.
        cover, thickness_nm = (
            np.nan_to_num(conditions.get(name, np.nan), nan=USUAL_STACK[name])
            for name in ("cover", "thickness_nm")
        )
        scale = stack.cover_index.real * stack.thickness_nm / (cover * thickness_nm)
        by_wavelength = np.log(scale * conditions["wavelength_nm"] / stack.wavelength_nm)
        by_sine = np.log(abs(np.sin(np.radians(conditions["angle_deg"]))) / sine)
        contrast = stack.index.real / stack.cover_index.real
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
        problem = self._problem
        is_blazed = not number or random.random() > _RANDOM_SHARE / self._stretch
        if not (is_blazed and can_blaze(problem)):
            return random_start(problem, random)
        count = min(_BLAZED_DRAWS, 1 + solves.remaining // (2 * _BLAZED_DRAWS))
        draws = [blazed_start(problem, random) for _ in range(count)]
        if count == 1:
            return draws[0]
        parts = (widths_and_angles(problem, vector) for vector in draws)
        fills = np.array([np.append(design_of(widths, problem.cells), angles) for widths, angles in parts])
        return draws[np.nan_to_num(solves.losses(fills, "fills")[1], nan=np.inf).argmin()]

    def start(self, logits: Floats) -> Floats:
        lengths = runs(self._problem.project(logits[None])[0])[1]
        return lengths / self._problem.cells if len(lengths) else np.full(2, 0.5)

    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        widths, angles = widths_and_angles(self._problem, parent)
        widths = np.maximum(widths, 1 / self._problem.cells)  # CMA-ES can leave one negative
        mutant = self._mutant(random, widths / widths.sum())
        return np.append(mutant, angles + random.normal(0, _ANGLE_SHAKE, len(angles)))

    def _mutant(self, random: np.random.Generator, widths: Floats) -> Floats:
        problem, period_wavelengths = self._problem, self._stack.period_nm / self._stack.wavelength_nm
        useful = math.ceil(_MOST_RIDGES_PER_WAVELENGTH * period_wavelengths)
        fewest = 2 if period_wavelengths > 1 else 1
        most = min(useful, ridges.most_ridges(problem.cells, problem.min_cells))
        # Of a long period only a part changes, since shaking all of it would undo the rest of the search.
        size = 2 * max(3, math.ceil(len(widths) / 2 / self._stretch))
        if size >= len(widths):
            return ridges.mutant(random, widths, counts=(fewest, most), shake=_SHAKE, closing=0.3)
        part, rest = np.split(np.roll(widths, 2 * random.integers(len(widths))), [size])
        counts = fewest, most - len(rest) // 2
        changed = ridges.mutant(random, part / part.sum(), counts=counts, shake=_SHAKE, closing=0.3)
        return np.concatenate([part.sum() * changed, rest])

    def same(self, one: Floats, other: Floats) -> bool:
        if len(one) != len(other):
            return False
        (one, angles), (other, other_angles) = (
            widths_and_angles(self._problem, each) for each in (one, other)
        )
        if len(angles) and abs(np.sin(angles) - np.sin(other_angles)).max() > _SAME_SINES:
            return False
        places = np.arange(len(one))
        rolls = one[places - places[::2, None]]
        return bool((abs(rolls - other).sum(axis=1) < _SAME_PERIODS / self._stretch).any())

    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        return descend(self._problem, solves, start, rival)
