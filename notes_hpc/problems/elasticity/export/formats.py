"""Binary STL, legacy VTK and SVG. Lengths are in millimetres."""

from collections.abc import Iterator

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.export.section import Section

_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def as_stl(section: Section, thickness_mm: float) -> bytes:
    """The section, extruded along z."""
    points, triangles, outline = section
    above = len(points)
    vertices = np.column_stack([np.tile(points, (2, 1)), np.repeat([0, thickness_mm], above)])
    start, end = outline.T
    walls = np.column_stack([start, end, end + above, start, end + above, start + above]).reshape(-1, 3)
    corners = vertices[np.concatenate([triangles[:, ::-1], triangles + above, walls])]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facets = np.zeros(len(corners), _FACET)
    facets["corners"], facets["normal"] = corners, normals / np.linalg.norm(normals, axis=1, keepdims=True)
    return b"notes-hpc, in mm".ljust(80) + len(facets).to_bytes(4, "little") + facets.tobytes()


def as_vtk(densities: Floats, element_mm: float) -> bytes:
    rows, columns = densities.shape
    header = [
        "# vtk DataFile Version 3.0",
        "notes-hpc, in mm",
        "BINARY",
        "DATASET STRUCTURED_POINTS",
        f"DIMENSIONS {columns + 1} {rows + 1} 1",
        "ORIGIN 0 0 0",
        f"SPACING {element_mm} {element_mm} {element_mm}",
        f"CELL_DATA {densities.size}",
        "SCALARS density double 1",
        "LOOKUP_TABLE default\n",
    ]
    return "\n".join(header).encode() + densities[::-1].astype(">f8").tobytes() + b"\n"


def as_svg(section: Section, width_mm: float, height_mm: float) -> bytes:
    """One path, with a closed loop for each piece and each hole."""
    places = [f"{x:.8g},{height_mm - y:.8g}" for x, y in section.points[section.outline[:, 0]].tolist()]
    place_of = dict(zip(section.outline[:, 0].tolist(), places, strict=True))
    path = "\n".join(f"M {' L '.join(place_of[point] for point in loop)} Z" for loop in _loops(section))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width_mm:.10g}mm" height="{height_mm:.10g}mm"'
        f' viewBox="0 0 {width_mm:.10g} {height_mm:.10g}">\n<path fill-rule="evenodd" d="{path}"/>\n</svg>\n'
    ).encode()


def _loops(section: Section) -> Iterator[list[int]]:
    following = dict(section.outline.tolist())
    while following:
        loop = list(following.popitem())
        while loop[-1] != loop[0]:
            loop.append(following.pop(loop[-1]))
        yield loop[:-1]
