"""Dotted settings, and the product of a sweep's axes."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, Self

from pydantic import Field, model_validator

from notes_hpc.errors import InputError
from notes_hpc.settings import Settings, brief, unknown, within

type Dotted = dict[str, Any]
type Axis = list[Dotted]

SECTIONS = ("problem", "search", "decoder", "dataset", "training", "runtime")
MAX_RUNS = 1_000_000
MAX_POINTS = 100_000  # each is validated and kept, where a seed costs only its id


class _Range(Settings):
    """`count` evenly spaced numbers from `start` to `stop` inclusive. With no `stop`, the step is 1."""

    count: int = Field(ge=1)
    start: int | float = 0
    stop: int | float | None = None

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.stop is None and self.start != int(self.start):
            raise ValueError("stop is required, unless start is a whole number to count from")
        if self.stop is not None and (self.count == 1) != (self.start == self.stop):
            raise ValueError("count must be 1 if start and stop are equal, and at least 2 otherwise")
        return self

    def values(self) -> Iterable[int | float]:
        if self.stop is None:
            return range(int(self.start), int(self.start) + self.count)
        # Exact fractions of the decimals as typed give 0.3, where floats would give 0.30000000000000004.
        start, stop = Fraction(repr(self.start)), Fraction(repr(self.stop))
        step = (stop - start) / max(1, self.count - 1)
        exact = (start + place * step for place in range(self.count))
        return (int(one) if one.denominator == 1 and abs(one) < 2**63 else float(one) for one in exact)

    def __len__(self) -> int:
        return self.count


class RangeAxis(list[Dotted]):
    """An axis that remembers the range that made it, so that an override can change one part of that."""

    def __init__(self, name: str, numbers: _Range) -> None:
        super().__init__({name: value} for value in numbers.values())
        self.given = numbers.model_dump()


def dotted(tables: Mapping[str, Any], prefix: str = "") -> Dotted:
    """Flatten tables to `section.key` names. A table that is one key's value stays whole."""
    flat: Dotted = {}
    for name, value in tables.items():
        key = prefix + name
        if isinstance(value, Mapping) and "." not in key:
            # An empty [dataset] or [training] still asks for that stage.
            flat |= dotted(value, f"{key}.") if value else {f"{key}.": None}
        else:
            flat[key] = value
    return flat


def check_key(key: str) -> str:
    """Return a dotted key, after checking that it belongs to a table that a job can have."""
    section, dot, _ = key.partition(".")
    if key.lower() == "problem.kind" != key:  # which would otherwise be reported as missing
        raise unknown("key", key, ["problem.kind"])
    if key == "seed" or (dot and section in SECTIONS):
        return key
    if section in SECTIONS:
        raise InputError(f"{section} must be a table, [{section}]")
    if section == "seed":
        raise InputError("seed is one number; list or count seeds under [sweep]")
    raise unknown("table" if dot else "top-level key", section, [*SECTIONS, "seed", "sweep"])


def is_within(key: str, wholes: Collection[str]) -> bool:
    """Whether `key` names a part of one of these settings."""
    return key.startswith(tuple(f"{whole}." for whole in wholes))


def keys_of(axis: Axis) -> set[str]:
    """Return the keys that any point of an axis sets."""
    return {key for point in axis for key in point}


def sections(settings: Dotted) -> dict[str, dict[str, Any]]:
    """Turn dotted settings back into tables.

    A key with further dots, such as `problem.loads.0.force`, changes a part of its setting.
    """
    tables: dict[str, dict[str, Any]] = {}
    for key, (section, name, *parts) in _paths(tuple(settings)):
        table = tables.setdefault(section, {})
        if name:
            value = settings[key]
            table[name] = _replace(table.get(name), parts, value, f"{section}.{name}") if parts else value
    return tables


@lru_cache(maxsize=64)
def _paths(keys: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    """Split each key at its dots, with whole settings ahead of their parts."""
    paths = ((key, key.split(".") if "." in key else [key, ""]) for key in keys)
    return sorted(paths, key=lambda pair: len(pair[1]))


def _replace(whole: object, path: list[str], value: object, name: str) -> Any:
    """Return a copy of `whole` with the part at `path` replaced. Points share their values."""
    if not path:
        return value
    step, *rest = path
    if isinstance(whole, list):
        if not (step.isdecimal() and int(step) < len(whole)):
            raise InputError(f"{name} has {len(whole)} entries, numbered from 0, and so no {name}.{step}")
        place = int(step)
        return [*whole[:place], _replace(whole[place], rest, value, f"{name}.{step}"), *whole[place + 1 :]]
    if whole is None and not step.isdecimal():
        whole = {}
    if not isinstance(whole, dict):
        raise InputError(f"{name}.{step} cannot be set: the job gives no list or table for {name}")
    return whole | {step: _replace(whole.get(step), rest, value, f"{name}.{step}")}


def read_axes(sweep: object, others: Sequence[Axis] = ()) -> dict[str, Axis]:
    """Return the axes of a [sweep] table by name, checking their size along with `others`."""
    if not isinstance(sweep, Mapping):
        raise InputError("sweep must be a table, [sweep]")
    named: dict[str, list[Any] | _Range] = {}
    for name, values in _named_values(sweep):
        if name in named:  # once in quotes and once without, which TOML allows
            raise InputError(f"two axes of the sweep both set {name}")
        named[name] = values
    _check_size(math.prod(map(len, named.values())) * math.prod(map(len, others)))
    return {name: _axis(name, values) for name, values in named.items()}


def _named_values(sweep: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any] | _Range]]:
    for key, values in sweep.items():
        name = prefix + key
        if name.lower() in SECTIONS and name not in SECTIONS:
            raise unknown("table", name, SECTIONS)
        if isinstance(values, list) and values:
            yield name, values
        elif not isinstance(values, Mapping):
            raise InputError(f"sweep.{name} must be a list of at least one value, not {brief(values)}")
        elif name in SECTIONS or any(isinstance(value, list | Mapping) for value in values.values()):
            yield from _named_values(values, f"{name}.")  # a dotted name without its quotes
        else:
            with within(f"sweep.{name}"):
                numbers = _Range(**values)
            _check_size(numbers.count)
            yield name, numbers


def _axis(name: str, values: list[Any] | _Range) -> Axis:
    axis: Axis
    if isinstance(values, _Range):
        axis = RangeAxis(name, values)
    elif "." not in name and name not in SECTIONS and all(isinstance(value, Mapping) for value in values):
        axis = [dotted(value) for value in values]  # any other name joins keys of several tables
    else:
        axis = [dotted({name: value}) for value in values]
    for key in keys_of(axis):
        check_key(key)
    return axis


def _check_size(count: int, limit: int = MAX_RUNS, what: str = "runs") -> None:
    if count > limit:
        raise InputError(f"the sweep has {count:,} {what}; the limit for one job is {limit:,}")


def expand(settings: Dotted, axes: list[Axis]) -> Iterator[tuple[Dotted, list[Any]]]:
    """Yield each point of the sweep, with the seeds to run there."""
    for first, second in itertools.combinations(map(keys_of, axes), 2):
        if first & second:
            raise InputError(f"two axes of the sweep both set {min(first & second)}")
    others = [axis for axis in axes if not _only_seeds(axis)]
    _check_size(math.prod(map(len, axes)))
    _check_size(math.prod(map(len, others)), MAX_POINTS, "combinations of settings, before its seeds")

    seeds = [point["seed"] for axis in axes if _only_seeds(axis) for point in axis]
    for points in itertools.product(*others):
        point = settings.copy()
        for changes in points:
            point |= changes
        seed = point.pop("seed", 0)
        yield point, seeds or [seed]


def _only_seeds(axis: Axis) -> bool:
    return all(point.keys() == {"seed"} for point in axis)
