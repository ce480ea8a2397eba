"""A structure's export: the choice of a part for its grey design, that part's stiffness, and its files."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.density.export.formats import as_stl, as_svg, as_vtk, surface_as_stl
from notes_hpc.problems.density.export.surface import Surface, surface_of
from notes_hpc.problems.elasticity.custom_structure import CustomStructure
from notes_hpc.problems.elasticity.export.elements import outline_of_elements, surface_of_elements
from notes_hpc.problems.elasticity.export.options import OUTLINE_FORMATS, PartOptions
from notes_hpc.problems.elasticity.export.outline import Outline, Outliner, covered_shares, mirrored
from notes_hpc.problems.elasticity.export.solid_part import SolidShaper
from notes_hpc.problems.elasticity.layout.description import Region
from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.elasticity.response import von_mises
from notes_hpc.problems.elasticity.structure import EDGES, Edge
from notes_hpc.problems.exports import Exported

_LOWER_THRESHOLDS = (0.85, 0.7, 0.55, 0.4, 0.25)  # as shares of the one that gives the design's area
_WORTHWHILE_GAIN = 0.99  # a lower threshold blurs the design, so it must lower the compliance to this share
_MAX_COMPLIANCE_RATIO = 2  # a part this much softer than its grey design has lost a member
_BY_ELEMENTS = "the faces of the solid elements, exactly as they were solved"
_MAX_AREA_ERROR = 0.01
_MAX_REFINEMENT = 4
_MAX_REFINED_ELEMENTS = 50_000


class _Part(NamedTuple):
    outline: Outline
    compliance: float
    objective: float
    solved_on: tuple[int, int]
    pieces: int
    fault: str  # empty if the part does the design's work


class _Verdict(NamedTuple):
    objective: float
    solved_on: tuple[int, ...]
    solid_share: float
    pieces: int  # after mirroring
    fault: str


def export_part(
    problem: Elasticity, design: Floats, formats: Collection[str], options: PartOptions
) -> Exported:
    """Write a design as a solid, an outline or a field, and solve the part again."""
    if not formats:
        return Exported({}, {}, {})
    edges = problem.symmetry_edges if options.mirror else ()
    if options.mirror and not edges:
        raise InputError("no edge of this structure is a plane of symmetry, so it has no mirrored half")
    if problem.is_solid and options.thickness_mm:
        raise InputError("--thickness-mm is for a plane structure: a solid has its own depth")
    if problem.is_solid and "svg" in formats and set(formats) != set(options.formats):
        raise InputError("a solid has no outline for svg: use stl or vtk")
    problem = problem.alone()
    problem.check_installed()
    custom = problem if isinstance(problem, CustomStructure) else None
    grid = design.shape[::-1]
    size = custom.size if custom else grid
    element_mm = np.divide(size, grid) * (options.width_mm or size[0]) / size[0]
    whole = _mirrored_cells(design, edges)
    size_mm = element_mm * whole.shape[::-1]
    origin = "back bottom left" if problem.is_solid else "bottom left"
    facts: dict[str, object] = {
        "size": f"{' x '.join(f'{side:.10g}' for side in size_mm)} mm, with the origin at the {origin}",
        "mirrored about": ", ".join(edges) or "nothing",
    }

    made = Exported({}, {}, {"Part": {}})
    if custom and problem.is_solid:
        made = _solid(custom, design, edges, size_mm, options) if "stl" in formats else made
    elif set(OUTLINE_FORMATS) & set(formats):
        made = _plane(problem, design, edges, element_mm, size_mm, formats, options)
    files, sheet = made.files, {"Part": facts | made.sheet["Part"]}
    if "vtk" in formats:
        displacements = problem.displacements(design)
        stresses = _mirrored_cells(von_mises(problem.structure, design, displacements), edges)
        names = [
            f"displacement_{n}" if len(displacements) > 1 else "displacement"
            for n in range(len(displacements))
        ]
        by_node = {
            name: _mirrored_vectors(one, edges) for name, one in zip(names, displacements, strict=True)
        }
        files = {"vtk": as_vtk({"density": whole, "von_mises": stresses}, by_node, element_mm)} | files
    if custom and made.columns:
        mass = custom.mass(made.columns["solid_share"]) * whole.size / design.size
        sheet["Part"]["mass, at the job's size and in its units"] = f"{mass:.6g}"
    return made._replace(files=files, sheet=sheet)


def _padding(shape: tuple[int, ...], edges: Sequence[Edge]) -> list[list[int]]:
    """The elements that mirror images add before and after each axis."""
    added = [[0, 0] for _ in shape]
    for normal, end in (EDGES[edge] for edge in edges):
        added[-1 - normal][end] = shape[-1 - normal]
    return added


def _mirrored_cells(values: Floats, edges: Sequence[Edge]) -> Floats:
    return np.pad(values, _padding(values.shape, edges), mode="symmetric")


def _mirrored_vectors(vectors: Floats, edges: Sequence[Edge]) -> Floats:
    """Mirror (*nodes, components) displacements. The component across a mirror changes its sign."""
    for axis, added in enumerate(_padding(tuple(count - 1 for count in vectors.shape[:-1]), edges)):
        widths = [added if other == axis else [0, 0] for other in range(vectors.ndim)]
        across = vectors.ndim - 2 - axis
        odd = np.pad(vectors[..., across], widths[:-1], mode="reflect", reflect_type="odd")
        vectors = np.pad(vectors, widths, mode="reflect")
        vectors[..., across] = odd
    return vectors


def _plane(
    problem: Elasticity,
    design: Floats,
    edges: tuple[Edge, ...],
    element_mm: Floats,
    size_mm: Floats,
    formats: Collection[str],
    options: PartOptions,
) -> Exported:
    """Make a plane part's STL and SVG."""
    grid = problem.width, problem.height
    size: tuple[float, ...] = grid
    regions: Sequence[Region] = ()
    thickness_mm = min(element_mm * grid) / 10
    if isinstance(problem, CustomStructure):
        size, regions = problem.size, problem.regions
        thickness_mm = (
            problem.thickness * element_mm[0] * grid[0] / size[0] if problem.thickness else thickness_mm
        )
    if is_exact := _is_drawn_by_elements(problem, design, options):
        part = _Part(outline_of_elements(design), math.nan, problem.score(design), grid, 1, "")
    else:
        part = _choose(problem, design, Outliner(design, problem.structure, regions, size), options.threshold)
    outline = part.outline
    shape = mirrored(outline.shape, problem.shape, edges)
    files: dict[str, bytes] = {}
    facts: dict[str, object] = {}
    if "stl" in formats:
        thickness_mm = options.thickness_mm or thickness_mm
        files["stl"] = as_stl(shape, element_mm, thickness_mm)
        facts["thickness"] = f"{thickness_mm:.10g} mm"
    if "svg" in formats:
        files["svg"] = as_svg(shape, element_mm, size_mm)
    contour = f"where the density, linear between the elements' centres, is {outline.threshold:.4g}"
    facts["outline"] = _BY_ELEMENTS if is_exact else contour
    if outline.thinning_elements:
        facts["then thinned by"] = f"{outline.thinning_elements * element_mm[0]:.4g} mm on each side"
    share, pieces = outline.shape.area / design.size, int(shapely.get_num_geometries(shape))
    return _described(
        problem, files, facts, _Verdict(part.objective, part.solved_on, share, pieces, part.fault), options
    )


def _solid(
    problem: CustomStructure, design: Floats, edges: tuple[Edge, ...], size_mm: Floats, options: PartOptions
) -> Exported:
    """Make a solid's STL, at a given threshold or else at the design's volume."""
    if _is_drawn_by_elements(problem, design, options):
        whole = _mirrored_cells(design, edges)
        verdict = _Verdict(
            problem.score(design), design.shape[::-1], float(design.mean()), ndimage.label(whole)[1], ""
        )
        files = {"stl": surface_as_stl(surface_of_elements(whole), size_mm)}
        return _described(problem, files, {"surface": _BY_ELEMENTS}, verdict, options)
    shaper = SolidShaper(design, problem.structure, problem.regions, problem.size)
    design_compliance = problem.design_compliance(design)

    def shaped() -> tuple[float, Surface, _Verdict]:
        threshold = options.threshold or shaper.threshold_for_volume(lambda one: _mirrored_cells(one, edges))
        levels = shaper.at_threshold(threshold) if options.threshold else shaper.useful(threshold)
        if options.threshold and not levels.max() > 0:
            raise InputError(f"no density reaches the threshold of {threshold:g}: give a lower one")
        whole = _mirrored_cells(levels, edges)
        surface, pieces = surface_of(whole), ndimage.label(whole > 0)[1]
        compliance, objective = problem.part_scores(shaper.covered_shares(levels))
        has_volume = bool(options.threshold) or math.isclose(
            surface.volume_share, shaper.design_share, rel_tol=_MAX_AREA_ERROR
        )
        loose = shaper.unsupported_pieces(levels)
        fault = _fault(
            loose, ndimage.label(levels > 0)[1], compliance, design_compliance, has_volume=has_volume
        )
        return (
            threshold,
            surface,
            _Verdict(objective, design.shape[::-1], surface.volume_share, pieces, fault),
        )

    (threshold, surface, verdict), unit = shaped(), ""
    if (fault := verdict.fault) and not options.threshold:
        shaper.strengthen_faint_members(problem.filter_radius_elements)
        (threshold, surface, verdict), unit = shaped(), " of its peak nearby"
        if verdict.fault:
            raise _refusal(fault, "stl")
    facts: dict[str, object] = {"surface": f"where the smoothed density is {threshold:.4g}{unit}"}
    return _described(problem, {"stl": surface_as_stl(surface, size_mm)}, facts, verdict, options)


def _is_drawn_by_elements(problem: Elasticity, design: Floats, options: PartOptions) -> bool:
    """A crisp design's objective and limits hold for its elements, and for no smoother shape."""
    return problem.thresholds and not options.threshold and bool(np.isin(design, (0, 1)).all())


def _described(
    problem: Elasticity,
    files: dict[str, bytes],
    facts: dict[str, object],
    part: _Verdict,
    options: PartOptions,
) -> Exported:
    grid = " x ".join(map(str, part.solved_on))
    name = problem.objective_label
    meaning = "f'u" if name == "compliance" else "that of the run,"
    columns = {"as_exported": part.objective, "solid_share": part.solid_share, "pieces": part.pieces}
    facts = facts | {
        "separate pieces": part.pieces,
        "share of the domain that is solid": f"{part.solid_share:.4f}",
        f"{name} of the part": f"{part.objective:.6g}, on {grid} elements",
        f"{name} is": f"{meaning} before mirroring, with the job's material and size",
    }
    warning = f"at a threshold of {options.threshold}, {part.fault}" if part.fault else ""
    return Exported(files, columns, {"Part": facts}, warning)


def _fault(loose: int, pieces: int, compliance: float, design_compliance: float, *, has_volume: bool) -> str:
    """Say why a part does not do its design's work, or give an empty string."""
    if loose:
        return f"no support holds {loose} of the part's {pieces} pieces"
    if not compliance <= _MAX_COMPLIANCE_RATIO * design_compliance:
        return f"a cut member raises the compliance from {design_compliance:.4g} to {compliance:.4g}"
    return "" if has_volume else "the densities are too even to have an outline"


def _refusal(fault: str, formats: str) -> InputError:
    return InputError(
        f"no part with this design's volume does its work, since {fault}. Run it on a finer grid or"
        f" for longer, choose an outline with --threshold, or leave out {formats} with --format"
    )


def _choose(problem: Elasticity, design: Floats, outliner: Outliner, threshold: float | None) -> _Part:
    """Give the part at `threshold`, or else a sound one with the design's volume."""
    design_compliance = problem.design_compliance(design)
    finer = _refined(problem)

    def solved(outline: Outline) -> _Part:
        shares = covered_shares(outline.shape, problem.shape, finer.width // problem.width)
        compliance, objective = finer.part_scores(shares)
        pieces, loose = (
            int(shapely.get_num_geometries(outline.shape)),
            outliner.unsupported_pieces(outline.shape),
        )
        has_area = math.isclose(outline.shape.area, outliner.design_area, rel_tol=_MAX_AREA_ERROR)
        fault = _fault(loose, pieces, compliance, design_compliance, has_volume=bool(threshold) or has_area)
        return _Part(outline, compliance, objective, (finer.width, finer.height), pieces, fault)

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
        raise _refusal(best.fault, "stl and svg")
    return best


def _refined(problem: Elasticity) -> Elasticity:
    """Give the problem on a finer grid where that is cheap, to see members and cuts under an element wide."""
    most = min(_MAX_REFINEMENT, math.isqrt(_MAX_REFINED_ELEMENTS // math.prod(problem.shape)))
    for times in range(most, 1, -1):
        with suppress(InputError):  # a load at the rim of a forced void can fall inside it on another grid
            return problem.with_shape((problem.height * times, problem.width * times))
    return problem
