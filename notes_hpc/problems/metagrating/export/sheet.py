"""A grating as a mask, with what its maker and its user need to know."""

import math
from collections.abc import Collection
from functools import cache
from typing import Any

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.exports import Exported, Sheet
from notes_hpc.problems.metagrating.export.mask import Mask
from notes_hpc.problems.metagrating.export.snapping import snap
from notes_hpc.problems.metagrating.period import exit_angle_deg
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.optics.masks import MaskOptions, stack_facts
from notes_hpc.problems.optics.problem import OWN_LIGHT
from notes_hpc.problems.optics.tables import SIDES, Light, Target

_POLARISATIONS = {
    "TM": "p, with E in the plane of incidence",
    "TE": "s, with E across the plane of incidence",
}


def export_grating(
    grating: GratingPhysics, design: Floats, formats: Collection[str], options: MaskOptions
) -> Exported:
    """Snap a design to the mask's grid, solve it again as drawn, and describe both."""
    grid_nm = options.grid_nm
    if not formats:
        return Exported({}, {}, _optics(grating))
    ridges_nm = grating.ridges_nm(design)
    limits_nm = grating.min_ridge_nm, grating.min_gap_nm
    mask = Mask(*snap(ridges_nm, grating.stack.period_nm, grid_nm, limits_nm), options)
    try:
        made = grating.with_period(mask.period_nm)
    except InputError as error:
        raise InputError(f"on a grid of {grid_nm:g} nm, {error}: use a finer grid") from None
    if broken := made.broken_rules(mask.ridges_nm):
        raise InputError(f"on a grid of {grid_nm:g} nm, {' and '.join(broken)}: use a finer grid")

    ridge_nm, gap_nm = made.narrowest_nm(mask.ridges_nm)
    score = made.evaluate_ridges(mask.ridges_nm)
    limit = score if made.orders == "auto" else made.converged().evaluate_ridges(mask.ridges_nm)
    rules = {
        f"narrowest {name}": f"{width_nm:.10g} nm"
        + (f", which meets the limit of {limit_nm:g} nm" if limit_nm else "; the job sets no limit")
        for name, width_nm, limit_nm in zip(("ridge", "gap"), (ridge_nm, gap_nm), limits_nm, strict=True)
    }
    scores = {
        _score_name(made): f"{score:.6f}",
        "the same, converged in the Fourier orders": "not reached" if math.isnan(limit) else f"{limit:.6f}",
        **_target_efficiencies(made, mask.ridges_nm),
        "ridges in a period": f"{len(mask.ridges_nm)}, of the design's {len(ridges_nm)}",
        "period before snapping": f"{grating.stack.period_nm:.10g} nm",
    }
    columns = {"as_exported": score, "narrowest_ridge_nm": ridge_nm, "narrowest_gap_nm": gap_nm}
    optics = _optics(made)
    sheet = {"Mask": mask.facts() | scores | rules} | optics
    notes = [f"{heading}, {name}: {fact}" for heading in optics for name, fact in optics[heading].items()]
    return Exported({"gds": mask.as_gds(made.stack.thickness_nm, notes)}, columns, sheet)


def _score_name(grating: GratingPhysics) -> str:
    scoring = grating.objective.scoring
    if len(scoring.readings) == 1 and scoring.readings[0].share == 1:
        return "efficiency of the polygons"
    return "objective of the polygons"


def _target_efficiencies(grating: GratingPhysics, ridges_nm: Floats) -> dict[str, str]:
    """Give each target's efficiency on the nominal device, solving once for each light."""

    @cache
    def by_order(**light: Any) -> Any:
        return grating.diffraction_of_ridges(ridges_nm, **light).set_index(["side", "order_x"])["efficiency"]

    facts = {}
    for number, target in enumerate(grating.targets or ()):
        powers = by_order(**target.model_dump(include=set(Light.model_fields)))
        facts[f"efficiency of target {number}"] = f"{powers[target.side, grating.order_of(target)]:.6f}"
    return facts


def _optics(grating: GratingPhysics) -> Sheet:
    targets = grating.targets or (OWN_LIGHT,)
    beams: Sheet = {
        f"Target {number}" if grating.targets else "Beam": _beam(grating, target)
        for number, target in enumerate(targets)
    }
    truncation = f"-{grating.orders} to {grating.orders}"
    efficiency: dict[str, object] = {
        "definition": "the power in an order, over the power incident from within the substrate",
        "objective": grating.describe_objective(),
        "left out": "reflection at the far faces of the substrate and the cover, and the aperture's edges",
        "Fourier orders": "raised until the efficiency converges" if grating.orders == "auto" else truncation,
    }
    return {"Stack": _stack(grating), **beams, "Efficiency": efficiency}


def _stack(grating: GratingPhysics) -> dict[str, object]:
    walls = "vertical walls"
    if grating.sidewall_deg:
        walls = (
            f"walls {abs(grating.sidewall_deg):g} degrees from the vertical, which"
            f" {'narrow' if grating.sidewall_deg > 0 else 'widen'} them towards the cover."
            " Their edges are given at mid-height"
        )
    period = f"{grating.stack.period_nm:.10g} nm along x, in which the cells count up"
    return stack_facts(grating, "ridges", walls) | {"period": period}


def _beam(grating: GratingPhysics, target: Target) -> dict[str, object]:
    stack, order = grating.device_under(target).stack, grating.order_of(target)
    angle_deg = exit_angle_deg(stack, SIDES.index(target.side), order)
    direction = (
        f"{stack.incidence_deg:g} degrees from the normal" if stack.incidence_deg else "normal incidence"
    )
    medium = "the cover" if target.side == "transmitted" else "the substrate"
    towards = f", towards {'+' if angle_deg > 0 else '-'}x" if angle_deg else ""
    facts: dict[str, object] = {
        "in": f"{stack.wavelength_nm:.10g} nm in vacuum, through the substrate at {direction}",
        "plane of incidence": f"{stack.azimuth_deg:g} degrees from x, which runs across the ridges",
        "polarisation": f"{stack.polarisation}: {_POLARISATIONS[stack.polarisation]}",
        "out": f"{target.side} order {f'{order:+d}' if order else 0}, into {medium} at {abs(angle_deg):.4f}"
        f" degrees from the normal{towards}",
    }
    return facts | ({"share asked for": f"{target.share:g}"} if target.share != 1 else {})
