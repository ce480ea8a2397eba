"""The layer's matrices without its eigenmodes, by doubling a thin slice.

A slab of depth t maps the even and odd parts of the field on its two faces to their outward flux through
two symmetric matrices, `even` = mass q tanh(qt / 2) and `odd` = mass q coth(qt / 2), where
q^2 = mass^-1 stiffness. They are real for a lossless material. docs/grating-solver.md has the derivation.
"""

from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Complexes
from notes_hpc.numerics.dense import (
    Matrix,
    allocate,
    combine,
    inlined,
    invert,
    kernel,
    mirror,
    multiply,
    multiply_symmetric,
    padded,
)
from notes_hpc.problems.metagrating.modal.basis import Basis
from notes_hpc.problems.metagrating.modal.slicing import Slicing


class Layer(NamedTuple):
    mass: Matrix
    stiffness: Matrix
    inverse_permittivity: Matrix  # TM only; of the mirrored fill, since d/dx turns cas(mx) into cas(-mx)
    odd: Matrix  # of one slice
    whole_odd: Matrix  # of the whole layer
    scratch: Matrix
    evens: Matrix  # of 1, 2, 4, ... slices, up to the whole layer
    odd_inverses: Matrix  # likewise, short of the whole layer
    resolvents: Matrix  # (mass + shift stiffness)^-1 for each shift, or just the last


@kernel
def _assemble(layer: Layer, basis: Basis, series: Complexes) -> None:
    size, eps, kx = len(basis.kx), basis.permittivity, basis.kx
    toeplitz, hankel = np.empty(2 * size - 1), np.empty(2 * size - 1)
    for k in range(size):
        toeplitz[size - 1 - k] = toeplitz[size - 1 + k] = series[k].real
        hankel[size - 1 - k], hankel[size - 1 + k] = series[k].imag, -series[k].imag
    hankel[size - 1] = 0

    # The padding is extra modes with q = 1 that couple to nothing.
    mass, stiffness, inverse = layer.mass, layer.stiffness, layer.inverse_permittivity
    mass.fill(0)
    stiffness.fill(0)
    if basis.is_te:
        for i in range(size):
            cosines, sines = toeplitz[size - 1 - i :], hankel[i:]
            for j in range(size):
                stiffness[i, j] = (1 - eps) * (cosines[j] + sines[j])
        for i in range(len(mass)):
            mass[i, i] = 1
            stiffness[i, i] += kx[i] ** 2 - 1 if i < size else 1
        return
    inverse.fill(0)
    for i in range(size):
        cosines, sines = toeplitz[size - 1 - i :], hankel[i:]
        for j in range(size):
            mass[i, j] = (1 / eps - 1) * (cosines[j] + sines[j])
            inverse[i, j] = (eps - 1) * (cosines[j] - sines[j])
    for i in range(len(mass)):
        mass[i, i] += 1
        inverse[i, i] += 1
    invert(inverse, 1.0, inverse, 0.0, inverse)
    mirror(inverse)
    for i in range(size):
        for j in range(size):
            stiffness[i, j] = kx[i] * kx[j] * inverse[i, j]
    for i in range(len(mass)):
        stiffness[i, i] += -1 if i < size else 1


@kernel
def _double(layer: Layer, slicing: Slicing) -> None:
    """Fill in the maps of one slice, and from them those of every thicker slab."""
    mass, stiffness, _, odd, whole_odd, scratch, evens, odd_inverses, resolvents = layer
    odd_inverse, even_inverse = odd_inverses[0], scratch
    for term, weight in enumerate(slicing.weights):
        resolvent = resolvents[term % len(resolvents)]
        invert(resolvent, 1.0, mass, slicing.shifts[term], stiffness)
        combine(odd_inverse, weight, resolvent, 1.0 if term else 0.0, odd_inverse if term else resolvent)
    mirror(odd_inverse)
    multiply(scratch, odd_inverse, stiffness)
    multiply_symmetric(evens[0], scratch, mass)
    invert(odd, 1.0, odd_inverse, 0.0, odd_inverse)
    invert(even_inverse, 1.0, evens[0], 0.0, evens[0])

    # 2 coth 2x = coth x + tanh x, read once as a map and once as an inverse (Denman and Beavers).
    for level in range(slicing.doublings):
        if level:
            invert(odd_inverses[level], 1.0, whole_odd, 0.0, whole_odd)
        combine(whole_odd, 0.5, whole_odd if level else odd, 0.5, evens[level])
        combine(even_inverse, 0.5, even_inverse, 0.5, odd_inverses[level])
        invert(evens[level + 1], 1.0, even_inverse, 0.0, even_inverse)


@inlined
def build_layer(basis: Basis, slicing: Slicing, series: Complexes, keep_resolvents: bool) -> Layer:
    like = np.full((1, 1), basis.permittivity)
    rows, levels = padded(len(basis.kx), like), slicing.doublings
    # One block, which malloc keeps between calls, where many would each be paged in afresh.
    work = allocate(7 + 2 * levels + (len(slicing.shifts) if keep_resolvents else 1), rows, rows, like)
    evens, rest = work[6 : 7 + levels], work[7 + levels :]
    layer = Layer(work[0], work[1], work[2], work[3], work[4], work[5], evens, rest[:levels], rest[levels:])
    _assemble(layer, basis, series)
    _double(layer, slicing)
    return layer
