"""The region where densities reach a threshold, as triangles that meet edge to edge."""

from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Booleans, Floats, Integers

# The outline keeps this far, along an edge, from each sample, so that no two of its points coincide.
_CLEARANCE = 0.02


class Section(NamedTuple):
    points: Floats  # (count, 2), with y upwards
    triangles: Integers  # (count, 3), anticlockwise
    outline: Integers  # (count, 2) edges, with the material on their left


def section_of(densities: Floats, threshold: float, element_length: float) -> Section:
    """Marching triangles between the elements' centres, which are carried out to the domain's edges."""
    values = np.pad(densities[::-1], 1, mode="edge")
    y, x = (np.clip(np.arange(count + 2) - 0.5, 0, count) * element_length for count in densities.shape)
    samples = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    triangles = _triangles(values >= threshold)
    values = values.ravel()
    inside = values[triangles] >= threshold
    counts = inside.sum(axis=1)

    def from_odd_corner(count: int) -> Integers:
        first = (inside[counts == count] == (count == 1)).argmax(axis=1)
        return np.take_along_axis(triangles[counts == count], (first[:, None] + np.arange(3)) % 3, axis=1).T

    def between(solid: Integers, void: Integers) -> Integers:
        """A point is named by two samples. One that is a sample has it for both."""
        return solid * len(values) + void

    tip, left, right = from_odd_corner(1)
    notch, first, second = from_odd_corner(2)
    names = np.concatenate(
        [
            between(triangles[counts == 3], triangles[counts == 3]),
            np.column_stack([between(tip, tip), between(tip, left), between(tip, right)]),
            np.column_stack([between(first, notch), between(first, first), between(second, second)]),
            np.column_stack([between(first, notch), between(second, second), between(second, notch)]),
        ]
    )
    distinct, kept = np.unique(names, return_inverse=True)
    solid, void = np.divmod(distinct, len(values))
    drop = np.where(solid == void, 1, values[solid] - values[void])
    share = np.clip((values[solid] - threshold) / drop, _CLEARANCE, 1 - _CLEARANCE)
    points = samples[solid] + share[:, None] * (samples[void] - samples[solid])

    starts, ends = kept.ravel(), np.roll(kept, -1, axis=1).ravel()
    is_shared = np.isin(starts * len(points) + ends, ends * len(points) + starts, assume_unique=True)
    return Section(points, kept, np.column_stack([starts, ends])[~is_shared])


def _triangles(inside: Booleans) -> Integers:
    """Two for each square of samples, split so that solids which touch at a corner are joined."""
    numbers = np.arange(inside.size).reshape(inside.shape)
    squares = np.stack([numbers[:-1, :-1], numbers[:-1, 1:], numbers[1:, 1:], numbers[1:, :-1]], axis=-1)
    squares = squares.reshape(-1, 4)
    corners = inside.ravel()[squares]
    merits = np.array([1, 0, 2])[corners[:, :2].astype(int) + corners[:, 2:]]  # by a diagonal's solid ends
    squares = np.where(merits[:, :1] >= merits[:, 1:], squares, np.roll(squares, 1, axis=1))
    return np.concatenate([squares[:, [0, 1, 2]], squares[:, [0, 2, 3]]])
