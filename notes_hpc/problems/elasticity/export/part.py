"""A structure as a solid, an outline and a field of densities."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.base import Metrics
from notes_hpc.problems.elasticity.export.formats import as_stl, as_svg, as_vtk
from notes_hpc.problems.elasticity.export.options import PartOptions
from notes_hpc.problems.elasticity.export.section import section_of
from notes_hpc.problems.elasticity.layout import Layout
from notes_hpc.problems.exports import Exported, Sheet

if TYPE_CHECKING:
    from notes_hpc.problems.elasticity.problem import Elasticity


def export_part(
    problem: "Elasticity", design: Floats, formats: Collection[str], options: PartOptions
) -> Exported:
    if not formats:
        return Exported({}, {}, {})
    own_width = problem.size[0] if isinstance(problem, Layout) else problem.width
    element_mm = (options.width_mm or own_width) / problem.width
    whole = _mirrored(problem, design) if options.mirror else design
    height_mm, width_mm = (element_mm * count for count in whole.shape)
    thickness_mm = options.thickness_mm or element_mm * min(design.shape) / 10

    part: dict[str, object] = {
        "size": f"{width_mm:.10g} x {height_mm:.10g} mm, with the origin at the bottom left",
        "mirrored about": ", ".join(problem.symmetry_edges) if options.mirror else "nothing",
    }
    sheet: Sheet = {"Part": part}
    files = {"vtk": as_vtk(whole, element_mm)} if "vtk" in formats else {}
    if not {"stl", "svg"} & set(formats):
        return Exported(files, {}, sheet)

    if design.max() < options.threshold:
        raise InputError(f"no density reaches the threshold of {options.threshold:g}: give a lower one")
    section = section_of(whole, options.threshold, element_mm)
    if "stl" in formats:
        files["stl"] = as_stl(section, thickness_mm)
        part["thickness"] = f"{thickness_mm:.10g} mm"
    if "svg" in formats:
        files["svg"] = as_svg(section, width_mm, height_mm)
    columns = _cut(problem, design, whole, options.threshold)
    part |= {
        "outline": f"where the density, linear between the elements' centres, is {options.threshold:g}",
        "separate pieces": columns["pieces"],
        "share of the elements that are solid": f"{columns['solid_share']:.4f}",
        "compliance with those solid and the rest void": f"{columns['as_exported']:.6g}",
        "compliance is": "f'u before mirroring, in plane stress, at unit modulus and thickness",
    }
    return Exported(files, columns, sheet)


def _mirrored(problem: "Elasticity", design: Floats) -> Floats:
    edges = problem.symmetry_edges
    if not edges:
        raise InputError("no edge of this structure is a plane of symmetry, so it has no mirrored half")
    rows, columns = design.shape
    added = [(rows * ("top" in edges), rows * ("bottom" in edges))]
    added += [(columns * ("left" in edges), columns * ("right" in edges))]
    return np.pad(design, added, mode="symmetric")


def _cut(problem: "Elasticity", design: Floats, whole: Floats, threshold: float) -> Metrics:
    """What becomes of the design once no element is grey."""
    from scipy.ndimage import label

    solid = (design >= threshold).astype(np.float64)
    # A store is often exported away from the cluster, so PETSc is used only if the grid needs it.
    alone = type(problem)(**dict(problem) | {"solver": "auto", "ranks": 1})
    alone.check_installed()
    return {
        "as_exported": float(alone.evaluate(solid[None])[0]),
        "solid_share": float(solid.mean()),
        "pieces": int(label(whole >= threshold, np.ones((3, 3)))[1]),
    }
