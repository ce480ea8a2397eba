"""GDSII: one period as a cell of polygons, which may have holes, and an array of it over the aperture."""

import math
import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Booleans, Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.exports import bytes_written_by
from notes_hpc.problems.metasurface.resolution import MAX_CELLS
from notes_hpc.problems.optics.masks import MAX_NUMBER, MaskOptions, add_text, read_cells

_TOP = "METASURFACE"
_DIMENSION = re.compile(r"(period_x_nm|period_y_nm|thickness_nm) = (\d+\.?\d*)")
_GAPS_NOTE = "tone = gaps"


class Drawing(NamedTuple):
    """One period as rectangles of unequal sides."""

    edges_nm: tuple[Floats, Floats]  # along x and y, each from 0 to the period
    solid: Booleans  # (x, y)
    thickness_nm: float

    @property
    def period_nm(self) -> tuple[float, float]:
        """The periods along x and y."""
        return float(self.edges_nm[0][-1]), float(self.edges_nm[1][-1])

    def fills(self, cells: tuple[int, int]) -> Floats:
        """Give the solid's share of the area in each of these equal cells."""

        def overlaps(edges_nm: Floats, count: int) -> Floats:
            edges = edges_nm * count / edges_nm[-1]
            return np.diff((edges - np.arange(count)[:, None]).clip(0, 1))

        x, y = map(overlaps, self.edges_nm, cells)
        return np.asarray((x @ self.solid @ y.T).clip(0, 1))


def snapped_edges(period_nm: float, cells: int, grid_nm: float) -> Floats:
    """Give the cells' edges on the grid, stretched to the nearest whole period and keeping any mirror."""
    period = round(period_nm / grid_nm)
    if period < cells:
        raise InputError(f"a grid of {grid_nm:g} nm is coarser than the cells of {period_nm / cells:.4g} nm")
    places = np.arange(cells + 1)
    edges = np.rint(places * period / cells)
    return np.where(2 * places <= cells, edges, period - edges[::-1]) * grid_nm


def copies_of(drawing: Drawing, options: MaskOptions) -> tuple[int, int]:
    """Count the periods that fit in the aperture along x and y."""
    x, y = map(math.floor, 1e3 * np.divide(options.aperture_um, drawing.period_nm) + 1e-9)
    if min(x, y) < 1 or max(x, y) > MAX_NUMBER:
        raise InputError(
            "an aperture of {:g} x {:g} um must hold 1 to {:,} periods of {:g} x {:g} nm each way".format(
                *options.aperture_um, MAX_NUMBER, *drawing.period_nm
            )
        )
    return x, y


def as_gds(drawing: Drawing, options: MaskOptions, notes: Iterable[str]) -> bytes:
    """Write the mask. Text on its layer gives the periods, the thickness, the tone and the `notes`."""
    import gdstk

    unit_nm, (columns, rows) = options.checked_unit_nm(), copies_of(drawing, options)
    x_um, y_um = (edges_nm / 1e3 for edges_nm in drawing.edges_nm)
    drawn = drawing.solid == (options.tone == "ridges")
    runs = np.argwhere(np.diff(drawn, prepend=False, append=False)).reshape(-1, 4)
    bars = [gdstk.rectangle((x_um[i], y_um[start]), (x_um[i + 1], y_um[end])) for i, start, _, end in runs]
    library = gdstk.Library(_TOP, unit=1e-6, precision=unit_nm * 1e-9)
    top, period = library.new_cell(_TOP), library.new_cell("PERIOD")
    period.add(*gdstk.boolean(bars, [], "or", unit_nm / 1e3, *options.layer))
    top.add(gdstk.Reference(period, columns=columns, rows=rows, spacing=(x_um[-1], y_um[-1])))
    lines = [f"period_{axis}_nm = {nm!r}" for axis, nm in zip("xy", drawing.period_nm, strict=True)]
    lines += [f"thickness_nm = {drawing.thickness_nm!r}", f"tone = {options.tone}", *notes]
    add_text(top, lines, rows * drawing.period_nm[1], options.layer[0])
    return bytes_written_by(library.write_gds)


def read_mask(path: Path) -> Drawing:
    """Read one period from the polygons of a GDSII file that `as_gds` wrote, in either tone."""
    import gdstk

    refusal = InputError(
        f"it is not a mask as `export` draws one, whose cell {_TOP} holds only its text and an array of the"
        " cell PERIOD, which holds only polygons of one layer, within the period and with edges along x and y"
    )
    top, period = read_cells(path, _TOP, refusal)
    texts = [label.text for label in top.labels]
    stated = {match[1]: float(match[2]) for match in map(_DIMENSION.fullmatch, texts) if match}
    outlines = [np.round(polygon.points, 6) for polygon in period.polygons]
    if len(stated) < 3 or any((one != np.roll(one, 1, axis=0)).all(axis=1).any() for one in outlines):
        raise refusal
    period_nm = np.round([stated["period_x_nm"], stated["period_y_nm"]], 6)
    corners = np.vstack([*outlines, [0, 0], period_nm])
    x_nm, y_nm = map(np.unique, corners.T)
    repetition = top.references[0].repetition
    steps_nm = repetition.spacing or np.add(repetition.v1 or 0.0, repetition.v2 or 0.0)
    is_repeated = np.array([repetition.columns or 1, repetition.rows or 1]) > 1
    if (
        not np.array_equal(np.ptp(corners, axis=0), period_nm)
        or max(len(x_nm), len(y_nm)) > MAX_CELLS + 1
        or (is_repeated & ~np.isclose(steps_nm, period_nm)).any()
    ):
        raise refusal
    centres = list(product(*((edges_nm[1:] + edges_nm[:-1]) / 2 for edges_nm in (x_nm, y_nm))))
    drawn = np.array(gdstk.inside(centres, period.polygons)).reshape(len(x_nm) - 1, -1)
    return Drawing((x_nm, y_nm), drawn != (_GAPS_NOTE in texts), stated["thickness_nm"])
