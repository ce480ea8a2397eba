"""n or k against wavelength, from a table or from one of the nine formulas of refractiveindex.info."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats

_REPEAT_TOLERANCE = 1e-3  # absolute, plus the same share of the value


class Curve(NamedTuple):
    """n or k between two wavelengths. `at` takes a wavelength in nm, and gives NaN where it has no value."""

    low_nm: float
    high_nm: float
    at: Callable[[float], float]


type Dispersion = dict[str, Curve]  # "n", and "k" unless the material is lossless


def tabulated(wavelengths_nm: Floats, values: Floats) -> Curve:
    """Interpolate linearly between points in any order. Points at one wavelength count only if they agree."""
    nodes_nm, places, counts = np.unique(wavelengths_nm.round(9), return_inverse=True, return_counts=True)
    means = np.bincount(places, values) / counts
    means[places[~np.isclose(values, means[places], _REPEAT_TOLERANCE, _REPEAT_TOLERANCE)]] = np.nan
    return Curve(nodes_nm[0], nodes_nm[-1], partial(np.interp, xp=nodes_nm, fp=means))


def formula(number: int, coefficients: Sequence[float], low_um: float, high_um: float) -> Curve:
    """Return the n of formula 1 to 9, whose coefficients are for micrometres. Missing ones are 0."""
    padded = np.concatenate([coefficients, np.zeros(9)])

    def at(wavelength_nm: float) -> float:
        with np.errstate(all="ignore"):
            return float(_FORMULAS[number](np.float64(wavelength_nm / 1e3), padded))

    return Curve(round(low_um * 1e3, 9), round(high_um * 1e3, 9), at)


def _series(coefficients: Floats, term: Callable[..., float], size: int = 2) -> float:
    """Sum groups of `size` coefficients, each a weight and the arguments of `term`."""
    groups = coefficients[: len(coefficients) // size * size].reshape(-1, size)
    return float(sum(weight * term(*rest) for weight, *rest in groups if weight))  # 0 may stand on a pole


def _lorentz_lorenz(refractivity: float) -> float:
    return float(np.sqrt((1 + 2 * refractivity) / (1 - refractivity)))


# Each gives n from the wavelength w in micrometres and the coefficients c.
_FORMULAS: dict[int, Callable[[float, Floats], float | Floats]] = {
    1: lambda w, c: np.sqrt(1 + c[0] + _series(c[1:], lambda pole: w**2 / (w**2 - pole**2))),
    2: lambda w, c: np.sqrt(1 + c[0] + _series(c[1:], lambda pole: w**2 / (w**2 - pole))),
    3: lambda w, c: np.sqrt(c[0] + _series(c[1:], partial(pow, w))),
    4: lambda w, c: np.sqrt(
        c[0]
        + _series(c[1:9], lambda power, pole, pole_power: w**power / (w**2 - pole**pole_power), size=4)
        + _series(c[9:], partial(pow, w))
    ),
    5: lambda w, c: c[0] + _series(c[1:], partial(pow, w)),
    6: lambda w, c: 1 + c[0] + _series(c[1:], lambda pole: 1 / (pole - w**-2)),
    7: lambda w, c: c[:6] @ [1, 1 / (w**2 - 0.028), 1 / (w**2 - 0.028) ** 2, w**2, w**4, w**6],
    8: lambda w, c: _lorentz_lorenz(c[0] + c[1] * w**2 / (w**2 - c[2]) + c[3] * w**2),
    9: lambda w, c: np.sqrt(c[0] + c[1] / (w**2 - c[2]) + c[3] * (w - c[4]) / ((w - c[4]) ** 2 + c[5])),
}
