"""Mirrors of patterns whose last two axes are x and y. Each is named by the axis that it flips."""

import numpy as np

from notes_hpc.arrays import Floats, Integers


def flipped_axes(mirror: str) -> list[int]:
    """Give the array axes of "x", "y", "xy" or ""."""
    return ["xy".index(name) - 2 for name in mirror]


def symmetrised(values: Floats, mirror: str) -> Floats:
    """Average values with their mirror images. The result is symmetric to the last bit."""
    for axis in flipped_axes(mirror):
        values = (values + np.flip(values, axis)) / 2
    return values


def images(indices: Integers, mirror: str) -> Integers:
    """Stack an (x, y) array with each of its mirror images, along a new first axis."""
    stacked = indices[None]
    for axis in flipped_axes(mirror):
        stacked = np.concatenate([stacked, np.flip(stacked, axis)])
    return stacked
