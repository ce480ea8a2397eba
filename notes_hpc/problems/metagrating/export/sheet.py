"""A grating as a mask, with what its maker and its user need to know."""

import math
from collections.abc import Collection

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.exports import Exported, Sheet
from notes_hpc.problems.metagrating.export.mask import Mask, MaskOptions
from notes_hpc.problems.metagrating.export.snapping import snap
from notes_hpc.problems.metagrating.physics import GratingPhysics

_FIELDS = {"TM": "E across the ridges, along x", "TE": "E along the ridges, along y"}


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
        "efficiency of the polygons": f"{score:.6f}{_over_corners(made)}",
        "the same, converged in the Fourier orders": "not reached" if math.isnan(limit) else f"{limit:.6f}",
        "ridges in a period": f"{len(mask.ridges_nm)}, of the design's {len(ridges_nm)}",
        "period before snapping": f"{grating.stack.period_nm:.10g} nm",
    }
    columns = {"as_exported": score, "narrowest_ridge_nm": ridge_nm, "narrowest_gap_nm": gap_nm}
    sheet = {"Mask": mask.facts() | scores | rules} | _optics(made)
    return Exported({"gds": mask.as_gds()}, columns, sheet)


def _over_corners(grating: GratingPhysics) -> str:
    combined = "least" if grating.objective.scoring.takes_worst else "mean"
    return f", the {combined} over {grating.corners} corners" if grating.corners > 1 else ""


def _optics(grating: GratingPhysics) -> Sheet:
    stack, angle_deg = grating.stack, grating.exit_angle_deg
    index = f"{stack.index.real:.10g}" + (f" + {stack.index.imag:.6g}i" if stack.index.imag else "")
    return {
        "Stack": {
            "cover, which also fills the gaps": f"index {stack.cover_index:.10g}",
            "ridges": f"index {index}, {stack.thickness_nm:.10g} nm thick, with vertical walls",
            "substrate": f"index {stack.substrate_index:.10g}",
            "period": f"{stack.period_nm:.10g} nm along x, in which the cells count up",
        },
        "Beam": {
            "in": f"{stack.wavelength_nm:.10g} nm in vacuum, through the substrate at normal incidence",
            "polarisation": f"{stack.polarisation}: {_FIELDS[stack.polarisation]}",
            "out": f"transmitted order {stack.target_order:+d}, into the cover at {math.fabs(angle_deg):.4f}"
            f" degrees from the normal, towards {'+' if angle_deg > 0 else '-'}x",
        },
        "Efficiency": {
            "definition": "the power in that order, over the power incident from within the substrate",
            "objective": grating.describe_objective(),
            "left out": "reflection at the back of the substrate, and the aperture's edges",
            "Fourier orders": "raised until the efficiency converges"
            if grating.orders == "auto"
            else f"-{stack.orders} to {stack.orders}",
        },
    }
