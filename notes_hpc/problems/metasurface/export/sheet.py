"""A metasurface as a mask, with what its maker and its user need to know."""

import math
from collections.abc import Collection

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.density.brush import size_for
from notes_hpc.problems.exports import Exported, Sheet
from notes_hpc.problems.metasurface.export.mask import Drawing, as_gds, copies_of, snapped_edges
from notes_hpc.problems.metasurface.physics import SurfacePhysics
from notes_hpc.problems.metasurface.resolution import MAX_CELLS
from notes_hpc.problems.optics.masks import MaskOptions, stack_facts
from notes_hpc.problems.optics.scoring import efficiencies

_SUBDIVISIONS = 4  # of a design's cells, on which the polygons are solved
_RULE_TOLERANCE_NM = 1e-6


def as_drawn(surface: SurfacePhysics, drawing: Drawing) -> tuple[SurfacePhysics, Floats]:
    """Give the problem at a mask's periods on finer cells, and the share of each that the polygons fill."""
    x, y = (min(_SUBDIVISIONS * cells, MAX_CELLS) for cells in surface.cells)
    changes = {"period_nm": drawing.period_nm, "cells": (x, y), "min_ridge_nm": 0, "min_gap_nm": 0}
    made = surface.model_copy(update=changes).with_scalars({"thickness_nm": drawing.thickness_nm})
    return made, drawing.fills((x, y))


def export_surface(
    surface: SurfacePhysics, design: Floats, formats: Collection[str], options: MaskOptions
) -> Exported:
    """Snap a design to the mask's grid, solve it again as drawn, and describe both."""
    if not formats:
        return Exported({}, {}, _optics(surface))
    if not np.ptp(design):
        raise InputError("the layer is uniform, so there is no mask to draw")
    grid_nm = options.grid_nm
    x_nm, y_nm = (
        snapped_edges(*axis, grid_nm) for axis in zip(surface.period_nm, surface.cells, strict=True)
    )
    drawing = Drawing((x_nm, y_nm), design > 0.5, surface.stack.thickness_nm)
    columns, rows = copies_of(drawing, options)
    made, fills = as_drawn(surface, drawing)
    score = made.objective.value(fills)
    limit = score if made.terms == "auto" else made.converged_value(fills)
    facts: dict[str, object] = {
        "cells": f"METASURFACE is the top, with {columns:,} x {rows:,} copies of PERIOD",
        "view": "from the cover side, with x to the right and y upwards",
        "size": f"{columns * x_nm[-1] / 1e3:.10g} x {rows * y_nm[-1] / 1e3:.10g} um",
        **options.facts(),
        "objective of the polygons": f"{score:.6f}",
        "the same, converged in the Fourier terms": "not reached" if math.isnan(limit) else f"{limit:.6f}",
        "periods before snapping": "{:.10g} x {:.10g} nm".format(*surface.period_nm),
    }
    if made.targets:
        powers = efficiencies(made.nominal_objective.settled(fills).amplitudes)
        facts |= {f"efficiency of target {number}": f"{power:.6f}" for number, power in enumerate(powers)}

    table: dict[str, float | int | bool] = {"as_exported": score}
    broken, limits_nm = [], (surface.min_ridge_nm, surface.min_gap_nm)
    for name, width_nm, limit_nm in zip(
        ("ridge", "gap"), surface.narrowest_nm(design), limits_nm, strict=True
    ):
        drawn_nm = min(map(_least_span_nm, drawing.edges_nm, size_for(width_nm, surface.cell_nm)))
        table[f"narrowest_{name}_nm"], facts[f"narrowest {name}"] = drawn_nm, f"at least {drawn_nm:.10g} nm"
        if drawn_nm < limit_nm - _RULE_TOLERANCE_NM:
            broken.append(f"a {name} may be {drawn_nm:.6g} nm wide, under min_{name}_nm = {limit_nm:g}")
    warning = f"on a grid of {grid_nm:g} nm, {' and '.join(broken)}: use a finer grid" if broken else ""
    optics = _optics(made)
    notes = [f"{heading}, {name}: {fact}" for heading in optics for name, fact in optics[heading].items()]
    return Exported({"gds": as_gds(drawing, options, notes)}, table, {"Mask": facts} | optics, warning)


def _least_span_nm(edges_nm: Floats, cells: int) -> float:
    """The least width of that many neighbouring cells, around the period."""
    twice_nm, cells = np.append(edges_nm, edges_nm[1:] + edges_nm[-1]), min(cells, len(edges_nm) - 1)
    return float((twice_nm[cells:] - twice_nm[:-cells]).min())


def _optics(surface: SurfacePhysics) -> Sheet:
    periods = "{:.10g} nm along x and {:.10g} nm along y, a design's first and second axes"
    sheet = {
        "Stack": stack_facts(surface, "ridges", "vertical walls")
        | {"periods": periods.format(*surface.period_nm)}
    }
    for number, target in enumerate(surface.own_targets):
        light = surface.stack_under(target)
        sheet[f"Target {number}" if surface.targets else "Beam"] = {
            "in": "{wavelength_nm:.10g} nm in vacuum, through the substrate at {incidence_deg:g} degrees from"
            " the normal".format(**light),
            "plane of incidence": f"{light['azimuth_deg']:g} degrees from x",
            "polarisation": light["polarisation"],
            "out": f"{target.side} order {target.order or surface.order}",
            "share asked for": f"{target.share:g}",
        }
    sheet["Efficiency"] = {
        "definition": "the power in an order, over the power incident from within the substrate",
        "objective": surface.describe_objective(),
        "left out": "reflection at the far faces of the substrate and the cover, and the aperture's edges",
        "Fourier terms": "raised until the efficiency converges"
        if surface.terms == "auto"
        else surface.terms,
    }
    return sheet
