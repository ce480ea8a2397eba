"""The closed surface of a solid, for its pictures and its STL."""

import warnings
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats, Integers

_LEAST_MAGNITUDE = 2e-3  # keeps vertices off the samples, where several would coincide


class Surface(NamedTuple):
    """Triangles that wind anticlockwise, seen from outside."""

    points: Floats  # (count, 3): x, y and z, as shares of the domain's sides
    triangles: Integers  # (count, 3)

    @property
    def volume_share(self) -> float:
        """The share of the domain that it encloses."""
        a, b, c = self.points[self.triangles.T]
        return float((a * np.cross(b, c)).sum() / 6)


def surface_of(levels: Floats) -> Surface:
    """Enclose where (depth, height, width) `levels` are positive. They stand at the centres of their cells.

    Where the solid reaches a side of the domain, it is closed on that side.
    """
    from skimage.measure import marching_cubes

    if not levels.max() > 0:
        return Surface(np.empty((0, 3)), np.empty((0, 3), np.int64))
    by_xyz = levels[:, ::-1].T.clip(-1, 1).astype(np.float32)
    # A little less below zero than above, or a design of 0s and 1s would leave every saddle undecided.
    by_xyz = np.where(
        by_xyz > 0, np.maximum(by_xyz, _LEAST_MAGNITUDE), 0.99 * np.minimum(by_xyz, -_LEAST_MAGNITUDE)
    )
    with warnings.catch_warnings():  # scikit-image 0.26 sets arrays' shapes, which NumPy 2.5 deprecates
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="skimage")
        indices, triangles, *_ = marching_cubes(
            np.pad(by_xyz, 1, constant_values=-1), 0, gradient_direction="ascent"
        )
    counts = np.array(by_xyz.shape)
    points = np.where(indices < 1, 0, np.where(indices > counts, 1, (indices - 0.5) / counts))
    return Surface(points, triangles.astype(np.int64))
