"""A grating's outgoing amplitudes, by the fastest solve that can vouch for them, and their adjoint."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Complexes, Floats, Integers
from notes_hpc.numerics.memory import require_memory
from notes_hpc.numerics.threads import one_blas_thread
from notes_hpc.problems.metagrating.modal import general, planar
from notes_hpc.problems.metagrating.modal.basis import Basis, basis_of
from notes_hpc.problems.metagrating.modal.planar_fields import Setup
from notes_hpc.problems.metagrating.modal.sublayers import sublayers_of
from notes_hpc.problems.metagrating.solve_cost import memory_bytes
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optics.light import REFLECTED, TRANSMITTED

type Wanted = tuple[tuple[int, int], ...]  # pairs of a side and an order
# From a gradient by the waves that were solved for, to those by the series and by the depth's logarithm.
type _Adjoint = Callable[[Complexes], tuple[Complexes, float]]

_SMALL_SOLVE = 400  # orders times slices, up to which asking for the memory limit would take too long


def as_slices(stack: Stack, series: Complexes) -> Complexes:
    """Return a copy of the series as (slice, term), in the one layout that the kernels are compiled for.

    A solve that cannot fit in memory is refused.
    """
    slices = np.array(series, dtype=complex, ndmin=2, order="C")
    if slices.shape[1:] != (2 * stack.orders + 1,) or not len(slices):
        raise ValueError(
            f"orders = {stack.orders} needs a series of shape ({2 * stack.orders + 1},), "
            f"not {np.shape(series)}, or a row of that shape for each slice"
        )
    if stack.orders * len(slices) > _SMALL_SOLVE:
        subject = f"a grating solve with orders = {stack.orders:,}" + (
            f" in {len(slices)} slices" if len(slices) > 1 else ""
        )
        require_memory(memory_bytes(stack, len(slices)), subject, "use fewer orders")
    return slices


class _Selection(NamedTuple):
    """The waves to solve for, in the order of the amplitudes."""

    waves: Integers  # where they lie in the basis's flattened (side, wave)
    places: Integers  # where they lie in the flattened amplitudes
    direct: Complexes
    setup: Setup | None


@lru_cache(maxsize=256)
def _selection(basis: Basis, wanted: Wanted | None) -> _Selection:
    size = len(basis.kx)
    places = np.arange(4 * size).reshape(2, 2, size)[:, basis.polarisations]
    chosen = np.full(places.shape, wanted is None)
    for side, order in wanted or ():
        if side not in (REFLECTED, TRANSMITTED) or abs(order) > size // 2:
            raise ValueError(f"side {side!r} has no order {order} in a solve with orders = {size // 2}")
        chosen[side, :, size // 2 + order] = True
    waves = np.flatnonzero(chosen.ravel() & (basis.surroundings.readout.ravel() != 0))
    direct = basis.surroundings.direct.take(waves)
    return _Selection(waves, places.take(waves), direct, planar.setup_of(basis, waves))


class Response(NamedTuple):
    """The waves that leave a grating.

    `amplitudes` has the shape (side, polarisation, order), as in `optics.light`, with order m at index
    `orders + m`. An amplitude's square is the wave's share of the incident power. It is 0 for a wave that is
    evanescent or was not wanted, and all are NaN if the solve failed. Its phase is that of the wave's
    component along s (of H for p, and of E for s), at x = 0 on the boundary of the substrate or cover that it
    enters, against the incident wave's on the substrate's boundary. Time goes as exp(-i omega t).
    """

    amplitudes: Complexes
    adjoint: _Adjoint | None = None

    @property
    def efficiencies(self) -> Floats:
        """Each order's share of the incident power, as (side, order)."""
        return np.asarray((abs(self.amplitudes) ** 2).sum(axis=1))

    def gradient(self, by_amplitudes: Complexes) -> tuple[Complexes, float]:
        """Return `by_series` and `by_thickness_nm` for any real objective of the amplitudes.

        If d objective = Re(vdot(by_amplitudes, d amplitudes)), then it is also Re(vdot(by_series, d series))
        + by_thickness_nm d thickness_nm. An order's efficiency has twice its amplitudes as `by_amplitudes`.
        """
        if self.adjoint is None:
            raise ValueError("a gradient needs respond(..., with_gradient=True)")
        by_amplitudes = np.asarray(by_amplitudes, complex)
        if by_amplitudes.shape != self.amplitudes.shape:
            raise ValueError(
                f"by_amplitudes needs the shape {self.amplitudes.shape}, not {by_amplitudes.shape}"
            )
        return self.adjoint(by_amplitudes)


def respond(
    stack: Stack, series: Complexes, wanted: Wanted | None = None, with_gradient: bool = False
) -> Response:
    """Solve a grating, and return the waves that leave it.

    `series` has the shape (slices, 2 orders + 1), for equal slices of the patterned layer from the substrate
    up, or is one such row. `wanted` lists the (side, order) pairs to compute, and None means all of them.
    """
    basis, slices, shape = basis_of(stack), as_slices(stack, series), np.shape(series)
    selection, depth = _selection(basis, wanted), basis.depth(stack.thickness_nm) / len(slices)
    amplitudes = np.zeros((2, 2, len(basis.kx)), complex)
    try:
        values, adjoint = _solve_planar(basis, slices, depth, selection, with_gradient) or _solve_general(
            basis, slices, depth, selection, with_gradient
        )
        amplitudes.put(selection.places, values)
    except np.linalg.LinAlgError:
        amplitudes[:], adjoint = math.nan, None

    def gradient(by_amplitudes: Complexes) -> tuple[Complexes, float]:
        if adjoint is not None:
            with suppress(np.linalg.LinAlgError):
                by_series, by_stretch = adjoint(by_amplitudes.take(selection.places))
                return by_series.reshape(shape), by_stretch / stack.thickness_nm
        return np.full(shape, complex(math.nan)), math.nan

    return Response(amplitudes, gradient if with_gradient else None)


def prepare(stack: Stack, slices: int, wanted: Wanted | None = None) -> None:
    """Load or compile the kernels that `respond` and its gradient will need for such a solve."""
    is_planar = _is_planar(_selection(basis_of(stack), wanted), slices)
    series = np.tile([0.5, 0.2, 0], (1 if is_planar else 2, 1))
    stack = stack._replace(orders=1, thickness_nm=stack.wavelength_nm / 1000)  # thin enough to double
    respond(stack, series, ((REFLECTED, 0),), with_gradient=True).gradient(np.ones((2, 2, 3), complex))


def _is_planar(selection: _Selection, slices: int) -> bool:
    return slices == 1 and selection.setup is not None


def _solve_planar(
    basis: Basis, series: Complexes, depth: float, selection: _Selection, with_gradient: bool
) -> tuple[Complexes, _Adjoint] | None:
    setup = selection.setup
    if (
        setup is None
        or not _is_planar(selection, len(series))
        or (sublayers := sublayers_of(basis, depth, 1)) is None
    ):
        return None
    values, work, fields = planar.solve(setup, sublayers, series[0], bool(with_gradient))
    if not len(values):
        return None
    return values + selection.direct, partial(planar.gradient, setup, sublayers, work, fields)


def _solve_general(
    basis: Basis, series: Complexes, depth: float, selection: _Selection, with_gradient: bool
) -> tuple[Complexes, _Adjoint]:
    # Doubling again would meet the pole that stopped the compiled solve.
    solutions, sublayers = [], None if _is_planar(selection, len(series)) else sublayers_of(basis, depth, 0)
    with one_blas_thread(), np.errstate(all="ignore"):
        if sublayers is not None:
            with suppress(np.linalg.LinAlgError):
                solutions = general.by_doubling(basis, series, sublayers, with_gradient=with_gradient)
        is_doubled = bool(solutions)
        solutions = solutions or general.by_eigenmodes(basis, series, depth)

    def adjoint(by_values: Complexes) -> tuple[Complexes, float]:
        by_waves = np.zeros_like(basis.surroundings.readout)
        by_waves.put(selection.waves, by_values)
        with one_blas_thread(), np.errstate(all="ignore"):
            try:
                return general.gradient(solutions, by_waves)
            except np.linalg.LinAlgError:
                if not is_doubled:
                    raise
            # The adjoint field may meet a pole that the forward field missed.
            return general.gradient(general.by_eigenmodes(basis, series, depth), by_waves)

    return general.amplitudes(solutions).take(selection.waves), adjoint
