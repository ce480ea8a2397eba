"""The solve for any stack and any light, with every order: by doubling, or else by eigenmodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from notes_hpc.arrays import Complexes
from notes_hpc.numerics.dense import GENERAL, SYMMETRIC, matrix_product, unchecked_inverse
from notes_hpc.problems.metagrating.modal.basis import Basis
from notes_hpc.problems.metagrating.modal.eigenmodes import ModalSlab, Modes, depths_clear_of_poles
from notes_hpc.problems.metagrating.modal.matching import Matching, slab_parts
from notes_hpc.problems.metagrating.modal.slabs import DoubledSlab, Slab
from notes_hpc.problems.metagrating.modal.slices import Algebra, ConicalSlab, Pattern, Slice
from notes_hpc.problems.metagrating.modal.sublayers import Sublayers
from notes_hpc.problems.metagrating.solve_cost import KEPT_SLICES_BYTES, slice_bytes
from notes_hpc.problems.optics.light import power_adds_up

_KEPT_BYTES = 30 << 20
_MAX_INVERSE = 1e5  # of A; the conical maps lose about as many digits
# Relative changes of the layer's permittivities, and the weights that interpolate from them to no change.
_DETUNINGS = {-6e-5: -1 / 6, -3e-5: 2 / 3, 3e-5: 2 / 3, 6e-5: -1 / 6}


class Solution:
    """The field on the faces of the slices, and the amplitudes (side, wave). Failure raises LinAlgError."""

    def __init__(self, basis: Basis, slice_at: Callable[[int], Slice], slices: int, algebra: Algebra) -> None:
        self.basis, self.slice_at = basis, slice_at
        self._matching = Matching.build(basis, lambda number: slice_at(number).slab, slices, algebra)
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
        by_rows: dict[int, Complexes] = {}
        by_stretch = 0.0
        for number, parts in enumerate(zip(slab_parts(self.faces), slab_parts(adjoint), strict=True)):
            piece = self.slice_at(number)
            by_own_series, by_own_stretch = piece.gradient(*parts)
            by_rows[piece.row] = by_rows.get(piece.row, 0) + by_own_series
            by_stretch += by_own_stretch
        return np.array(list(by_rows.values())), by_stretch


type Solutions = list[tuple[float, Solution]]  # to be summed with these weights


def amplitudes(solutions: Solutions) -> Complexes:
    """Return the amplitudes (side, wave)."""
    return np.sum([weight * solution.amplitudes for weight, solution in solutions], axis=0)


def gradient(solutions: Solutions, by_amplitudes: Complexes) -> tuple[Complexes, float]:
    """Return the gradients by the series (slice, term) and by the logarithm of the layer's depth."""
    terms = [solution.gradient(weight * by_amplitudes) for weight, solution in solutions]
    return np.sum([by_series for by_series, _ in terms], axis=0), sum(by_stretch for _, by_stretch in terms)


def _slice_of(row: int, pattern: Pattern, slabs: Sequence[Slab], max_inverse: float) -> Slice:
    if pattern.basis.is_conical:
        return Slice(row, pattern, ConicalSlab.build(pattern, *slabs, max_inverse=max_inverse))
    return Slice(row, pattern, slabs[0])


def _tile_algebra(structure: int) -> Algebra:
    return Algebra(partial(unchecked_inverse, structure=structure), matrix_product)


def by_doubling(basis: Basis, series: Complexes, sublayers: Sublayers, *, with_gradient: bool) -> Solutions:
    """Solve with the compiled kernels, or raise LinAlgError. `sublayers` divides one slice."""
    # glibc keeps twice the largest block that it has freed, up to 32 MB. Without this one, it would hand the
    # matrices back after each solve, and a fifth of the next would go on paging them in.
    np.empty(_KEPT_BYTES, np.uint8)
    structure = basis.structure

    def build(number: int) -> Slice:
        pattern = Pattern(basis, series[number], _tile_algebra(structure))
        slabs = [
            DoubledSlab.build(*equation, sublayers, structure, with_gradient=with_gradient)
            for equation in pattern.equations()
        ]
        return _slice_of(number, pattern, slabs, _MAX_INVERSE)

    is_real = basis.is_hartley and isinstance(basis.ridge, float)
    room = 1 + int(
        KEPT_SLICES_BYTES / slice_bytes(len(basis.kx), is_real=is_real, is_conical=basis.is_conical)
    )
    kept = [build(number) for number in range(min(len(series), room))]

    def slice_at(number: int) -> Slice:
        return kept[number] if number < len(kept) else build(number)

    return [
        (
            1.0,
            Solution(basis, slice_at, len(series), _tile_algebra(SYMMETRIC if basis.is_hartley else GENERAL)),
        )
    ]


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
    for row, own_series in enumerate(series):
        pattern = Pattern(basis, own_series, Algebra())
        families = [Modes.build(*equation, is_definite=is_definite) for equation in pattern.equations()]
        for part in depths_clear_of_poles(np.concatenate([modes.q for modes in families]), depth):
            slabs = [ModalSlab.build(modes, part) for modes in families]
            slices.append(_slice_of(row, pattern, slabs, max_inverse))
    return Solution(basis, slices.__getitem__, len(slices), Algebra())
