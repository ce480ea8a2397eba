"""Which axis of an array counts its designs."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError

type Layout = Literal["rows", "columns"]

_FEWEST_PICTURE_ROWS = 16
SAY_LAYOUT = "give `layout` as rows or columns"


def dimensions(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "1"


def stated_layout(array: NDArray[Any]) -> Layout | None:
    """(count, 1, cells), as generative models save a batch, can be nothing but rows."""
    return "rows" if array.ndim == 3 and array.shape[1] == 1 and array.shape[2] > 1 else None


def as_batch(
    array: NDArray[Any], shape: tuple[int, ...], layout: Layout | None, *, any_size: bool
) -> NDArray[Any]:
    """`array` as (count, *cells). The count is its first axis for "rows", and its last for "columns"."""
    if array.shape == shape:
        return array[None]
    array = array if array.shape[1:] == shape and array.squeeze().ndim < len(shape) else array.squeeze()
    readings = {}
    if array.ndim == len(shape):
        readings = {"one": array[None]}
    elif array.ndim == len(shape) + 1:
        readings = {"rows": array, "columns": np.moveaxis(array, -1, 0)}
        readings = {layout: readings[layout]} if layout else readings

    fitting = {name: batch for name, batch in readings.items() if batch.shape[1:] == shape}
    if any_size and not fitting:
        fitting = {name: batch for name, batch in readings.items() if _in_proportion(batch.shape[1:], shape)}
        if len(fitting) > 1 and len(array) < array.shape[-1]:
            del fitting["columns"]
    if len(fitting) > 1:
        raise InputError(
            f"{dimensions(array.shape)} values could be designs in rows or in columns: {SAY_LAYOUT}"
        )
    if not fitting:
        wanted = f"{dimensions(shape)} cells" + " or a grid in proportion" * (any_size and len(shape) > 1)
        hint = ": transpose them" * (len(shape) == 2 and array.shape[-2:] == shape[::-1])
        raise InputError(f"{dimensions(array.shape)} values are not designs of {wanted}{hint}")
    return next(iter(fitting.values()))


def _in_proportion(found: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return all(size * shape[0] == wanted * found[0] for size, wanted in zip(found, shape, strict=True))


def looks_like_one_picture(rows: Floats) -> bool:
    """Whether each row follows on from the last, as in a pattern that varies in two directions."""
    if len(rows) < _FEWEST_PICTURE_ROWS:
        return False
    rows = rows[:4096]
    across, along = (np.abs(np.diff(rows, axis=axis)).mean() for axis in (0, 1))
    unrelated = np.abs(rows - rows.mean()).mean()
    return bool(0 < across < min(2 * along, unrelated / 2))
