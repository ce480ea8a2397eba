"""Plane waves in the uniform layers and the half-space on one side of a patterned layer.

A wave is described by its component along s: of E if it is s-polarised, and of H if it is p-polarised. Its
state at a plane is that value and its flux, -u' / w, where w is 1 for s and the permittivity for p. Both are
continuous. Lengths are in units of 1/k, and every function takes kx^2 + ky^2 for any number of waves.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.problems.optics.light import S, normal_wavenumber


class UniformLayer(NamedTuple):
    """A layer with no pattern. Its index is n + ik, where k > 0 absorbs."""

    index: complex  # type: ignore[assignment]
    thickness_nm: float


class Film(NamedTuple):
    """A uniform layer in a solver's units."""

    permittivity: complex
    depth: float


class Side(NamedTuple):
    """The films on one side of the patterned layer, from that layer outwards, and the medium beyond."""

    films: tuple[Film, ...]
    permittivity: complex

    def outer_admittance(self, transverse_squared: Floats, polarisation: int) -> Complexes:
        """Return the flux of each wave of value 1 that leaves through the half-space."""
        kz = normal_wavenumber(self.permittivity, transverse_squared)
        return -1j * kz / _weight(self.permittivity, polarisation)


def side_of(
    layers: Sequence[UniformLayer], index: complex, wavelength_nm: float, reference_index: float
) -> Side:
    """Return a side in the units of a reference medium. The layers are listed outwards."""
    per_nm = 2 * math.pi * reference_index / wavelength_nm
    films = (Film(complex(n / reference_index) ** 2, per_nm * thickness_nm) for n, thickness_nm in layers)
    return Side(tuple(films), complex(index / reference_index) ** 2)


def _weight(permittivity: complex, polarisation: int) -> complex:
    return 1 if polarisation == S else permittivity


class StandingWave:
    """The waves in a run of films that have a given state, of shape (2, waves), at its far end.

    Each is rescaled as it is carried back, so that no thickness overflows. `near` is its state at the near
    end, and `far_scale` is the factor that its given state has then taken.
    """

    def __init__(
        self, films: Sequence[Film], far: Complexes, transverse_squared: Floats, polarisation: int
    ) -> None:
        self._films, self._transverse_squared, self._polarisation = films, transverse_squared, polarisation
        self.near, steps = far, []
        for film in reversed(films):
            state, q = self._carried(film, self.near, np.array(film.depth))
            size = abs(state).sum(axis=0)
            steps.append((self.near / size, np.exp(-q * film.depth) / size))
            self.near = state / size
        self.far_scale, self._anchors = np.ones(far.shape[1], complex), []
        for state, shrinkage in reversed(steps):
            self._anchors.append(state * self.far_scale)
            self.far_scale = self.far_scale * shrinkage

    def _carried(self, film: Film, state: Complexes, depth: Floats) -> tuple[Complexes, Complexes]:
        """Return the state at a depth nearer than the given one, times exp(-q depth), and q."""
        q = -1j * normal_wavenumber(film.permittivity, self._transverse_squared)
        admittance, (value, flux) = q / _weight(film.permittivity, self._polarisation), state
        sinh = -np.expm1(-2 * q * depth) / 2
        cosh = 1 - sinh
        return np.array([cosh * value + sinh / admittance * flux, cosh * flux + sinh * admittance * value]), q

    def at(self, distances: Floats) -> Complexes:
        """Return the states (2, distance, wave) at distances from the near end, and 0 outside the films."""
        states, start = np.zeros((2, len(distances), self.near.shape[1]), complex), 0.0
        for film, anchor in zip(self._films, self._anchors, strict=True):
            inside = (start <= distances) & (distances <= start + film.depth)
            past = distances[inside, None] - start
            state, q = self._carried(film, anchor, film.depth - past)
            states[:, inside] = state * np.exp(-q * past)
            start += film.depth
        return states


def outgoing_wave(side: Side, transverse_squared: Floats, polarisation: int) -> StandingWave:
    """Return the waves that only leave the side. Their near end is the patterned layer's face."""
    admittance = side.outer_admittance(transverse_squared, polarisation)
    far = np.array([np.ones_like(admittance), admittance])
    return StandingWave(side.films, far, transverse_squared, polarisation)


def blocked_wave(side: Side, transverse_squared: Floats, polarisation: int) -> tuple[StandingWave, Complexes]:
    """Return the waves that arrive from the half-space and vanish on the patterned layer's face.

    Their near end is the half-space's boundary. The array holds their arriving and leaving values there.
    """
    admittance = side.outer_admittance(transverse_squared, polarisation)
    far = np.array([np.zeros_like(admittance), np.ones_like(admittance)])
    wave = StandingWave(side.films[::-1], far, transverse_squared, polarisation)
    value, flux = wave.near
    return wave, np.array([(value + flux / admittance) / 2, (value - flux / admittance) / 2])


def waves_outside(
    side: Side,
    transverse_squared: Floats,
    polarisation: int,
    on_face: Complexes,
    arriving: Complexes,
    distances: Floats,
) -> tuple[Complexes, Complexes]:
    """Return the states (2, distance, wave), and the permittivity, at distances out from the face.

    `on_face` holds the waves' values on the face, and `arriving` those that come in from the half-space.
    """
    ends = np.cumsum([0.0, *(film.depth for film in side.films)])
    media = np.array([*(film.permittivity for film in side.films), side.permittivity])
    outgoing = outgoing_wave(side, transverse_squared, polarisation)
    states = outgoing.at(distances) * (on_face / outgoing.near[0])
    leaving = on_face * outgoing.far_scale / outgoing.near[0]

    lit = np.flatnonzero(arriving)
    blocked, (inward, outward) = blocked_wave(side, transverse_squared[lit], polarisation)
    value, flux = blocked.at(ends[-1] - distances) * (arriving[lit] / inward)
    states[:, :, lit] += np.array([value, -flux])
    leaving[lit] += arriving[lit] * outward / inward

    beyond = distances >= ends[-1]
    phases = 1j * np.outer(distances[beyond] - ends[-1], normal_wavenumber(media[-1], transverse_squared))
    away, towards = leaving * np.exp(phases), np.zeros_like(phases)
    towards[:, lit] = arriving[lit] * np.exp(-phases[:, lit])
    admittance = side.outer_admittance(transverse_squared, polarisation)
    states[:, beyond] = away + towards, admittance * (away - towards)
    return states, media[np.searchsorted(ends[1:], distances, "right")]
