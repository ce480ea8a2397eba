"""The von Mises stress at the elements' centres as a quadratic form, in a plane structure or a solid."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats, Integers
from notes_hpc.numerics.compiling import compiled


class StressForm(NamedTuple):
    """An element's stress, at unit size and modulus, is the length of `matrix` times its displacements."""

    firsts: Integers  # where each element's displacements start in a flat field
    offsets: tuple[int, ...]  # from there, for each column of the matrix
    matrix: Floats


@lru_cache(maxsize=4)
def stress_form(shape: tuple[int, ...], poisson_ratio: float) -> StressForm:
    """Build the form for a grid of elements. A plane is in plane stress."""
    axes = len(shape)
    corners = np.array(list(np.ndindex((2,) * axes)))
    slopes = (2 * corners[:, ::-1] - 1) / 2 ** (axes - 1)  # of each corner's shape function, by x, y and z
    slopes[:, 1] *= -1  # rows count downwards
    gradient = np.einsum("ac,nb->abnc", np.eye(axes), slopes).reshape(axes, axes, -1)
    x, y = gradient[0, 0], gradient[1, 1]
    z = gradient[2, 2] if axes == 3 else -poisson_ratio / (1 - poisson_ratio) * (x + y)
    shears = [gradient[a, b] + gradient[b, a] for a in range(axes) for b in range(a)]
    deviator = np.array([x - y, (x + y - 2 * z) / np.sqrt(3), *shears])
    places = axes * np.arange(np.prod(np.add(shape, 1))).reshape(np.add(shape, 1))
    offsets = np.add.outer(places[*corners.T], np.arange(axes)).ravel()
    firsts = places[(slice(-1),) * axes].ravel()
    return StressForm(firsts, tuple(offsets.tolist()), deviator * np.sqrt(3) / (2 * (1 + poisson_ratio)))


@compiled
def squared_stresses(form: StressForm, displacements: Floats, densities: Floats, least: float) -> Floats:
    """Give each element's squared stress, or 0 where its density is at most `least`. Arrays are flat."""
    squares = np.zeros(len(form.firsts))
    for element, first in enumerate(form.firsts):
        if densities[element] > least:
            for row in range(len(form.matrix)):
                part = 0.0
                for column in range(len(form.offsets)):
                    part += form.matrix[row, column] * displacements[np.uint64(first + form.offsets[column])]
                squares[element] += part * part
    return squares


@compiled
def add_stress_forces(form: StressForm, displacements: Floats, weights: Floats, forces: Floats) -> None:
    """Add to `forces` the gradient of the weighted sum of `squared_stresses`. Arrays are flat."""
    for element, first in enumerate(form.firsts):
        if weights[element]:
            for row in range(len(form.matrix)):
                part = 0.0
                for column in range(len(form.offsets)):
                    part += form.matrix[row, column] * displacements[np.uint64(first + form.offsets[column])]
                part *= 2 * weights[element]
                for column in range(len(form.offsets)):
                    forces[np.uint64(first + form.offsets[column])] += part * form.matrix[row, column]
