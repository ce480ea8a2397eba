"""Whether training data cover a grating's conditions, and the ranges of data that would.

Maxwell's equations have no scale, so only ratios count: indices over the cover's, and the thickness over the
wavelength in the cover. The shipped decoder's ranges are one cell of a lattice in those ratios.
"""

import bisect
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from notes_hpc.problems.metagrating.specification import (
    USUAL_STACK,
    GratingSpecification,
)
from notes_hpc.problems.optics.tables import WAVELENGTH_RANGE_NM
from notes_hpc.problems.optics.training_ranges import FAINT_EXTINCTION, SUBSTRATE_SLACK, departures, is_within

USUAL_DATA: Mapping[str, Any] = {
    "wavelength_nm": (750, 1200),
    "angle_deg": (35, 78),
    "index": (3.45, 3.9),
    "extinction": 0.0,
    **USUAL_STACK,
}

_ANGLE_EDGES_DEG = (1, 2.5, 5, 10, 20, 35, 78, 89.99)
_SUBSTRATE_STEP = SUBSTRATE_SLACK**2
_KEYS_WITH_UNITS = {"wavelength_nm", "held_out", "thickness_nm", "index", "extinction", "substrate", "cover"}


def why_not_covered(problem: GratingSpecification, recipe: Mapping[str, Any]) -> str:
    """Say how a grating lies outside the conditions in a decoder's recipe, or nothing if it does not."""
    if not {"wavelength_nm", "angle_deg", "index"} <= recipe.keys():
        return ""  # its designs were optimised at no stated condition
    if not problem.is_plain_deflector:
        return "its data are of one upright layer that deflects normal light into one order"
    data, stack = {**USUAL_DATA, **recipe}, problem.stack
    index = stack.index
    causes = [
        f"{name} is {here}, not {data[name]}"
        for name, here in (("polarisation", _polarisation(problem)), ("order", problem.order))
        if here != data[name]
    ]
    # The data's ranges, scaled to this problem's cover and thickness.
    index_scale = stack.cover_index.real / data["cover"]
    length_scale = index_scale * stack.thickness_nm / data["thickness_nm"]
    slack = max(FAINT_EXTINCTION * stack.cover_index.real, index_scale * data["extinction"] / 2)
    extinction, substrate = index_scale * data["extinction"], index_scale * data["substrate"]
    ranges = {
        "wavelength_nm": (problem.wavelength_nm, length_scale, data["wavelength_nm"]),
        "angle_deg": (abs(problem.exit_angle_deg), 1, data["angle_deg"]),
        "the material's n": (index.real, index_scale, data["index"]),
        "the material's k": (index.imag, 1, (max(0, extinction - slack), extinction + slack)),
        "substrate": (stack.substrate_index, substrate, (1 / SUBSTRATE_SLACK, SUBSTRATE_SLACK)),
    }
    return "; ".join(causes + departures(ranges))


def data_around(problem: GratingSpecification, table: Mapping[str, Any]) -> dict[str, Any]:
    """Complete a [dataset] table with the ranges of the lattice's box that holds the problem."""
    cell, stack = dict(_lattice_cell(problem)), problem.stack
    if _KEYS_WITH_UNITS & table.keys():  # what it says of lengths and indices is for the problem's own stack
        length_scale = stack.thickness_nm * stack.cover_index.real / cell["thickness_nm"]
        wavelengths_nm = np.multiply(cell["wavelength_nm"], length_scale)
        cell |= {
            "thickness_nm": stack.thickness_nm,
            "substrate": stack.substrate_index,
            "cover": stack.cover_index.real,
        }
        cell |= {
            name: _rounded(np.multiply(cell[name], problem.stack.cover_index.real))
            for name in ("index", "extinction")
        }
        cell["wavelength_nm"] = _rounded(wavelengths_nm.clip(*WAVELENGTH_RANGE_NM))
    return cell | dict(table)


def _lattice_cell(problem: GratingSpecification) -> Mapping[str, Any]:
    """In air and at the usual wavelengths, so that problems of any scale share it."""
    stack = problem.stack
    cover = stack.cover_index.real
    index, substrate = stack.index / cover, stack.substrate_index / cover
    wavelength_nm = problem.wavelength_nm / cover * USUAL_DATA["thickness_nm"] / stack.thickness_nm
    extinction = 0.0
    if index.imag > FAINT_EXTINCTION:
        extinction = FAINT_EXTINCTION * 2 ** max(1, round(math.log2(index.imag / FAINT_EXTINCTION)))
    return _cell_table(
        _factor_to_hold(index.real, USUAL_DATA["index"]),
        _factor_to_hold(wavelength_nm, USUAL_DATA["wavelength_nm"]),
        round(math.log(substrate / USUAL_DATA["substrate"], _SUBSTRATE_STEP)),
        not why_not_covered(problem, USUAL_DATA),
        angle_deg=_angle_band(abs(problem.exit_angle_deg)),
        extinction=extinction,
        order=problem.order,
        polarisation=_polarisation(problem),
    )


@lru_cache(maxsize=256)
def _cell_table(
    index_factor: float, wavelength_factor: float, substrate_steps: int, is_shipped: bool, **others: Any
) -> Mapping[str, Any]:
    cell = {
        **USUAL_DATA,
        **others,
        "index": _rounded(np.multiply(USUAL_DATA["index"], index_factor)),
        "thickness_nm": _rounded(USUAL_DATA["thickness_nm"] / wavelength_factor),
        "substrate": _rounded(USUAL_DATA["substrate"] * _SUBSTRATE_STEP**substrate_steps),
    }
    return cell if is_shipped else cell | _effort(cell)


def _polarisation(problem: GratingSpecification) -> str:
    first, *others = {corner.stack.polarisation for corner in problem.objective.corners}
    return "both" if others else first


def _factor_to_hold(value: float, usual: tuple[float, float]) -> float:
    """What turns the usual band into the one that holds `value`, among bands that lie end to end."""
    step = usual[1] / usual[0]
    return 1.0 if is_within(value, usual) else float(step ** math.floor(math.log(value / usual[0], step)))


def _angle_band(angle_deg: float) -> tuple[float, float]:
    if is_within(angle_deg, USUAL_DATA["angle_deg"]):
        return tuple(USUAL_DATA["angle_deg"])
    upper = bisect.bisect(_ANGLE_EDGES_DEG, angle_deg, lo=1, hi=len(_ANGLE_EDGES_DEG) - 1)
    return _ANGLE_EDGES_DEG[upper - 1], _ANGLE_EDGES_DEG[upper]


def _rounded(values: Any) -> Any:
    return float(f"{values:.4g}") if isinstance(values, int | float) else [_rounded(one) for one in values]


def _effort(cell: Mapping[str, Any]) -> dict[str, Any]:
    """Ridges and orders to suit the period, and as many designs as a CPU minute or two then allows."""
    order, (least_index, largest_index), extinction = abs(cell["order"]), cell["index"], cell["extinction"]
    longest, shortest = (order / math.sin(math.radians(deg)) for deg in cell["angle_deg"])  # in wavelengths
    dearness, most_orders = (30, 20) if extinction >= least_index else (2.5, 45) if extinction else (1, 60)
    # Twice the orders that propagate in the material: 15 for the usual data.
    search_orders = max(15, min(most_orders, math.ceil(2.2 * largest_index * longest)), order + 5)
    slowdown = dearness * (search_orders / 15) ** 2
    conditions = 512 / slowdown / (2 if cell["polarisation"] == "both" else 1)
    batches = max(4, min(32, round(conditions / 8)))
    return {
        "ridges": (min(20, round(2 * shortest)), min(40, max(8, round(4.5 * longest)))),
        "search_orders": search_orders,
        "orders": max(40, 3 * search_orders // 2),
        "batches": batches,
        "conditions_per_batch": max(1, round(conditions / batches)),
    }
