"""The solve for any stack and any light, with every order: by doubling, or else by eigenmodes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from notes_hpc.arrays import Complexes
from notes_hpc.numerics.dense import GENERAL, SYMMETRIC, unchecked_inverse
from notes_hpc.problems.metagrating.modal.basis import Basis
from notes_hpc.problems.metagrating.modal.eigenmodes import ModalSlab, Modes, depths_clear_of_poles
from notes_hpc.problems.metagrating.modal.matching import Matching, slab_parts
from notes_hpc.problems.metagrating.modal.slabs import DoubledSlab, Slab
from notes_hpc.problems.metagrating.modal.slices import ConicalSlab, Inverter, Pattern, Slice
from notes_hpc.problems.metagrating.modal.sublayers import Sublayers
from notes_hpc.problems.optics.light import power_adds_up

_MAX_INVERSE = 1e5  # of A; the conical maps lose about as many digits
# Relative changes of the layer's permittivities, and the weights that interpolate from them to no change.
_DETUNINGS = {-6e-5: -1 / 6, -3e-5: 2 / 3, 3e-5: 2 / 3, 6e-5: -1 / 6}


class Solution:
    """The field on the faces of the slices, and the amplitudes (side, wave). Failure raises LinAlgError."""

    def __init__(self, basis: Basis, slices: Sequence[Slice], invert: Inverter) -> None:
        self.basis, self.slices = basis, slices
        self._matching = Matching.build(basis, [piece.slab for piece in slices], invert)
        _, source, readout, direct = basis.surroundings
        self.faces = self._matching.solve(basis.from_waves(source))
        self.outer_waves = basis.to_waves(self.faces[:, [0, -1]].T)
        self.amplitudes = readout * self.outer_waves + direct
        total = float(np.vdot(self.amplitudes, self.amplitudes).real)
        if not power_adds_up(total, is_lossless=basis.is_lossless):
            raise np.linalg.LinAlgError(f"the outgoing power is {total} of the incident")

    def gradient(self, by_amplitudes: Complexes) -> tuple[Complexes, float]:
        """Return the gradients by the series (slice, term) and by the logarithm of the layer's depth."""
        basis = self.basis
        sources = basis.from_waves(basis.surroundings.readout.conj() * by_amplitudes).conj()
        # The sum over two faces is twice that over two parts.
        adjoint = self._matching.transposed().solve(-2 * sources)
        by_series, by_stretch = np.zeros((self.slices[-1].number + 1, len(basis.kx)), complex), 0.0
        for piece, *parts in zip(self.slices, slab_parts(self.faces), slab_parts(adjoint), strict=True):
            by_own_series, by_own_stretch = piece.gradient(*parts)
            by_series[piece.number] += by_own_series
            by_stretch += by_own_stretch
        return by_series, by_stretch


type Solutions = list[tuple[float, Solution]]  # to be summed with these weights


def amplitudes(solutions: Solutions) -> Complexes:
    """Return the amplitudes (side, wave)."""
    return np.sum([weight * solution.amplitudes for weight, solution in solutions], axis=0)


def gradient(solutions: Solutions, by_amplitudes: Complexes) -> tuple[Complexes, float]:
    """Return the gradients by the series (slice, term) and by the logarithm of the layer's depth."""
    terms = [solution.gradient(weight * by_amplitudes) for weight, solution in solutions]
    return np.sum([by_series for by_series, _ in terms], axis=0), sum(by_stretch for _, by_stretch in terms)


def _slice_of(number: int, pattern: Pattern, slabs: Sequence[Slab], max_inverse: float) -> Slice:
    if pattern.basis.is_conical:
        return Slice(number, pattern, ConicalSlab.build(pattern, *slabs, max_inverse=max_inverse))
    return Slice(number, pattern, slabs[0])


def by_doubling(basis: Basis, series: Complexes, sublayers: Sublayers, *, with_gradient: bool) -> Solutions:
    """Solve with the compiled kernels, or raise LinAlgError. `sublayers` divides one slice."""
    structure, slices = basis.structure, []
    for number, row in enumerate(series):
        pattern = Pattern(basis, row, partial(unchecked_inverse, structure=structure))
        slabs = [
            DoubledSlab.build(*equation, sublayers, structure, with_gradient=with_gradient)
            for equation in pattern.equations()
        ]
        slices.append(_slice_of(number, pattern, slabs, _MAX_INVERSE))
    invert = partial(unchecked_inverse, structure=SYMMETRIC if basis.is_hartley else GENERAL)
    return [(1.0, Solution(basis, slices, invert))]


def by_eigenmodes(basis: Basis, series: Complexes, depth: float) -> Solutions:
    """Solve with LAPACK, or raise LinAlgError. `depth` is that of one slice.

    The conical maps are singular where the two families share a mode, or a TE mode is at cut-off, though the
    field is smooth there. It is then interpolated from layers whose permittivities differ slightly.
    """
    try:
        return [(1.0, _by_eigenmodes(basis, series, depth, _MAX_INVERSE))]
    except np.linalg.LinAlgError:
        if not basis.is_conical:
            raise
    return [
        (weight, _by_eigenmodes(_detuned(basis, 1 + change), series, depth, np.inf))
        for change, weight in _DETUNINGS.items()
    ]


def _detuned(basis: Basis, factor: float) -> Basis:
    return replace(basis, ridge=basis.ridge * factor, gap=basis.gap * factor)


def _by_eigenmodes(basis: Basis, series: Complexes, depth: float, max_inverse: float) -> Solution:
    is_definite, slices = isinstance(basis.ridge, float) and min(basis.ridge, basis.gap.real) > 0, []
    for number, row in enumerate(series):
        pattern = Pattern(basis, row, np.linalg.inv)
        families = [Modes.build(*equation, is_definite=is_definite) for equation in pattern.equations()]
        for part in depths_clear_of_poles(np.concatenate([modes.q for modes in families]), depth):
            slabs = [ModalSlab.build(modes, part) for modes in families]
            slices.append(_slice_of(number, pattern, slabs, max_inverse))
    return Solution(basis, slices, np.linalg.inv)
