"""A grating's objective: the solves that it needs, and the amplitudes that it reads from them."""

import math
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.metagrating.geometry import moved_ridges
from notes_hpc.problems.metagrating.resolution import converge_orders, most_orders, needed_orders
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optics.convergence import Converged
from notes_hpc.problems.optics.scoring import Scoring

if TYPE_CHECKING:
    from notes_hpc.problems.metagrating.modal import Response
    from notes_hpc.problems.metagrating.patterns import Pattern, Pullback

_MOST_SLICES = 64
_BIAS_STEP = 1e-7  # of the period


@cache
def _solver() -> ModuleType:
    """Imported on first use, since planning a job should not wait for numba."""
    from notes_hpc.problems.metagrating import modal

    return modal


class Taper(NamedTuple):
    """Sloping walls, as a staircase that gets more steps when the truncation is raised beyond `orders`."""

    slope: float = 0.0  # how far each edge moves into its ridge for each nm towards the cover
    slices: int = 1
    orders: int = 1

    def depths(self, orders: int) -> Floats:
        """Give how far the middle of each slice lies below the layer's, as a share of the thickness."""
        count = min(_MOST_SLICES, math.ceil(self.slices * max(1, orders / self.orders)))
        return 0.5 - (np.arange(count) + 0.5) / count


class Corner(NamedTuple):
    """One solve: the device as it might be made, under one light."""

    stack: Stack
    bias_nm: float = 0.0  # every edge moves this far out of its ridge
    thicker_nm: float = 0.0  # than the nominal thickness; the stack's includes it
    taper: Taper = Taper()

    @property
    def biases(self) -> tuple[float, ...]:
        """How far every edge is moved out of its ridge in each slice, as fractions of the period."""
        stack, taper = self.stack, self.taper
        if not taper.slope:
            return (self.bias_nm / stack.period_nm,)
        biases_nm = self.bias_nm + taper.slope * stack.thickness_nm * taper.depths(stack.orders)
        return tuple((biases_nm / stack.period_nm).tolist())

    def check(self) -> None:
        """Refuse a thickness or an edge bias that a caller has changed beyond what the device can bear."""
        thickness_nm = self.stack.thickness_nm
        if thickness_nm <= 0:
            raise InputError(f"thickness_offset_nm = {self.thicker_nm:g} leaves nothing of this thickness")
        if max(map(abs, self.biases)) >= 1 / 4:
            walls = f", with sidewall_deg over {thickness_nm:g} nm," if self.taper.slope else ""
            raise InputError(
                f"an edge_bias_nm of {self.bias_nm:g}{walls} moves edges by a quarter of the period or more"
            )

    def at_orders(self, orders: int) -> Self:
        """Give the same solve at another truncation."""
        return self._replace(stack=self.stack._replace(orders=orders))

    def series(self, pattern: "Pattern", vector: Floats) -> tuple[Complexes, tuple["Pullback", ...]]:
        """Give the (slices, 2 orders + 1) series that the solver takes, and each slice's pullback."""
        series, pullbacks = zip(
            *(pattern(vector, self.stack.orders, bias) for bias in self.biases), strict=True
        )
        return np.array(series), pullbacks

    def slices(self, ridges: Floats) -> list[Floats]:
        """Give each slice's ridges, from those at mid-height. All are rows of [start, end] in periods."""
        return [moved_ridges(ridges, bias) for bias in self.biases]

    @property
    def polarisations(self) -> slice:
        """Puts a response's two polarisations in the order of a reading: the incident one first."""
        return slice(None, None, 1 if self.stack.polarisation == "TM" else -1)


class Objective(NamedTuple):
    """Corners that share a period and a truncation, and the score made of them. One failure makes it NaN."""

    corners: tuple[Corner, ...]
    scoring: Scoring
    converges: bool = False  # whether the corners' truncation is only the first to be tried

    def at_orders(self, orders: int) -> Self:
        """Give the objective at exactly this truncation."""
        return self._replace(corners=tuple(one.at_orders(orders) for one in self.corners), converges=False)

    def at_thickness(self, thickness_nm: float) -> Self:
        """Give the objective of a layer with this nominal thickness."""
        corners = (
            one._replace(stack=one.stack._replace(thickness_nm=thickness_nm + one.thicker_nm))
            for one in self.corners
        )
        return self._replace(corners=tuple(corners))

    def settled(self, amplitudes_of: Callable[[Self], Complexes]) -> Converged:
        """Give the readings' amplitudes and their truncation, which is raised as needed if it `converges`."""
        if not self.converges:
            return Converged(amplitudes_of(self), self.corners[0].stack.orders)
        stacks = [corner.stack for corner in self.corners]
        if needed_orders(stacks[0].orders) > most_orders(stacks):  # the largest solves would be in vain
            return Converged(np.full((len(self.scoring.readings), 2), math.nan, complex), stacks[0].orders)
        return converge_orders(
            lambda orders: amplitudes_of(self.at_orders(orders)),
            self.scoring.to_converge,
            stacks,
            is_tapered=bool(self.corners[0].taper.slope),
        )

    def amplitudes(self, pattern: "Pattern", vector: Floats) -> Complexes:
        """Solve every corner at its own truncation, and give the (readings, 2) amplitudes."""
        return self._read([response for response, _ in self._respond(pattern, vector, with_gradient=False)])

    def by_meent(self, ridges: Floats) -> tuple[Complexes, bool]:
        """Give the amplitudes' magnitudes as meent finds them, and whether all its powers add up."""
        from notes_hpc.problems.metagrating.modal import meent_solver

        solved = [meent_solver.efficiencies(corner.stack, corner.slices(ridges)) for corner in self.corners]
        orders = self.corners[0].stack.orders
        powers = [solved[solve][0][side, orders + order] for solve, side, order, _ in self.scoring.readings]
        return np.outer(np.sqrt(np.abs(powers)), [1 + 0j, 0]), all(adds_up for _, adds_up in solved)

    def value(self, pattern: "Pattern", vector: Floats) -> float:
        """Give the objective of the design that `pattern` makes of `vector`."""
        if self._is_one_efficiency:
            return self._one_efficiency(pattern, vector, with_gradient=False)[0]
        return self.scoring.value(self.settled(lambda one: one.amplitudes(pattern, vector)).amplitudes)

    def with_gradient(
        self, pattern: "Pattern", vector: Floats, softness: float = 0.0, *, by_thickness: bool = False
    ) -> tuple[float, Floats]:
        """Give the objective and its gradient by the vector, and if asked by the thickness in nm.

        The worst case has the gradient of the score that is worst, unless it has a `softness`.
        """
        if self._is_one_efficiency and not by_thickness:
            return self._one_efficiency(pattern, vector, with_gradient=True)
        gradient = np.zeros(len(vector) + by_thickness)
        if self.converges:
            settled, orders = self.settled(lambda one: one.amplitudes(pattern, vector))
            if np.isnan(settled).any():
                return math.nan, gradient + math.nan
            return self.at_orders(orders).with_gradient(pattern, vector, softness, by_thickness=by_thickness)
        solved = self._respond(pattern, vector, with_gradient=True)
        value, by_readings = self.scoring.with_gradient(self._read([one for one, _ in solved]), softness)
        if math.isnan(value):
            return value, gradient + math.nan
        by_amplitudes = [np.zeros_like(response.amplitudes) for response, _ in solved]
        for (solve, side, order, _), by_reading in zip(self.scoring.readings, by_readings, strict=True):
            corner = self.corners[solve]
            by_amplitudes[solve][side, corner.polarisations, corner.stack.orders + order] += by_reading
        for corner, (response, pullbacks), weights in zip(self.corners, solved, by_amplitudes, strict=True):
            if len(solved) == 1 or weights.any():
                by_series, by_thickness_nm = response.gradient(weights)
                for pullback, by_slice in zip(pullbacks, by_series, strict=True):
                    gradient[: len(vector)] += pullback(by_slice)
                if by_thickness:
                    gradient[-1] += by_thickness_nm + _through_taper(corner, pattern, vector, by_series)
        return value, gradient

    @property
    def _is_one_efficiency(self) -> bool:
        scoring = self.scoring
        return len(scoring.readings) == 1 and not (
            self.converges or scoring.merit or self.corners[0].taper.slope
        )

    def _one_efficiency(
        self, pattern: "Pattern", vector: Floats, *, with_gradient: bool
    ) -> tuple[float, Floats]:
        """The usual case, without the arrays over corners and targets, which would slow it by a tenth."""
        [(stack, bias_nm, _, _)], [(_, side, order, share)] = self.corners, self.scoring.readings
        series, pullback = pattern(vector, stack.orders, bias_nm / stack.period_nm)
        response = _solver().respond(stack, series, ((side, order),), with_gradient)
        p, s = response.amplitudes[side, :, stack.orders + order].tolist()
        score = ((p.real * p.real + p.imag * p.imag) + (s.real * s.real + s.imag * s.imag)) / share
        if not with_gradient:
            return score, vector
        return score, pullback(response.gradient(2 / share * response.amplitudes)[0])

    def wanted(self) -> list[tuple[tuple[int, int], ...]]:
        """Give the (side, order) pairs that are read from each corner's solve."""
        wanted: list[dict[tuple[int, int], None]] = [{} for _ in self.corners]
        for solve, side, order, _ in self.scoring.readings:
            wanted[solve][side, order] = None
        return list(map(tuple, wanted))

    def _respond(
        self, pattern: "Pattern", vector: Floats, *, with_gradient: bool
    ) -> list[tuple["Response", tuple["Pullback", ...]]]:
        by_biases, solved = {}, []
        for corner, its_orders in zip(self.corners, self.wanted(), strict=True):
            if (biases := corner.biases) not in by_biases:
                by_biases[biases] = corner.series(pattern, vector)
            series, pullbacks = by_biases[biases]
            solved.append((_solver().respond(corner.stack, series, its_orders, with_gradient), pullbacks))
        return solved

    def _read(self, responses: list["Response"]) -> Complexes:
        orders = self.corners[0].stack.orders
        return np.array(
            [
                responses[solve].amplitudes[side, self.corners[solve].polarisations, orders + order]
                for solve, side, order, _ in self.scoring.readings
            ]
        )


def _through_taper(corner: Corner, pattern: "Pattern", vector: Floats, by_series: Complexes) -> float:
    """What a thicker layer adds by moving sloping walls further. A series is cheap, so take differences."""
    stack, taper = corner.stack, corner.taper
    if not taper.slope:
        return 0.0
    total = 0.0
    for bias, depth, by_slice in zip(corner.biases, taper.depths(stack.orders), by_series, strict=True):
        wider, narrower = (
            pattern(vector, stack.orders, bias + step)[0] for step in (_BIAS_STEP, -_BIAS_STEP)
        )
        total += depth * np.vdot(by_slice, wider - narrower).real / (2 * _BIAS_STEP)
    return float(total * taper.slope / stack.period_nm)
