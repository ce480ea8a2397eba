"""Widths from which a grating's search can start without a decoder: random ridges, or a blazed grating."""

import math

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating.resolution import is_metal, stretch_of
from notes_hpc.problems.metagrating.stack import Stack

_RIDGES = (3, 8)  # in a short period
_PITCH_SHARES = (0.45, 1.0)  # of the longest pitch that diffracts into neither the substrate nor the cover
_LOOKUP_FILLS = np.linspace(0, 1, 65)
_BISECTIONS = 30


def random_widths(stack: Stack, most_ridges: int, random: np.random.Generator) -> Floats:
    """Draw a random number of ridges, in proportion to a long period, and random widths for them."""
    fewest, most = (round(count * stretch_of(stack)) for count in _RIDGES)
    count = min(int(random.integers(fewest, most, endpoint=True)), most_ridges)
    return random.dirichlet(np.full(2 * count, 1.5))


def can_blaze(stack: Stack) -> bool:
    """Whether ridges guide light, so that their widths set its delay."""
    return not is_metal(stack) and stack.index.real > stack.cover_index


def blazed_widths(
    stack: Stack, order: int, least_widths: Floats, most_ridges: int, random: np.random.Generator
) -> Floats:
    """Draw evenly spaced ridges whose widths delay the light by the phase ramp of `order`.

    The spacing and the ramp's offset are random. `least_widths` are a ridge's and a gap's, as fractions of
    the period.
    """
    longest_pitch_nm = stack.wavelength_nm / max(stack.substrate_index, stack.cover_index)
    count = math.ceil(stack.period_nm / (longest_pitch_nm * random.uniform(*_PITCH_SHARES)))
    count = min(count, most_ridges)
    thinnest, widest = count * least_widths[0], 1 - count * least_widths[1]
    fills = thinnest + (widest - thinnest) * _LOOKUP_FILLS
    turns = _mode_indices(stack, stack.period_nm / count, fills) * stack.thickness_nm / stack.wavelength_nm
    # Centre the ramp on the delays that can be had, or place it among the narrower ridges if there is room.
    spare = turns[-1] - turns[0] - 1
    lowest = turns[0] + spare * (random.random() ** 2 if spare > 0 else 0.5)
    ridges = np.interp(
        lowest + (order * np.arange(count) + count * random.random()) / count % 1, turns, fills
    )
    gaps = 1 - (ridges + np.roll(ridges, -1)) / 2
    return np.stack([ridges, gaps], axis=1).ravel() / count


def _mode_indices(stack: Stack, pitch_nm: float, fills: Floats) -> Floats:
    """The index of the lowest mode of evenly spaced ridges, at each fill, from Rytov's equation."""
    ridge, gap, half_pitch = stack.index.real, stack.cover_index, math.pi * pitch_nm / stack.wavelength_nm
    weight = (ridge / gap) ** 2 if stack.polarisation == "TM" else 1.0
    low, high = np.full_like(fills, gap), np.full_like(fills, ridge)
    for _ in range(_BISECTIONS):
        mode = (low + high) / 2
        inside, outside = np.sqrt(ridge**2 - mode**2), np.sqrt(mode**2 - gap**2)
        decay = weight * outside * np.tanh(outside * half_pitch * (1 - fills))
        is_too_low = inside * half_pitch * fills > np.arctan2(decay, inside)
        low, high = np.where(is_too_low, mode, low), np.where(is_too_low, high, mode)
    return low
