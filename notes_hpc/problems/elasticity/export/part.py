"""A structure's export: the choice of a part for its grey design, that part's stiffness, and its files."""

import math
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import shapely

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.elasticity.export.formats import as_stl, as_svg, as_vtk
from notes_hpc.problems.elasticity.export.options import OUTLINE_FORMATS, PartOptions
from notes_hpc.problems.elasticity.export.outline import Outline, Outliner, covered_shares, mirrored
from notes_hpc.problems.elasticity.layout.description import Layout
from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.exports import Exported

_LOWER_THRESHOLDS = (0.85, 0.7, 0.55, 0.4, 0.25)  # as shares of the one that gives the design's area
_WORTHWHILE_GAIN = 0.99  # a lower threshold blurs the design, so it must lower the compliance to this share
_MAX_COMPLIANCE_RATIO = 2  # a part this much softer than its grey design has lost a member
_MAX_AREA_ERROR = 0.01
_MAX_REFINEMENT = 4
_MAX_REFINED_ELEMENTS = 50_000


class _Part(NamedTuple):
    outline: Outline
    compliance: float
    solved_on: tuple[int, int]
    pieces: int
    fault: str  # empty if the part does the design's work


def export_part(
    problem: Elasticity, design: Floats, formats: Collection[str], options: PartOptions
) -> Exported:
    """Write a (height, width) design as a solid, an outline or a field, and solve the outline again."""
    if not formats:
        return Exported({}, {}, {})
    edges = problem.symmetry_edges if options.mirror else ()
    if options.mirror and not edges:
        raise InputError("no edge of this structure is a plane of symmetry, so it has no mirrored half")
    added = [
        [count if edge in edges else 0 for edge in sides]
        for count, sides in zip(design.shape, (("top", "bottom"), ("left", "right")), strict=True)
    ]
    whole = np.pad(design, added, mode="symmetric")
    grid = problem.width, problem.height
    size, regions = (problem.size, problem.regions) if isinstance(problem, Layout) else (grid, ())
    element_mm = np.divide(size, grid) * (options.width_mm or size[0]) / size[0]
    size_mm = element_mm * whole.shape[::-1]

    facts: dict[str, object] = {
        "size": "{:.10g} x {:.10g} mm, with the origin at the bottom left".format(*size_mm),
        "mirrored about": ", ".join(edges) or "nothing",
    }
    files = {"vtk": as_vtk(whole, element_mm)} if "vtk" in formats else {}
    if not set(OUTLINE_FORMATS) & set(formats):
        return Exported(files, {}, {"Part": facts})

    part = _choose(problem, design, Outliner(design, problem.structure, regions, size), options.threshold)
    outline = part.outline
    shape = mirrored(outline.shape, problem.shape, edges)
    if "stl" in formats:
        thickness_mm = options.thickness_mm or min(element_mm * grid) / 10
        files["stl"] = as_stl(shape, element_mm, thickness_mm)
        facts["thickness"] = f"{thickness_mm:.10g} mm"
    if "svg" in formats:
        files["svg"] = as_svg(shape, element_mm, size_mm)
    columns = {
        "as_exported": part.compliance,
        "solid_share": outline.shape.area / design.size,
        "pieces": int(shapely.get_num_geometries(shape)),
    }
    facts["outline"] = f"where the density, linear between the elements' centres, is {outline.threshold:.4g}"
    if outline.thinning_elements:
        facts["then thinned by"] = f"{outline.thinning_elements * element_mm[0]:.4g} mm on each side"
    facts |= {
        "separate pieces": columns["pieces"],
        "share of the domain that is solid": f"{columns['solid_share']:.4f}",
        "compliance of the part": "{:.6g}, on {} x {} elements".format(part.compliance, *part.solved_on),
        "compliance is": "f'u before mirroring, in plane stress, at unit modulus and thickness",
    }
    warning = f"at a threshold of {options.threshold}, {part.fault}" if part.fault else ""
    return Exported(files, columns, {"Part": facts}, warning)


def _choose(problem: Elasticity, design: Floats, outliner: Outliner, threshold: float | None) -> _Part:
    """Give the part at `threshold`, or else a sound one with the design's volume."""
    # A store is often exported away from the cluster, so PETSc is used only if the grid needs it.
    problem = type(problem)(**dict(problem) | {"solver": "auto", "ranks": 1})
    problem.check_installed()
    design_compliance = problem.score(design)
    finer = _refined(problem)

    def solved(outline: Outline) -> _Part:
        shares = covered_shares(outline.shape, problem.shape, finer.width // problem.width)
        # The cube root undoes the penalty on grey, so a cut element is as stiff as its share of material.
        compliance = finer.score(np.cbrt(shares))
        pieces, fault = int(shapely.get_num_geometries(outline.shape)), ""
        if loose := outliner.unsupported_pieces(outline.shape):
            fault = f"no support holds {loose} of the part's {pieces} pieces"
        elif not compliance <= _MAX_COMPLIANCE_RATIO * design_compliance:
            fault = f"a cut member raises the compliance from {design_compliance:.4g} to {compliance:.4g}"
        elif not (
            threshold or math.isclose(outline.shape.area, outliner.design_area, rel_tol=_MAX_AREA_ERROR)
        ):
            fault = "the densities are too even to have an outline"
        return _Part(outline, compliance, (finer.width, finer.height), pieces, fault)

    if threshold:
        if design.max() < threshold or (outline := outliner.at_threshold(threshold)).shape.is_empty:
            raise InputError(f"no density reaches the threshold of {threshold:g}: give a lower one")
        return solved(outline)
    best = first = solved(outliner.at_design_area())
    for share in _LOWER_THRESHOLDS:
        part = solved(outliner.thinned_from(share * first.outline.threshold))
        is_better = (part.pieces, part.compliance) < (best.pieces, _WORTHWHILE_GAIN * best.compliance)
        if not part.fault and (best.fault or is_better):
            best = part
        elif not best.fault and best.pieces == 1:
            break
    if best.fault:
        raise InputError(
            f"no part with this design's volume does its work, since {best.fault}. Run it on a finer grid or"
            " for longer, choose an outline with --threshold, or leave out stl and svg with --format"
        )
    return best


def _refined(problem: Elasticity) -> Elasticity:
    """Give the problem on a finer grid where that is cheap, to see members and cuts under an element wide."""
    most = min(_MAX_REFINEMENT, math.isqrt(_MAX_REFINED_ELEMENTS // math.prod(problem.shape)))
    for times in range(most, 1, -1):
        with suppress(InputError):  # a load at the rim of a forced void can fall inside it on another grid
            return problem.with_shape((problem.height * times, problem.width * times))
    return problem
