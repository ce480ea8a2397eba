"""A structure as a solid, an outline and a field of densities."""

from collections.abc import Collection

import numpy as np
from pydantic import Field

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.base import Metrics
from notes_hpc.problems.elasticity.described import ElasticStructure
from notes_hpc.problems.elasticity.exchange.formats import as_stl, as_svg, as_vtk
from notes_hpc.problems.elasticity.exchange.section import section_of
from notes_hpc.problems.elasticity.problem import Elasticity
from notes_hpc.problems.exchange import Exchange, Exported, Sheet
from notes_hpc.settings import Settings


class PartOptions(Settings):
    mirror: bool = False
    width_mm: float | None = Field(default=None, ge=1e-6, le=1e9)  # of what was solved, before mirroring
    thickness_mm: float | None = Field(default=None, ge=1e-6, le=1e9)
    threshold: float = Field(default=0.5, gt=0, lt=1)


class StructureExchange(Exchange[Elasticity]):
    regrids = True
    formats = ("stl", "vtk", "svg")
    options = PartOptions

    def on_grid(self, shape: tuple[int, ...]) -> Elasticity:
        return type(self.problem)(**dict(self.problem) | {"height": shape[0], "width": shape[1]})

    def export(self, design: Floats, formats: Collection[str], options: PartOptions) -> Exported:
        if not formats:
            return Exported({}, {}, {})
        problem = self.problem
        own_width = problem.size[0] if isinstance(problem, ElasticStructure) else problem.width
        element_mm = (options.width_mm or own_width) / problem.width
        whole = self._mirrored(design) if options.mirror else design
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
        columns = self._cut(design, whole, options.threshold)
        part |= {
            "outline": f"where the density, linear between the elements' centres, is {options.threshold:g}",
            "separate pieces": columns["pieces"],
            "share of the elements that are solid": f"{columns['solid_share']:.4f}",
            "compliance with those solid and the rest void": f"{columns['as_exported']:.6g}",
            "compliance is": "f'u before mirroring, in plane stress, at unit modulus and thickness",
        }
        return Exported(files, columns, sheet)

    def _mirrored(self, design: Floats) -> Floats:
        edges = self.problem.symmetry_edges
        if not edges:
            raise InputError("no edge of this structure is a plane of symmetry, so it has no mirrored half")
        rows, columns = design.shape
        added = [(rows * ("top" in edges), rows * ("bottom" in edges))]
        added += [(columns * ("left" in edges), columns * ("right" in edges))]
        return np.pad(design, added, mode="symmetric")

    def _cut(self, design: Floats, whole: Floats, threshold: float) -> Metrics:
        """What becomes of the design once no element is grey."""
        from scipy.ndimage import label

        solid = (design >= threshold).astype(np.float64)
        # A store is often exported away from the cluster, so PETSc is used only if the grid needs it.
        alone = type(self.problem)(**dict(self.problem) | {"solver": "auto", "ranks": 1})
        alone.check_installed()
        return {
            "as_exported": float(alone.evaluate(solid[None])[0]),
            "solid_share": float(solid.mean()),
            "pieces": int(label(whole >= threshold, np.ones((3, 3)))[1]),
        }
