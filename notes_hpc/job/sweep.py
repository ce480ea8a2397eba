"""Dotted settings, and the product of a sweep's axes."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field, NonNegativeInt

from notes_hpc.errors import InputError
from notes_hpc.settings import Settings, unknown, within

type Dotted = dict[str, Any]
type Axis = list[Dotted]

SECTIONS = ("problem", "search", "decoder", "dataset", "training", "runtime")
MAX_RUNS = 1_000_000


class _Range(Settings):
    count: int = Field(ge=1, le=MAX_RUNS)
    start: NonNegativeInt = 0


def dotted(tables: Mapping[str, Any], prefix: str = "") -> Dotted:
    """Flatten to `section.key`. A table that is one key's value stays whole."""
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
    section, dot, _ = key.partition(".")
    if key == "seed" or (dot and section in SECTIONS):
        return key
    if section in SECTIONS:
        raise InputError(f"{section} must be a table, [{section}]")
    if section == "seed":
        raise InputError("seed is one number; list or count seeds under [sweep]")
    raise unknown("table" if dot else "top-level key", section, [*SECTIONS, "seed", "sweep"])


def sections(settings: Dotted) -> dict[str, dict[str, Any]]:
    tables: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        section, _, name = key.partition(".")
        table = tables.setdefault(section, {})
        if name:
            table[name] = value
    return tables


def read_axes(sweep: object) -> list[Axis]:
    if not isinstance(sweep, Mapping):
        raise InputError("sweep must be a table, [sweep]")
    axes = []
    for name, values in sweep.items():
        if name in SECTIONS and isinstance(values, Mapping):  # a dotted name without its quotes
            axes += read_axes({f"{name}.{key}": value for key, value in values.items()})
        else:
            axes.append(_read_axis(name, values))
    return axes


def _read_axis(name: str, values: object) -> Axis:
    if isinstance(values, Mapping):
        with within(f"sweep.{name}"):
            numbers = _Range(**values)
        values = list(range(numbers.start, numbers.start + numbers.count))
    if not isinstance(values, list) or not values:
        raise InputError(f"sweep.{name} must be a list of at least one value, not {values!r}")
    if "." not in name and name not in SECTIONS and all(isinstance(value, Mapping) for value in values):
        axis = [dotted(value) for value in values]  # any other name joins keys of several tables
    else:
        axis = [dotted({name: value}) for value in values]
    for key in {key for point in axis for key in point}:
        check_key(key)
    return axis


def expand(settings: Dotted, axes: list[Axis]) -> Iterator[tuple[Dotted, list[Any]]]:
    """Each point of the sweep, with the seeds to run there."""
    keys = [{key for point in axis for key in point} for axis in axes]
    for first, second in itertools.combinations(keys, 2):
        if first & second:
            raise InputError(f"two axes of the sweep both set {min(first & second)}")
    if (count := math.prod(map(len, axes))) > MAX_RUNS:
        raise InputError(f"the sweep has {count:,} runs; the limit for one job is {MAX_RUNS:,}")

    seeds = [point["seed"] for axis in axes if _only_seeds(axis) for point in axis]
    for points in itertools.product(*(axis for axis in axes if not _only_seeds(axis))):
        point = settings.copy()
        for changes in points:
            point |= changes
        seed = point.pop("seed", 0)
        yield point, seeds or [seed]


def _only_seeds(axis: Axis) -> bool:
    return all(point.keys() == {"seed"} for point in axis)
