"""Starting points for topology optimisation: random ones, and perturbed copies of earlier results.

Optimality criteria soon settle into the nearest layout of members. Blurring lets members slide and merge,
noise opens holes, and a blend takes part of one layout into another.
Lengths are in sides, as `side_elements` counts them.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from notes_hpc.arrays import Floats
from notes_hpc.numerics.resampling import resampled
from notes_hpc.problems.elasticity.search.optimality import LOGIT_BOUND


def side_elements(shape: tuple[int, ...]) -> int:
    """Give a grid's second longest side, so that a thin plate has the same side as the plane."""
    return sorted(shape)[-2]


def random_logits(random: Generator, shape: tuple[int, ...]) -> Floats:
    """Draw smooth noise of a random strength and length."""
    return random.uniform(0.05, 0.8) * smooth_noise(random, shape, random.uniform(0.04, 0.15))


def refined_logits(fractions: Floats, shape: tuple[int, ...]) -> Floats:
    """Carry a coarse design to a finer grid, with edges soft enough to move."""
    return softened_logits(resampled(fractions[None], shape)[0], 0.015)


def softened_logits(fractions: Floats, blur_sides: float) -> Floats:
    """Turn a design into logits, with its edges blurred so that they can move."""
    return _logits(_blur(fractions, blur_sides))


def perturbed_logits(random: Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
    """Blur a design, melt a patch of it, add noise, or blend in one side of a partner."""
    blurred = _blur(parent, random.uniform(0.015, 0.04))
    match random.choice(["blur", "local blur", "noise", "blend"], p=[0.2, 0.25, 0.15, 0.4]):
        case "blur":
            return softened_logits(parent, random.uniform(0.02, 0.07))
        case "local blur":
            melted = _blur(parent, random.uniform(0.08, 0.2))
            return _logits(blurred + _patch(random, parent.shape) * (melted - blurred))
        case "noise":
            return _logits(blurred) + random.uniform(0.5, 2) * smooth_noise(random, parent.shape, 0.05)
        case _:
            partner = _blur(partners[int(random.integers(len(partners)))], 0.025)
            return _logits(blurred + _side(random, parent.shape) * (partner - blurred))


def _logits(fractions: Floats) -> Floats:
    # Short of the bound, so that a little material everywhere gives the void a gradient.
    return 0.8 * LOGIT_BOUND * (2 * fractions - 1)


def _blur(values: Floats, sigma_sides: float) -> Floats:
    blurred: Floats = ndimage.gaussian_filter(values, sigma_sides * side_elements(values.shape))
    return blurred


def smooth_noise(random: Generator, shape: tuple[int, ...], sigma_sides: float) -> Floats:
    """Draw blurred noise with a root mean square of 1."""
    noise = _blur(random.standard_normal(shape), sigma_sides)
    return noise / float(np.sqrt(np.mean(noise**2)))


def _patch(random: Generator, shape: tuple[int, ...]) -> Floats:
    """Near 1 in a random disc or ball, and near 0 outside it."""
    offsets = (
        index - middle for index, middle in zip(np.indices(shape), random.uniform(0, shape), strict=True)
    )
    distances: Floats = reduce(np.hypot, offsets) / side_elements(shape)
    return np.exp(-((distances / random.uniform(0.3, 0.7)) ** 4))


def _side(random: Generator, shape: tuple[int, ...]) -> Floats:
    """Near 1 on one side of a random cut across the longest side, and near 0 on the other."""
    offsets = np.linspace(0, 1, max(shape)) - random.uniform(0.25, 0.75)
    weights: Floats = 0.5 + 0.5 * np.tanh(random.choice([-1, 1]) * offsets / random.uniform(0.05, 0.3))
    return weights.reshape(-1, *[1] * shape[::-1].index(max(shape)))
