"""GDSII: one period as a cell, and an array of it over the aperture."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats, Integers
from notes_hpc.errors import InputError
from notes_hpc.problems.exports import bytes_written_by
from notes_hpc.problems.optics.masks import MAX_NUMBER, MaskOptions, add_text, read_cells


@dataclass
class Mask:
    """One period of ridges on a mask writer's grid, repeated over an aperture."""

    ridges: Integers  # [start, end] in steps of the grid, from a start of 0
    period: int
    options: MaskOptions

    def __post_init__(self) -> None:
        grid_nm, (width_um, length_um) = self.options.grid_nm, self.options.aperture_um
        self.unit_nm = self.options.checked_unit_nm()
        self.periods = math.floor(width_um * 1e3 / self.period_nm + 1e-9)
        self.length_nm = round(length_um * 1e3 / grid_nm) * grid_nm
        if not (1 <= self.periods <= MAX_NUMBER and self.length_nm):
            raise InputError(
                f"an aperture of {width_um:g} x {length_um:g} um must hold 1 to {MAX_NUMBER:,} periods of"
                f" {self.period_nm:g} nm, and be as long as the grid"
            )

    @property
    def period_nm(self) -> float:
        """The period on the grid."""
        return self.period * self.options.grid_nm

    @property
    def ridges_nm(self) -> Floats:
        """Each ridge's [start, end] on the grid, of shape (ridges, 2)."""
        return self.ridges.astype(np.float64) * self.options.grid_nm

    def as_gds(self, thickness_nm: float, notes: Iterable[str]) -> bytes:
        """Write the mask. Text on its layer gives the period, the thickness and each of the `notes`."""
        import gdstk

        bars_nm = self.ridges_nm
        if self.options.tone == "gaps":
            bars_nm = np.append(bars_nm.ravel()[1:], self.period_nm).reshape(-1, 2)
        library = gdstk.Library("GRATING", unit=1e-6, precision=self.unit_nm * 1e-9)
        top, period = library.new_cell("GRATING"), library.new_cell("PERIOD")
        for start_um, end_um in (bars_nm / 1e3).tolist():
            period.add(gdstk.rectangle((start_um, 0), (end_um, self.length_nm / 1e3), *self.options.layer))
        spacing_um = self.period_nm / 1e3, self.length_nm / 1e3
        top.add(gdstk.Reference(period, columns=self.periods, rows=1, spacing=spacing_um))
        lines = [f"period_nm = {self.period_nm!r}", f"thickness_nm = {thickness_nm!r}"]
        add_text(top, [*lines, *notes], self.length_nm, self.options.layer[0])
        return bytes_written_by(library.write_gds)

    def facts(self) -> dict[str, object]:
        """Describe the mask for the sheet."""
        return {
            "cells": f"GRATING is the top, with {self.periods:,} copies of PERIOD along x",
            "view": "from the cover side, with x to the right and the ridges along y",
            "size": f"{self.periods * self.period_nm / 1e3:.10g} x {self.length_nm / 1e3:.10g} um",
            **self.options.facts(),
            "ridges, in nm": ", ".join(f"{start:.10g} to {end:.10g}" for start, end in self.ridges_nm),
        }


class DrawnGrating(NamedTuple):
    """What a mask holds: each ridge's [start, end], and the device's dimensions by their settings' names."""

    ridges_nm: Floats
    dimensions: dict[str, float]


def read_mask(path: Path) -> DrawnGrating:
    """Read the ridges from the polygons of a GDSII file that `Mask` wrote, in either tone."""
    refusal = InputError(
        "it is not a mask as `export` draws one, whose cell GRATING holds only an array of the cell PERIOD,"
        " which holds only rectangles of one length and layer"
    )
    top, period = read_cells(path, "GRATING", refusal)
    [array] = top.references
    boxes = np.array([polygon.bounding_box() for polygon in period.polygons]).round(6)
    areas = [polygon.area() for polygon in period.polygons]
    are_rectangles = np.allclose(areas, np.diff(boxes, axis=1).prod(axis=2).ravel(), rtol=1e-9)
    if not are_rectangles or np.ptp(boxes[:, :, 1], axis=0).any():
        raise refusal

    stated = (re.fullmatch(r"(period_nm|thickness_nm) = (\d+\.?\d*)", label.text) for label in top.labels)
    dimensions = {match[1]: float(match[2]) for match in stated if match}
    if step := array.repetition.spacing or array.repetition.v1:  # a single period has none
        dimensions["period_nm"] = round(step[0], 6)
    if not dimensions.get("period_nm", 0) > 0:
        raise InputError("it has a single copy of PERIOD, and does not state the period")
    edges_nm = boxes[np.argsort(boxes[:, 0, 0]), :, 0].ravel()
    # A period starts with a ridge and ends with a gap, so only drawn gaps reach its end.
    if edges_nm[0] > 0 and math.isclose(edges_nm[-1], dimensions["period_nm"]):
        edges_nm = np.append(0, edges_nm[:-1])
    return DrawnGrating(edges_nm.reshape(-1, 2), dimensions)
