"""A material in the YAML format of the refractiveindex.info database, whose wavelengths are micrometres."""

import re

import numpy as np

from notes_hpc.errors import InputError
from notes_hpc.files.text import to_number
from notes_hpc.problems.optics.dispersion import Dispersion, formula, tabulated

SUFFIXES = (".yml", ".yaml")


def parse_yaml(text: str) -> Dispersion:
    """Return the curves that the entries under DATA give. The other keys are not read."""
    import yaml

    try:
        entries = yaml.load(text, yaml.BaseLoader)["DATA"]  # this loader makes only text, lists and tables
        curves = [pair for entry in entries for pair in _curves(entry).items()]
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
    except (KeyError, TypeError, AttributeError):
        raise InputError(
            "expected a list under DATA, as refractiveindex.info gives it, whose entries each have a type and"
            " either data, or coefficients and a wavelength_range"
        ) from None
    if (names := sorted(name for name, _ in curves)) not in (["n"], ["k", "n"]):
        raise InputError(
            f"DATA must give n once and k at most once, but gives {', '.join(names) or 'neither'}"
        )
    return dict(curves)


def _curves(entry: dict[str, str]) -> Dispersion:
    kind = re.fullmatch(r"tabulated (nk|n|k)|formula ([1-9])", entry["type"].strip())
    if not kind:
        raise InputError(f"the type {entry['type']!r} is not tabulated n, k or nk, or formula 1 to 9")
    if names := kind[1]:
        lines = re.split(r"\n\s*", entry["data"].strip())
        um, *columns = np.array([_numbers(line, "a row of data", 1 + len(names)) for line in lines]).T
        return {name: tabulated(1e3 * um, values) for name, values in zip(names, columns, strict=True)}
    span = _numbers(entry.get("range") or entry["wavelength_range"], "wavelength_range", 2)
    return {"n": formula(int(kind[2]), _numbers(entry["coefficients"], "coefficients"), *span)}


def _numbers(text: str, what: str, count: int | None = None) -> list[float]:
    numbers = [to_number(cell, f"a value in {what}") for cell in text.split()]
    if not numbers or len(numbers) != (count or len(numbers)):
        raise InputError(f"{what} needs {count or 'some'} numbers, but is {text[:80]!r}")
    return numbers
