"""The `material` setting, and the complex index n + ik that it stands for."""

import math
import os
from functools import lru_cache
from itertools import pairwise
from numbers import Real
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from notes_hpc.errors import InputError
from notes_hpc.files import variables
from notes_hpc.files.text import read_lines
from notes_hpc.problems.optics import material_yaml
from notes_hpc.problems.optics.dispersion import Dispersion
from notes_hpc.problems.optics.material_table import array_lines, parse_table
from notes_hpc.problems.optics.named_materials import NAMES, named_dispersion
from notes_hpc.settings import locate_file, unknown

MIN_N, MAX_N, MAX_K = 0.01, 100.0, 100.0
MAX_TABLE_MIB = 16


type Rows = tuple[tuple[float, float, float], ...]  # of wavelength_nm, n and k


def _check_rows(rows: Any) -> Any:
    for row in rows:
        if len(row) != 3 or not all(isinstance(part, Real) for part in row):
            raise InputError(f"each row of a material is [wavelength_nm, n, k], not {row!r}")
        _checked_index(*row[1:])
    if any(earlier[0] >= later[0] for earlier, later in pairwise(rows)):
        raise InputError("a material's rows must go up in wavelength")
    return rows


def _check_form(value: Any) -> Any:
    if isinstance(value, float):  # by far the commonest, and a sweep checks three for each of its points
        return _checked_index(value, 0).real
    if isinstance(value, str | Path):
        return str(value)
    if isinstance(value, list | tuple) and value and all(isinstance(row, list | tuple) for row in value):
        return _check_rows(value)
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    if not all(
        isinstance(part, Real) and not isinstance(part, bool) for part in (value if is_pair else [value])
    ):
        raise InputError(f"expected n, [n, k], a name such as 'silicon' or a file, not {value!r}")
    _checked_index(*(value if is_pair else (value, 0)))
    return value


type Material = Annotated[float | tuple[float, float] | str | Rows, BeforeValidator(_check_form)]


def _checked_index(n: float, k: float) -> complex:
    if not (MIN_N <= n <= MAX_N and 0 <= k <= MAX_K):
        raise InputError(
            f"the index n + ik needs n in [{MIN_N:g}, {MAX_N:g}] and k in [0, {MAX_K:g}] (k > 0 absorbs), "
            f"but n = {n} and k = {k}"
        )
    return complex(n, k)


def refractive_index(material: Material, wavelength_nm: float) -> complex:
    """Return n + ik at a vacuum wavelength. Tables are interpolated linearly, and never extrapolated."""
    if not isinstance(material, str | tuple):
        return complex(material)
    if isinstance(material, tuple):
        table = np.array(material)
        if table.ndim == 1:
            return complex(*table)
        if not table[0, 0] <= wavelength_nm <= table[-1, 0]:
            raise InputError(
                f"wavelength_nm = {wavelength_nm:g} is outside a material's rows, which go from"
                f" {table[0, 0]:g} to {table[-1, 0]:g} nm"
            )
        return complex(*(np.interp(wavelength_nm, table[:, 0], column) for column in table.T[1:]))
    index = {"k": 0.0}
    for name, (low_nm, high_nm, at) in _dispersion(material).items():
        if not low_nm <= wavelength_nm <= high_nm:
            raise InputError(
                f"wavelength_nm = {wavelength_nm:g} is outside the table of {material!r}, "
                f"which gives {name} from {low_nm:g} to {high_nm:g} nm"
            )
        index[name] = float(at(wavelength_nm))
        if math.isnan(index[name]):
            raise InputError(
                f"{material!r} has no single {name} at {wavelength_nm:g} nm: either it repeats a neighbouring"
                " wavelength with a different value, or its formula is not real there"
            )
    return _checked_index(index["n"], index["k"])


def is_file(material: str) -> bool:
    """Say whether a material's name is that of a table file."""
    return material not in NAMES and bool(set(material) & {".", os.sep})


def _dispersion(material: str) -> Dispersion:
    if material in NAMES:
        return named_dispersion(material)
    if not is_file(material):
        raise InputError(f"{unknown('material', material, NAMES)} (a table file needs an extension)")
    path = locate_file(material)
    try:
        status = path.stat()
        return _read(path, status.st_mtime_ns, status.st_size)
    except (OSError, InputError) as error:
        raise InputError(f"material table {path}: {getattr(error, 'strerror', error)}") from None


@lru_cache(maxsize=32)
def _read(path: Path, modified_ns: int, size_bytes: int) -> Dispersion:
    """Parse a file. Its time and size are arguments so that it is parsed again only when it changes."""
    if path.suffix.lower() in variables.SUFFIXES:
        return parse_table(array_lines(path))
    lines = read_lines(path, MAX_TABLE_MIB)
    is_yaml = path.suffix.lower() in material_yaml.SUFFIXES
    return material_yaml.parse_yaml("\n".join(lines)) if is_yaml else parse_table(lines)
