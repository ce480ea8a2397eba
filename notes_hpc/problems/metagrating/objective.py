"""A grating's objective: its efficiency at one corner, or the mean or the worst over several."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.problems.metagrating.geometry import ridges_of, widths_of
from notes_hpc.problems.metagrating.resolution import is_metal, most_orders
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optics.convergence import Converged, converge

if TYPE_CHECKING:
    from notes_hpc.problems.metagrating.patterns import Pattern, Pullback

_ENERGY_TOLERANCE = 1e-7
_TRACE_OF_ABSORPTION = 1e-13j


class Corner(NamedTuple):
    stack: Stack
    bias_nm: float = 0.0  # every edge moves this far out of its ridge

    @property
    def bias(self) -> float:
        return self.bias_nm / self.stack.period_nm

    def by_meent(self, design: Floats) -> tuple[float, bool]:
        """A binary design's efficiency, or NaN if meent fails, and whether its powers add up."""
        from notes_hpc.problems.metagrating.modal import meent_solver

        solve: Callable[[Stack, Floats], tuple[float, float]]
        solve, vector = meent_solver.solve, design
        if self.bias and design.min() < design.max():
            moved = ridges_of(design) + np.array([-self.bias, self.bias])
            solve, vector = meent_solver.solve_widths, widths_of(moved)
        index, efficiency = self.stack.index, math.nan
        least_power = 0.0 if index.imag else 1 - _ENERGY_TOLERANCE
        # At small angles meent can go wrong for a lossless material, but not with a trace of absorption.
        for tried in (index,) if index.imag else (index, index + _TRACE_OF_ABSORPTION):
            with suppress(np.linalg.LinAlgError):
                efficiency, total_power = solve(self.stack._replace(index=tried), vector)
                if least_power <= total_power <= 1 + _ENERGY_TOLERANCE:
                    return efficiency, True
        return efficiency, False


class Objective(NamedTuple):
    """Its corners share a period and a truncation. It is NaN if the solve of any one fails."""

    corners: tuple[Corner, ...]
    takes_worst: bool = False
    converges: bool = False  # whether the corners' truncation is only the first to be tried

    def at_orders(self, orders: int) -> Self:
        corners = (Corner(stack._replace(orders=orders), bias_nm) for stack, bias_nm in self.corners)
        return self._replace(corners=tuple(corners), converges=False)

    def settled(self, efficiencies_of: Callable[[Self], Sequence[float]]) -> Converged:
        """The corners' efficiencies and their truncation, which is raised as needed if this `converges`."""
        stacks = [corner.stack for corner in self.corners]
        if not self.converges:
            return Converged(np.array(efficiencies_of(self)), stacks[0].orders)
        return converge(
            lambda orders: np.array(efficiencies_of(self.at_orders(orders))),
            stacks[0].orders,
            most_orders(stacks),
            is_erratic=any(is_metal(stack) and stack.polarisation == "TM" for stack in stacks),
        )

    def combine(self, efficiencies: Sequence[float] | Floats) -> float:
        return float(np.min(efficiencies) if self.takes_worst else sum(efficiencies) / len(efficiencies))

    def efficiencies(self, pattern: "Pattern", vector: Floats) -> list[float]:
        from notes_hpc.problems.metagrating import modal

        return [modal.efficiency(stack, series) for stack, series, _ in self._solves(pattern, vector)]

    def value(self, pattern: "Pattern", vector: Floats) -> float:
        return self.combine(self.settled(lambda one: one.efficiencies(pattern, vector)).efficiencies)

    def with_gradient(self, pattern: "Pattern", vector: Floats) -> tuple[float, Floats]:
        """The worst case has the gradient of the corner that is worst."""
        from notes_hpc.problems.metagrating import modal

        if self.converges:
            settled, orders = self.settled(lambda one: one.efficiencies(pattern, vector))
            if np.isnan(settled).any():
                return math.nan, np.full_like(vector, math.nan)
            return self.at_orders(orders).with_gradient(pattern, vector)
        solves = list(self._solves(pattern, vector))
        solved = [modal.efficiency_and_gradient(stack, series) for stack, series, _ in solves]
        efficiencies = [efficiency for efficiency, _ in solved]
        counted = [int(np.argmin(efficiencies))] if self.takes_worst else range(len(solves))
        first, *others = (solves[corner][2](solved[corner][1]) for corner in counted)
        return self.combine(efficiencies), sum(others, first) / len(counted)

    def _solves(self, pattern: "Pattern", vector: Floats) -> Iterator[tuple[Stack, Complexes, "Pullback"]]:
        by_bias = {}
        for corner in self.corners:
            if corner.bias_nm not in by_bias:
                by_bias[corner.bias_nm] = pattern(vector, corner.stack.orders, corner.bias)
            yield corner.stack, *by_bias[corner.bias_nm]
