"""The trilinear unit cube at unit modulus.

Components 0, 1 and 2 lie along the array's axes 0, 1 and 2, and corners are numbered in C order. Sums and
differences of the corners' values along each axis give eight modes for each component. Between those, the 24
x 24 stiffness has only 45 entries that are not zero, and rigid translation drops out exactly. The compiled
functions take numbers or vectors alike.
"""

from functools import cache
from typing import Any

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.numerics.compiling import Compiler, compiled

type Eight = tuple[Any, ...]  # by corner or by mode. A mode's bits tell along which axes it is a difference

CORNERS = np.array(list(np.ndindex(2, 2, 2)))

inlined = Compiler(forceinline=True)


def lame_constants(poisson_ratio: float) -> tuple[float, float]:
    """Give Lame's first constant and the shear modulus, at unit Young's modulus."""
    shear = 1 / (2 * (1 + poisson_ratio))
    return 2 * shear * poisson_ratio / (1 - 2 * poisson_ratio), shear


@inlined
def modes_of(v: Eight) -> Eight:
    """Turn one component's values at the corners into its modes."""
    v = v[1] + v[0], v[1] - v[0], v[3] + v[2], v[3] - v[2], v[5] + v[4], v[5] - v[4], v[7] + v[6], v[7] - v[6]
    v = v[2] + v[0], v[3] + v[1], v[2] - v[0], v[3] - v[1], v[6] + v[4], v[7] + v[5], v[6] - v[4], v[7] - v[5]
    return (
        v[4] + v[0],
        v[5] + v[1],
        v[6] + v[2],
        v[7] + v[3],
        v[4] - v[0],
        v[5] - v[1],
        v[6] - v[2],
        v[7] - v[3],
    )


@inlined
def modal_forces(a: Eight, b: Eight, c: Eight, young: Any, lame: tuple[float, float]) -> tuple[Eight, ...]:
    """Give the forces on the modes of the three components, for an element of modulus `young`."""
    first, shear = lame[0] / 16, lame[1] / 16
    pressure, stretch, slide = (first * young) * (a[4] + b[2] + c[1]), (2 * shear) * young, shear * young
    ab, ac, bc = slide * (a[2] + b[4]), slide * (a[1] + c[4]), slide * (b[1] + c[2])
    bend, across = (first / 3 + shear) * young, (first / 3) * young
    twist, twists = (shear / 3) * young, a[3] + b[5] + c[6]
    warp, zero = ((first + 4 * shear) / 9) * young, 0.0 * young
    # fmt: off
    return (
        (zero, ac, ab, twist * (twists + a[3]), pressure + stretch * a[4],
         bend * a[5] + across * b[3], bend * a[6] + across * c[3], warp * a[7]),
        (zero, bc, pressure + stretch * b[2], bend * b[3] + across * a[5], ab,
         twist * (twists + b[5]), bend * b[6] + across * c[5], warp * b[7]),
        (zero, pressure + stretch * c[1], bc, bend * c[3] + across * a[6], ac,
         bend * c[5] + across * b[6], twist * (twists + c[6]), warp * c[7]),
    )
    # fmt: on


@cache
def element_stiffness(poisson_ratio: float) -> Floats:
    """Give the 24 x 24 stiffness, with the three components of each corner side by side."""
    plain: Any = (modes_of, modal_forces)
    to_modes, to_forces = (function.py_func for function in plain)
    unit_vectors = np.eye(24).reshape(8, 3, 24)
    modes = np.array([to_modes(unit_vectors[:, component]) for component in range(3)])
    forces = to_forces(*modes, np.ones(24), lame_constants(poisson_ratio))
    stiffness: Floats = np.einsum("cmi,cmj->ij", modes, forces)
    return stiffness


@inlined
def _modes_at(u: Floats, i: int, j: int, k: int, component: int, sign: float) -> Eight:
    near, far = u[i, :, :, component], u[i + 1, :, :, component]
    # fmt: off
    return modes_of((
        sign * near[j, k], sign * near[j, k + 1], sign * near[j + 1, k], sign * near[j + 1, k + 1],
        sign * far[j, k], sign * far[j, k + 1], sign * far[j + 1, k], sign * far[j + 1, k + 1],
    ))
    # fmt: on


@compiled
def energies_and_stresses(displacements: Floats, lame: tuple[float, float]) -> Floats:
    """Compute u'ku, and the von Mises stress at the centre, for each element at unit modulus.

    `displacements` are (depth + 1, height + 1, width + 1, 3), along x, y and z, with y upwards.
    The result is (2, depth, height, width).
    """
    u = displacements
    results = np.empty((2, u.shape[0] - 1, u.shape[1] - 1, u.shape[2] - 1))
    for i, j, k in np.ndindex(results.shape[1:]):
        a, b, c = _modes_at(u, i, j, k, 2, 1.0), _modes_at(u, i, j, k, 1, -1.0), _modes_at(u, i, j, k, 0, 1.0)
        on_a, on_b, on_c = modal_forces(a, b, c, 1.0, lame)
        energy = 0.0
        for mode in range(1, 8):
            energy += a[mode] * on_a[mode] + b[mode] * on_b[mode] + c[mode] * on_c[mode]
        normal = (on_a[4] - on_b[2]) ** 2 + (on_b[2] - on_c[1]) ** 2 + (on_c[1] - on_a[4]) ** 2
        results[0, i, j, k] = energy
        results[1, i, j, k] = 4 * np.sqrt(normal / 2 + 3 * (on_a[2] ** 2 + on_a[1] ** 2 + on_b[1] ** 2))
    return results
