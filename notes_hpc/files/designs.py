"""A user's designs, from .npy, .npz, .mat, CSV or PNG."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.files import sheet, variables
from notes_hpc.files.layout import as_designs, dimensions
from notes_hpc.files.options import ReadOptions
from notes_hpc.files.picture import read_picture
from notes_hpc.files.variables import Variables
from notes_hpc.settings import expand_home, unknown

SUFFIXES = (*variables.SUFFIXES, *sheet.SUFFIXES, ".png")
EXPORT_TITLE = b"Exported by notes-hpc\n"  # the first line of the sheet beside an exported design

_EXPORT_SUFFIXES = (".npy", ".csv", ".png")  # the most exact first
_SCORE_NAME = re.compile(r"(effs?|efficienc(y|ies)|compliances?|objectives?|scores?|foms?)", re.IGNORECASE)


class DesignFile(NamedTuple):
    """The designs that a file holds, with its other variables."""

    designs: Floats  # (count, *cells), in [0, 1]
    columns: dict[str, Floats]  # other variables, each (count,). A single value is repeated
    variable: str  # the one that held the designs, if it had a name


def design_files(folder: Path) -> list[Path]:
    """List a folder's design files. An exported design counts once, whatever its formats."""
    paths = {path for path in folder.glob("[!.]*") if path.suffix.lower() in SUFFIXES}
    for export in list(filter(_is_export_sheet, paths)):
        copies = [copy for copy in map(export.with_suffix, _EXPORT_SUFFIXES) if copy in paths]
        paths -= {export, *copies[1:]}
    if not paths:
        raise InputError(f"the folder {folder} has no design in a file that ends in {', '.join(SUFFIXES)}")
    return sorted(paths)


def _is_export_sheet(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(EXPORT_TITLE)) == EXPORT_TITLE
    return False


def read_designs(
    path: str | Path,
    shape: tuple[int, ...],
    variable: str | None = None,
    *,
    any_size: bool = False,
    **how: Any,
) -> DesignFile:
    """Read designs of `shape` cells, or with `any_size` on a finer or coarser grid. None is resampled.

    `variable` and the keywords `layout`, `solid`, `void` and `decimal` settle what the file leaves open: see
    `ReadOptions`. Without them, such a file is refused.
    """
    path, options = expand_home(path), ReadOptions(variable=variable, **how)
    try:
        found = _load(path, shape, options)
        name, designs = _choose(found, shape, options, any_size=any_size)
    except (OSError, InputError) as error:
        raise InputError(f"design file {path}: {getattr(error, 'strerror', error)}") from None
    columns = {
        other: np.resize(array.astype(np.float64), len(designs))
        for other, array in found.arrays.items()
        if other != name and (array.size == 1 or array.squeeze().shape == (len(designs),))
    }
    return DesignFile(designs, columns, name)


def _load(path: Path, shape: tuple[int, ...], options: ReadOptions) -> Variables:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError("it is not a file" if path.exists() else "there is no such file")
    if suffix in variables.SUFFIXES:
        return variables.read_variables(path)
    if _is_export_sheet(path):
        raise InputError("it describes an export, and holds no design: name the whole folder instead")
    if suffix in sheet.SUFFIXES:
        return sheet.read_sheet(path, shape[0], options)
    if suffix != ".png":
        raise InputError(f"its name must end in one of {', '.join(SUFFIXES)}")
    fills = read_picture(path, options.solid)
    is_one_row = len(shape) == 1 and fills.shape[1] > 1
    if is_one_row and (fills != fills[0]).any():
        raise InputError("its rows of pixels differ, but a design varies only from left to right")
    return Variables({"": fills[0] if is_one_row else fills}, [])


def _choose(
    found: Variables, shape: tuple[int, ...], options: ReadOptions, *, any_size: bool
) -> tuple[str, Floats]:
    """Return the name and designs of the largest variable that holds designs, unless it has a rival."""
    arrays, variable = found.arrays, options.variable
    scores = {name: arrays[name].size for name in arrays if _SCORE_NAME.fullmatch(name)}
    names = [name for name in arrays if arrays[name].size > 1 and name not in scores]
    if variable is not None and list(arrays) != [""]:
        if variable not in [*arrays, *found.unread]:
            raise unknown("variable", variable, arrays)
        names = [variable] if variable in arrays else []
    if not names:
        others = f" ({', '.join(found.unread[:8])}: structs, cells, text and objects are not read)"
        raise InputError(f"it has no plain array of real numbers to read{others if found.unread else ''}")

    names.sort(key=lambda name: -arrays[name].size)
    read, faults, largest = {}, [], arrays[names[0]]
    for name in names:
        try:
            read[name] = as_designs(arrays[name], shape, options, {*scores.values()}, any_size=any_size)
        except InputError as error:
            faults.append(f"{name}: {error}" if name else str(error))
    on_grid = [name for name in read if read[name].shape[1:] == shape]
    # A list beside a larger array that could not be read is more likely its labels than a design.
    sizes = {name: arrays[name].size for name in read}
    if largest.size not in sizes.values() and all(sizes[name] in largest.shape for name in on_grid):
        raise InputError("; ".join(faults[:3]))

    first, *rest = read
    known = {design.tobytes() for design in read[first]} if rest else set()
    rivals = [
        name
        for name in rest
        if (name in on_grid or first not in on_grid)
        and sizes[name] != len(read[first])  # or else it labels the designs
        and not known.issuperset(design.tobytes() for design in read[name])
    ]
    if rivals:
        listed = ", ".join(f"{name} ({dimensions(arrays[name].shape)})" for name in [first, *rivals][:8])
        raise InputError(f"several of its variables could be the designs: give `variable` as one of {listed}")
    return first, read[first]
