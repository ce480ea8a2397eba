"""A user's designs, from .npy, .npz, .mat, CSV or PNG."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from notes_hpc.arrays import Floats, NamedArrays
from notes_hpc.errors import InputError
from notes_hpc.files import sheet, variables
from notes_hpc.files.layout import (
    SAY_LAYOUT,
    Layout,
    as_batch,
    dimensions,
    looks_like_one_picture,
    stated_layout,
)
from notes_hpc.files.picture import Shade, read_picture
from notes_hpc.files.variables import Variables
from notes_hpc.settings import expand_home, unknown

type Void = Literal[0, -1]  # the value of an empty cell

SUFFIXES = (*variables.SUFFIXES, *sheet.SUFFIXES, ".png")
EXPORT_TITLE = b"Exported by notes-hpc\n"  # the first line of the sheet beside an exported design

_EXPORT_SUFFIXES = (".npy", ".csv", ".png")  # the most exact first
_ROUNDING = 1e-6
_SCORE_NAME = re.compile(r"(effs?|efficienc(y|ies)|compliances?|objectives?|scores?|foms?)", re.IGNORECASE)


class DesignFile(NamedTuple):
    designs: Floats  # (count, *cells), in [0, 1]
    columns: dict[str, Floats]  # other variables, each (count,). A single value is repeated
    variable: str  # the one that held the designs, if it had a name


def design_files(folder: Path) -> list[Path]:
    """An exported design counts once, in however many formats it was written, and its sheet is left out."""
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
    layout: Layout | None = None,
    solid: Shade | None = None,
    void: Void | None = None,
    decimal: sheet.DecimalMark | None = None,
    any_size: bool = False,
) -> DesignFile:
    """The designs of `shape` cells, or with `any_size` on a finer or coarser grid. None is resampled.

    `variable`, `layout`, `solid`, `void` and `decimal` settle what the file leaves open, as docs/files.md
    describes. Without them, such a file is refused.
    """
    path = expand_home(path)
    try:
        found = _load(path, shape, layout, solid, decimal)
        designs_in = partial(_designs_in, found.arrays, shape, layout, void, any_size=any_size)
        name, designs = _choose(found, shape, variable, designs_in)
    except (OSError, InputError) as error:
        raise InputError(f"design file {path}: {getattr(error, 'strerror', error)}") from None
    columns = {
        other: np.resize(array.astype(np.float64), len(designs))
        for other, array in found.arrays.items()
        if other != name and (array.size == 1 or array.squeeze().shape == (len(designs),))
    }
    return DesignFile(designs, columns, name)


def _load(
    path: Path,
    shape: tuple[int, ...],
    layout: Layout | None,
    solid: Shade | None,
    decimal: sheet.DecimalMark | None,
) -> Variables:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError("it is not a file" if path.exists() else "there is no such file")
    if suffix in variables.SUFFIXES:
        return variables.read_variables(path)
    if _is_export_sheet(path):
        raise InputError("it describes an export, and holds no design: name the whole folder instead")
    if suffix in sheet.SUFFIXES:
        return sheet.read_sheet(path, shape[0], layout, decimal)
    if suffix != ".png":
        raise InputError(f"its name must end in one of {', '.join(SUFFIXES)}")
    fills = read_picture(path, solid)
    if len(shape) == 1 and fills.shape[1] > 1:
        if (fills != fills[0]).any():
            raise InputError("its rows of pixels differ, but a design varies only from left to right")
        fills = fills[0]
    return Variables({"": fills}, [])


def _choose(
    found: Variables, shape: tuple[int, ...], variable: str | None, designs_in: Callable[[str], Floats]
) -> tuple[str, Floats]:
    arrays = found.arrays
    names = [name for name in arrays if arrays[name].size > 1 and not _SCORE_NAME.fullmatch(name)]
    if variable is not None and list(arrays) != [""]:
        if variable not in [*arrays, *found.unread]:
            raise unknown("variable", variable, arrays)
        names = [variable] if variable in arrays else []
    if not names:
        others = f" ({', '.join(found.unread[:8])}: structs, cells, text and objects are not read)"
        raise InputError("it has no plain array of real numbers to read" + others * bool(found.unread))

    read: dict[str, Floats] = {}
    faults: dict[str, InputError] = {}
    for name in sorted(names, key=lambda name: -arrays[name].size):
        try:
            read[name] = designs_in(name)
        except InputError as error:
            faults[name] = error
    # A list beside a larger array that could not be read is more likely its labels than a design.
    largest = max(names, key=lambda name: arrays[name].size)
    if largest in faults and all(
        (size := arrays[name].size) < arrays[largest].size
        and (designs.shape[1:] != shape or size in arrays[largest].shape)
        for name, designs in read.items()
    ):
        causes = [f"{name}: {fault}" if name else str(fault) for name, fault in faults.items()]
        raise InputError("; ".join(causes[:3]))

    on_grid = {name: designs for name, designs in read.items() if designs.shape[1:] == shape}
    first, *rest = read
    counts = {len(read[first])} - {1}
    rivals = [
        name
        for name in rest
        if (name in on_grid or first not in on_grid)
        and arrays[name].size not in counts
        and not _are_among(read[name], read[first])
    ]
    if rivals:
        listed = ", ".join(f"{name} ({dimensions(arrays[name].shape)})" for name in [first, *rivals][:8])
        raise InputError(f"several of its variables could be the designs: give `variable` as one of {listed}")
    return first, read[first]


def _are_among(some: Floats, designs: Floats) -> bool:
    return {design.tobytes() for design in some} <= {design.tobytes() for design in designs}


def _designs_in(
    arrays: NamedArrays,
    shape: tuple[int, ...],
    layout: Layout | None,
    void: Void | None,
    name: str,
    *,
    any_size: bool,
) -> Floats:
    array = arrays[name]
    score_counts = {arrays[other].size for other in arrays if _SCORE_NAME.fullmatch(other)}
    layout = layout or stated_layout(array) or _layout_with(score_counts, array.squeeze().shape)
    designs = _as_fills(as_batch(array, shape, layout, any_size=any_size), void)
    if len(shape) > 1 or layout:
        return designs
    if len(designs) > 1 and (score_counts == {1} or looks_like_one_picture(designs)):
        sign = "the file gives one score" if score_counts == {1} else "each line follows on from the last"
        raise InputError(
            f"{dimensions(array.shape)} values look like one device patterned in two directions, since"
            f" {sign}. If they are separate designs, {SAY_LAYOUT}"
        )
    if designs.shape[1] == shape[0] + 1:
        raise InputError(
            f"a design has one value more than {shape[0]} cells, which may be a score, or an index or"
            f" header from pandas. Remove it, or if it is a cell, {SAY_LAYOUT}"
        )
    return designs


def _layout_with(score_counts: set[int], shape: tuple[int, ...]) -> Layout | None:
    """A score for each design shows which axis counts them."""
    if len(shape) < 2 or (shape[0] in score_counts) == (shape[-1] in score_counts):
        return None
    return "rows" if shape[0] in score_counts else "columns"


def _as_fills(batch: NDArray[Any], void: Void | None) -> Floats:
    fills = np.array(batch, dtype=np.float64, order="C")
    low, high = fills.min(), fills.max()
    if not np.isfinite([low, high]).all():
        raise InputError(f"design {np.argwhere(~np.isfinite(fills))[0, 0]} has a cell that is not a number")
    if void is None:  # a few negative values among densities are more likely a slip than another scale
        void = -1 if low < 0 and (abs(abs(fills) - 1) <= _ROUNDING).all() else 0
    if high > 1 + _ROUNDING or low < void - _ROUNDING:
        advice = ": if -1 stands for void, give `void` as -1" if max(high, -low) <= 1 + _ROUNDING else ""
        raise InputError(f"its values run from {low:g} to {high:g}, and not from {void} to 1{advice}")
    if void:
        fills += 1
        fills /= 2
    return fills.clip(0, 1, out=fills)
