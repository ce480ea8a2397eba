"""Widths from which a grating's search can start without a decoder: random ridges, or a blazed grating."""

import math

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.metagrating.resolution import is_metal, stretch_of
from notes_hpc.problems.metagrating.search.ridges import most_ridges
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optics.light import REFLECTED
from notes_hpc.problems.scalars import random_angles, split

_RIDGES = (3, 8)  # in a period of one or two wavelengths
_PITCH_SHARES = (0.45, 1.0)  # of the longest pitch that diffracts into neither the substrate nor the cover
_LOOKUP_FILLS = np.linspace(0, 1, 65)
_BISECTIONS = 30


def random_start(problem: GratingPhysics, random: np.random.Generator) -> Floats:
    """Draw a random number of ridges, in proportion to the period, with random widths and thickness."""
    period_wavelengths = problem.stack.period_nm / problem.wavelength_nm
    fewest, most = (
        max(1, round(count * stretch_of(problem.stack) * min(1, period_wavelengths) ** 2))
        for count in _RIDGES
    )
    count = min(
        int(random.integers(fewest, most, endpoint=True)), most_ridges(problem.cells, problem.min_cells)
    )
    return np.append(random.dirichlet(np.full(2 * count, 1.5)), random_angles(problem.scalars, random))


def can_blaze(problem: GratingPhysics) -> bool:
    """Say whether all light should go to one deflected order, through ridges whose widths set its delay."""
    stack, aims = problem.stack, {(one.side, one.order) for one in problem.objective.scoring.readings}
    (_, order), *others = aims
    return (
        bool(order) and not (others or is_metal(stack)) and stack.index.real > stack.index_between_ridges.real
    )


def blazed_start(problem: GratingPhysics, random: np.random.Generator) -> Floats:
    """Draw evenly spaced ridges whose widths delay the light by the phase ramp of the target order.

    The spacing, the ramp's offset and any designed thickness are random.
    """
    objective, angles = problem.objective, random_angles(problem.scalars, random)
    if problem.scalars:
        objective = objective.at_thickness(split(problem.scalars, angles).values["thickness_nm"])
    stack, (_, side, order, _) = objective.corners[0].stack, objective.scoring.readings[0]
    least_widths = np.divide(problem.min_cells, problem.cells)
    longest_pitch_nm = stack.wavelength_nm / max(stack.substrate_index, stack.cover_index.real, 1)
    count = math.ceil(stack.period_nm / (longest_pitch_nm * random.uniform(*_PITCH_SHARES)))
    count = min(count, most_ridges(problem.cells, problem.min_cells))
    thinnest, widest = count * least_widths[0], 1 - count * least_widths[1]
    fills = thinnest + (widest - thinnest) * _LOOKUP_FILLS
    turns = _mode_indices(stack, stack.period_nm / count, fills) * stack.thickness_nm / stack.wavelength_nm
    turns *= 2 if side == REFLECTED else 1
    # Centre the ramp on the delays that can be had, or place it among the narrower ridges if there is room.
    spare = turns[-1] - turns[0] - 1
    lowest = turns[0] + spare * (random.random() ** 2 if spare > 0 else 0.5)
    ridges = np.interp(
        lowest + (order * np.arange(count) + count * random.random()) / count % 1, turns, fills
    )
    gaps = 1 - (ridges + np.roll(ridges, -1)) / 2
    return np.append(np.stack([ridges, gaps], axis=1) / count, angles)


def _mode_indices(stack: Stack, pitch_nm: float, fills: Floats) -> Floats:
    """The index of the lowest mode of evenly spaced ridges, at each fill, from Rytov's equation."""
    ridge, gap, half_pitch = (
        stack.index.real,
        stack.index_between_ridges.real,
        math.pi * pitch_nm / stack.wavelength_nm,
    )
    weight = (ridge / gap) ** 2 if stack.polarisation == "TM" else 1.0
    low, high = np.full_like(fills, gap), np.full_like(fills, ridge)
    for _ in range(_BISECTIONS):
        mode = (low + high) / 2
        inside, outside = np.sqrt(ridge**2 - mode**2), np.sqrt(mode**2 - gap**2)
        decay = weight * outside * np.tanh(outside * half_pitch * (1 - fills))
        is_too_low = inside * half_pitch * fills > np.arctan2(decay, inside)
        low, high = np.where(is_too_low, mode, low), np.where(is_too_low, high, mode)
    return low
