"""Which axis of an array counts its designs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.files.options import Layout, ReadOptions

_FEWEST_PICTURE_ROWS = 16
_ROUNDING = 1e-6
_SAY_LAYOUT = "give `layout` as rows or columns"


def dimensions(shape: tuple[int, ...]) -> str:
    """Write a shape as in "4 x 12"."""
    return " x ".join(map(str, shape)) or "1"


def as_designs(
    array: NDArray[Any], shape: tuple[int, ...], options: ReadOptions, scores: set[int], *, any_size: bool
) -> Floats:
    """Return an array as (count, *cells), in [0, 1]. `scores` has the length of each list of scores."""
    layout, axes = options.layout, array.squeeze().shape
    if not layout and array.ndim == 3 and array.shape[1] == 1 < array.shape[2]:
        layout = "rows"  # (count, 1, cells), as generative models save a batch
    elif not layout and len(axes) > 1 and (axes[0] in scores) != (axes[-1] in scores):
        layout = "rows" if axes[0] in scores else "columns"
    designs = _as_fills(_as_batch(array, shape, layout, any_size=any_size), options.void)
    if len(shape) > 1 or layout:
        return designs
    if len(designs) > 1 and (scores == {1} or _looks_like_one_picture(designs)):
        sign = "the file gives one score" if scores == {1} else "each line follows on from the last"
        raise InputError(
            f"{dimensions(array.shape)} values look like one device patterned in two directions, since"
            f" {sign}. If they are separate designs, {_SAY_LAYOUT}"
        )
    if designs.shape[1] == shape[0] + 1:
        raise InputError(
            f"a design has one value more than {shape[0]} cells, which may be a score, or an index or"
            f" header from pandas. Remove it, or if it is a cell, {_SAY_LAYOUT}"
        )
    return designs


def _as_batch(array: NDArray[Any], shape: tuple[int, ...], layout: Layout | None, *, any_size: bool) -> Any:
    """Move the axis that counts the designs to the front, or add one if there is a single design."""
    if array.shape == shape:
        return array[None]
    array = array if array.shape[1:] == shape and array.squeeze().ndim < len(shape) else array.squeeze()
    readings = [array[None]] if array.ndim == len(shape) else []
    if array.ndim == len(shape) + 1:
        both = {"rows": array, "columns": np.moveaxis(array, -1, 0)}
        readings = [both[layout]] if layout else [*both.values()]
    fitting = [batch for batch in readings if batch.shape[1:] == shape]
    if any_size and not fitting:
        fitting = [batch for batch in readings if len(set(np.divide(batch.shape[1:], shape))) == 1]
        fitting = fitting[:1] if fitting and len(array) < array.shape[-1] else fitting
    found = f"{dimensions(array.shape)} values"
    if len(fitting) > 1:
        raise InputError(f"{found} could be designs in rows or in columns: {_SAY_LAYOUT}")
    if not fitting:
        others = " or a grid in proportion" if any_size and len(shape) > 1 else ""
        hint = ": transpose them" if len(shape) == 2 and array.shape[-2:] == shape[::-1] else ""
        raise InputError(f"{found} are not designs of {dimensions(shape)} cells{others}{hint}")
    return fitting[0]


def _as_fills(batch: NDArray[Any], void: int | None) -> Floats:
    fills = np.array(batch, dtype=np.float64, order="C")
    low, high = fills.min(), fills.max()
    if not np.isfinite([low, high]).all():
        raise InputError(f"design {np.argwhere(~np.isfinite(fills))[0, 0]} has a cell that is not a number")
    if void is None:  # a few negative values among densities are more likely a slip than another scale
        void = -1 if low < 0 and (abs(abs(fills) - 1) <= _ROUNDING).all() else 0
    if high > 1 + _ROUNDING or low < void - _ROUNDING:
        advice = ": if -1 stands for void, give `void` as -1" if max(high, -low) <= 1 + _ROUNDING else ""
        raise InputError(f"its values run from {low:g} to {high:g}, and not from {void} to 1{advice}")
    return np.clip((fills + 1) / 2 if void else fills, 0, 1, out=fills)


def _looks_like_one_picture(rows: Floats) -> bool:
    """Whether each row follows on from the last, as in a pattern that varies in two directions."""
    rows = rows[:4096]
    across, along = (np.abs(np.diff(rows, axis=axis)).mean() for axis in (0, 1))
    unrelated = np.abs(rows - rows.mean()).mean()
    return len(rows) >= _FEWEST_PICTURE_ROWS and bool(0 < across < min(2 * along, unrelated / 2))
