"""A metasurface's objective: the solves that it needs, and the amplitudes that it reads from them."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.problems.density.bias import biased
from notes_hpc.problems.density.mirrors import symmetrised
from notes_hpc.problems.metasurface.resolution import converge_terms, solve_bytes
from notes_hpc.problems.metasurface.stack import Stack
from notes_hpc.problems.optics.convergence import Converged
from notes_hpc.problems.optics.scoring import Scoring, efficiencies

if TYPE_CHECKING:
    from notes_hpc.problems.metasurface.solver.response import Response

_KEPT_BYTES = 5e8  # of solves that wait for their gradients; any others are solved again


class Corner(NamedTuple):
    """One solve: the device as it might be made, under one light."""

    stack: Stack
    bias_nm: float = 0.0  # every edge moves this far out of the solid
    thicker_nm: float = 0.0  # than the nominal thickness; the stack's includes it

    def at(self, **changes: object) -> Self:
        """Give the same solve with some fields of its stack changed."""
        return self._replace(stack=self.stack._replace(**changes))  # type: ignore[arg-type]

    def respond(self, fills: Floats) -> tuple["Response", Callable[[Floats], Floats]]:
        """Solve (x, y) fills, and give the pullback from the biased fills to these."""
        from notes_hpc.problems.metasurface.solver.response import Response

        x_nm, y_nm = np.divide(self.stack.period_nm, fills.shape)
        made, pullback = biased(fills, self.bias_nm, (x_nm, y_nm))
        return Response(self.stack, made), pullback

    @property
    def polarisations(self) -> slice:
        """Puts a response's two polarisations in the order of a reading: the incident one first."""
        return slice(None, None, 1 if self.stack.polarisation == "TM" else -1)


class Objective(NamedTuple):
    """Corners that share periods and a truncation, and the score made of them. One failure makes it NaN.

    A reading's `order` is a place in `kept_orders`, which is the same at every truncation.
    """

    corners: tuple[Corner, ...]
    scoring: Scoring
    converges: bool = False  # whether the corners' truncation is only the first to be tried

    @property
    def stacks(self) -> list[Stack]:
        """The stack of each corner."""
        return [corner.stack for corner in self.corners]

    def at_terms(self, terms: int) -> Self:
        """Give the objective at exactly this truncation."""
        return self._replace(corners=tuple(one.at(terms=terms) for one in self.corners), converges=False)

    def at_thickness(self, thickness_nm: float) -> Self:
        """Give the objective of a layer with this nominal thickness."""
        corners = (one.at(thickness_nm=thickness_nm + one.thicker_nm) for one in self.corners)
        return self._replace(corners=tuple(corners))

    def settled(self, fills: Floats) -> Converged:
        """Give the (readings, 2) amplitudes and their truncation, which is raised if it `converges`."""
        if self.converges:
            # A small share would ask for more terms than a solve in two directions can afford.
            measure = self.scoring.to_converge if self.scoring.merit else efficiencies
            return converge_terms(lambda terms: self.at_terms(terms).settled(fills)[0], measure, self.stacks)
        return Converged(
            self._read([one.respond(fills)[0].amplitudes for one in self.corners]), self.stacks[0].terms
        )

    def value(self, fills: Floats) -> float:
        """Give the objective of (x, y) fills."""
        return self.scoring.value(self.settled(fills).amplitudes)

    def with_gradient(self, fills: Floats, softness: float = 0.0) -> tuple[float, Floats, float]:
        """Give the objective and its gradients by the fills and by the thickness in nm.

        The worst case has the gradient of the score that is worst, unless it has a `softness`.
        """
        failure = math.nan, np.full_like(fills, math.nan), math.nan
        if self.converges:
            settled, terms = self.settled(fills)
            return failure if np.isnan(settled).any() else self.at_terms(terms).with_gradient(fills, softness)
        most_kept = max(1, int(_KEPT_BYTES / max(map(solve_bytes, self.stacks))))
        kept = [corner.respond(fills) for corner in self.corners[:most_kept]]
        amplitudes = [response.amplitudes for response, _ in kept]
        amplitudes += [corner.respond(fills)[0].amplitudes for corner in self.corners[most_kept:]]
        value, by_readings = self.scoring.with_gradient(self._read(amplitudes), softness)
        if math.isnan(value):
            return failure
        by_amplitudes = np.zeros_like(amplitudes)
        for (solve, side, order, _), by_reading in zip(self.scoring.readings, by_readings, strict=True):
            by_amplitudes[solve, side, self.corners[solve].polarisations, order] += by_reading
        by_fills, by_thickness_nm = np.zeros_like(fills), 0.0
        for solve in np.flatnonzero(by_amplitudes.any(axis=(1, 2, 3))).tolist():
            response, pullback = kept[solve] if solve < most_kept else self.corners[solve].respond(fills)
            by_made, by_depth_nm = response.gradient(by_amplitudes[solve])
            by_fills += pullback(by_made)
            by_thickness_nm += by_depth_nm
        return value, symmetrised(by_fills, self.stacks[0].mirror), by_thickness_nm

    def _read(self, amplitudes: list[Complexes]) -> Complexes:
        return np.array(
            [
                amplitudes[solve][side, self.corners[solve].polarisations, order]
                for solve, side, order, _ in self.scoring.readings
            ]
        )
