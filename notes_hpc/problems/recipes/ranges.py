"""The ranges that a sweep's settings span, and conditions that are spread over them."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.settings import unknown

type Table = dict[str, Any]
type Ranges = dict[str, tuple[float, float]]  # by a setting's dotted name

_OVERHANG = 0.08  # draws beyond a range land on its ends, where a sweep always has points


class Span(NamedTuple):
    """All that a sweep covers. It stays the same when points are added within the ranges."""

    ranges: Ranges
    # The distinct settings, with each number that has a range at its low end. Several remain if the sweep
    # varies a name, a whole number or the length of a list.
    cases: list[Table]

    @classmethod
    def of(cls, points: Iterable[Table], given: Ranges) -> Self:
        """Find the range of every float that differs between the points, unless it is `given`."""
        points, found = list(points), dict[str, tuple[float, float]]()

        def widen(name: str, value: float) -> float:
            low, high = found.get(name, (math.inf, -math.inf))
            found[name] = min(low, value), max(high, value)
            return value

        for point in points:
            _with_floats(point, widen)
        for name, (low, high) in given.items():
            if name not in found:
                raise unknown("float setting under ranges,", name, found)
            if low > high:
                raise InputError(f"ranges.{name} must be [low, high], not {[low, high]}")
        found |= given
        cases = {
            json.dumps(_with_floats(point, lambda name, _: found[name][0]), sort_keys=True)
            for point in points
        }
        ranges = {name: (low, high) for name, (low, high) in sorted(found.items()) if low < high}
        return cls(ranges, list(map(json.loads, sorted(cases))))

    def draws(self, count: int, random: np.random.Generator) -> Iterator[tuple[Floats, Table]]:
        """Yield one Latin hypercube of settings, each with its place, where a range has a length of 1."""
        strata = random.permuted(np.tile(np.arange(count), (len(self.ranges), 1)), axis=1).T
        shares = ((strata + random.random(strata.shape)) / count * (1 + 2 * _OVERHANG) - _OVERHANG).clip(0, 1)
        numbers = random.permutation(max(count, len(self.cases))) % len(self.cases)
        for number, row in zip(numbers, shares, strict=False):
            yield np.append(row, number), self._settings_at(self.cases[number], row)

    def _settings_at(self, case: Table, shares: Floats) -> Table:
        values = {
            name: (1 - share) * low + share * high
            for (name, (low, high)), share in zip(self.ranges.items(), shares.tolist(), strict=True)
        }
        settings: Table = _with_floats(case, values.get)
        return settings


def short_tour(places: Floats) -> list[int]:
    """Order the rows of (count, axes) places so that each is the nearest left to the one before."""
    tour, left = [int(places.sum(axis=1).argmin())], np.ones(len(places), bool)
    while len(tour) < len(places):
        left[tour[-1]] = False
        tour.append(int(np.where(left, np.linalg.norm(places - places[tour[-1]], axis=1), np.inf).argmin()))
    return tour


def _with_floats(value: Any, replacement: Callable[[str, float], float], name: str = "") -> Any:
    """Copy JSON values, with each float replaced by a function of its dotted name and itself."""
    if isinstance(value, float):
        return replacement(name[1:], value)
    if isinstance(value, Mapping):
        return {key: _with_floats(part, replacement, f"{name}.{key}") for key, part in value.items()}
    if isinstance(value, list):
        return [_with_floats(part, replacement, f"{name}.{place}") for place, part in enumerate(value)]
    return value
