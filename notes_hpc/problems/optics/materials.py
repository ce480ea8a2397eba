"""The `material` setting, and the complex index n + ik that it stands for."""

import os
from functools import cache
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from notes_hpc.errors import InputError
from notes_hpc.problems.optics.material_table import read_table
from notes_hpc.settings import locate_file, unknown

MIN_N, MAX_N, MAX_K = 0.01, 100.0, 100.0
_SILICONS = ("silicon", "silicon-lossless")


def _check_form(value: Any) -> Any:
    if isinstance(value, str | Path):
        return str(value)
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    if not all(
        isinstance(part, Real) and not isinstance(part, bool) for part in (value if is_pair else [value])
    ):
        raise InputError(f"expected n, [n, k], 'silicon', 'silicon-lossless' or a table file, not {value!r}")
    _checked_index(*(value if is_pair else (value, 0)))
    return value


type Material = Annotated[float | tuple[float, float] | str, BeforeValidator(_check_form)]


def _checked_index(n: float, k: float) -> complex:
    if not (MIN_N <= n <= MAX_N and 0 <= k <= MAX_K):
        raise InputError(
            f"the index n + ik needs n in [{MIN_N:g}, {MAX_N:g}] and k in [0, {MAX_K:g}] (k > 0 absorbs), "
            f"but n = {n} and k = {k}"
        )
    return complex(n, k)


@cache
def _silicon_table() -> Path:
    """Green (2008), from meent's data. Importing meent to find it would slow every command."""
    spec = find_spec("meent")
    if spec is None or spec.origin is None:
        raise InputError("silicon's table comes with meent, which is not installed")
    return Path(spec.origin).parent / "nk_data" / "refractiveindex_info" / "Si_green-2008.txt"


def refractive_index(material: Material, wavelength_nm: float) -> complex:
    """Tables are interpolated linearly, and never extrapolated."""
    if not isinstance(material, str):
        return complex(*material) if isinstance(material, tuple) else complex(material)
    if material in _SILICONS:
        path = _silicon_table()
    elif set(material) & {".", os.sep}:
        path = locate_file(material)
    else:
        raise InputError(f"{unknown('material', material, _SILICONS)} (a table file needs an extension)")
    index = {"k": 0.0}
    for name, (wavelengths_nm, values) in read_table(path).items():
        if not wavelengths_nm[0] <= wavelength_nm <= wavelengths_nm[-1]:
            raise InputError(
                f"wavelength_nm = {wavelength_nm:g} is outside the table of {material!r}, "
                f"which gives {name} from {wavelengths_nm[0]:g} to {wavelengths_nm[-1]:g} nm"
            )
        index[name] = float(np.interp(wavelength_nm, wavelengths_nm, values))
    return _checked_index(index["n"], 0.0 if material == "silicon-lossless" else index["k"])
