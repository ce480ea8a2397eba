"""How a metasurface's condition compares with those of training designs.

Maxwell's equations have no scale, so only ratios count: indices over the cover's, and lengths over the
wavelength in the cover.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metasurface.specification import SurfaceSpecification
from notes_hpc.problems.optics.training_ranges import FAINT_EXTINCTION, SUBSTRATE_SLACK, departures

NOT_A_DEFLECTOR = "one layer of a stated thickness, which deflects one normal wave along x, without corners"
_FAR_PERIOD, _FAR_THICKNESS, _FAR_LIMIT = 0.2, 0.15, 0.3  # in wavelengths in the material for the last


def conditions_of(problem: SurfaceSpecification) -> dict[str, float]:
    """Give the figures that a dataset keeps with a design for this problem. The angle is that of `order`."""
    stack = problem.stack
    sine = np.hypot(*stack.wavevectors(np.array([problem.order])))[0] / stack.cover_index.real
    return {
        "wavelength_nm": stack.wavelength_nm,
        "angle_deg": math.degrees(math.asin(sine)) if sine <= 1 else math.nan,
        "index": stack.index.real,
        "limit_nm": max(problem.min_ridge_nm, problem.min_gap_nm),
        "period_x_nm": stack.period_nm[0],
        "period_y_nm": stack.period_nm[1],
        "thickness_nm": math.nan if problem.scalars else stack.thickness_nm,
        "cover": stack.cover_index.real,
    }


def device_of(problem: SurfaceSpecification) -> dict[str, Any] | None:
    """Give what all the designs of a deflector's dataset share, or None if this is no plain deflector."""
    stack = problem.stack
    extras = (problem.targets, problem.has_own_merit, problem.scalars, problem.corners > 1, problem.order[1])
    others = stack.layers_before, stack.layers_after, stack.gap_index, stack.incidence_deg, stack.azimuth_deg
    if any(extras) or any(others) or not problem.order[0]:
        return None
    return {
        "mirror": stack.mirror or "none",
        "polarisation": stack.polarisation,
        "order": problem.order[0],
        "thickness_nm": stack.thickness_nm,
        "substrate": stack.substrate_index,
        "cover": stack.cover_index.real,
        "extinction": stack.index.imag,
        "period_y_wavelengths": stack.period_nm[1] / stack.wavelength_nm,
    }


def why_not_covered(problem: SurfaceSpecification, recipe: Mapping[str, Any]) -> str:
    """Say how a metasurface lies outside the conditions in a decoder's recipe, or nothing if it does not."""
    if not (data := recipe.get("device")):
        return ""  # its designs were optimised at no stated ranges
    if not (own := device_of(problem)):
        return f"its data are of {NOT_A_DEFLECTOR}"
    causes = [
        f"{name} is {own[name]}, not {data[name]}"
        for name in ("mirror", "polarisation", "order")
        if own[name] != data[name]
    ]
    # The data's ranges, scaled to this problem's cover and thickness.
    here, index_scale = conditions_of(problem), own["cover"] / data["cover"]
    length_scale = own["thickness_nm"] / data["thickness_nm"]
    period_y_nm = here["wavelength_nm"] * data["period_y_wavelengths"] / index_scale
    extinction = data["extinction"]
    ranges = {
        "wavelength_nm": (here["wavelength_nm"], length_scale * index_scale, recipe["wavelength_nm"]),
        "angle_deg": (here["angle_deg"], 1, recipe["angle_deg"]),
        "the material's n": (here["index"], index_scale, recipe["index"]),
        "the material's k": (own["extinction"], index_scale, (0, extinction + FAINT_EXTINCTION)),
        "the larger limit": (here["limit_nm"], length_scale, (0, recipe["limit_nm"][1])),
        "the period along y": (
            here["period_y_nm"],
            period_y_nm,
            (1 - recipe["spread"], 1 + recipe["spread"]),
        ),
        "substrate": (
            own["substrate"],
            index_scale * data["substrate"],
            (1 / SUBSTRATE_SLACK, SUBSTRATE_SLACK),
        ),
    }
    return "; ".join(causes + departures(ranges))


def distances(problem: SurfaceSpecification, conditions: Mapping[str, Floats]) -> Floats | None:
    """Measure how unlike the problem's own each of these conditions is, where 1 is far."""
    own = conditions_of(problem)
    if not own.keys() <= conditions.keys():
        return None

    def ratios(one: Mapping[str, Any]) -> Floats:
        per_nm = one["index"] / one["wavelength_nm"]
        return np.array(
            [
                np.log(one["period_x_nm"] * one["cover"] / one["wavelength_nm"]) / _FAR_PERIOD,
                np.log(one["period_y_nm"] * per_nm) / _FAR_PERIOD,
                np.log(one["thickness_nm"] * per_nm) / _FAR_THICKNESS,
                one["limit_nm"] * per_nm / _FAR_LIMIT,
            ]
        ).T

    return np.asarray(np.linalg.norm(np.nan_to_num(ratios(conditions) - ratios(own)), axis=1))
