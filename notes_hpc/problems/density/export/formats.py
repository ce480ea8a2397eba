"""Binary STL, legacy VTK and SVG. `element_mm` is an element's sides along x, y and any z, in millimetres."""

from collections.abc import Mapping

import meshio
import numpy as np
import shapely
import trimesh
from shapely.geometry.base import BaseGeometry

from notes_hpc.arrays import Floats
from notes_hpc.problems.density.export.surface import Surface
from notes_hpc.problems.exports import bytes_written_by


def as_stl(shape: BaseGeometry, element_mm: Floats, thickness_mm: float) -> bytes:
    """Extrude an outline, given in elements, along z."""
    triangles = shapely.orient_polygons(shapely.constrained_delaunay_triangles(shape))
    corners = shapely.get_coordinates(triangles).reshape(-1, 4, 2)[:, :3]
    points, numbers = np.unique(corners.reshape(-1, 2), axis=0, return_inverse=True)
    solid = trimesh.creation.extrude_triangulation(points, numbers.reshape(-1, 3), height=1)
    solid.apply_scale([*element_mm, thickness_mm])  # type: ignore[no-untyped-call]
    return trimesh.exchange.stl.export_stl(solid)


def surface_as_stl(surface: Surface, size_mm: Floats) -> bytes:
    """Write a solid's surface."""
    return trimesh.exchange.stl.export_stl(
        trimesh.Trimesh(surface.points * size_mm, surface.triangles, process=False)
    )


def as_vtk(by_element: Mapping[str, Floats], by_node: Mapping[str, Floats], element_mm: Floats) -> bytes:
    """Write a quadrilateral or a hexahedron for each element, with its numbers and its nodes' vectors."""
    dimensions, shape = len(element_mm), by_element["density"].shape
    nodes = np.indices([count + 1 for count in shape]).reshape(dimensions, -1).T
    row, layer = shape[-1] + 1, (shape[-1] + 1) * (shape[-2] + 1)
    corners = np.add.outer([0, layer][: dimensions - 1], [0, 1, row + 1, row]).ravel()
    cells = np.flatnonzero((nodes < shape).all(axis=1))[:, None] + corners

    def in_space(vectors: Floats) -> Floats:
        return np.pad(vectors.reshape(-1, dimensions), [(0, 0), (0, 3 - dimensions)])

    mesh = meshio.Mesh(
        in_space(nodes[:, ::-1] * element_mm),
        {"quad" if dimensions == 2 else "hexahedron": cells},
        point_data={name: in_space(np.flip(values, -3)) for name, values in by_node.items()},
        cell_data={name: [np.flip(values, -2).ravel()] for name, values in by_element.items()},
    )
    return bytes_written_by(lambda path: meshio.write(path, mesh, file_format="vtk42"))


def as_svg(shape: BaseGeometry, element_mm: Floats, size_mm: Floats) -> bytes:
    """Write an outline, given in elements, as one path with a closed loop for each piece and each hole."""
    width_mm, height_mm = size_mm
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(shape)))
    loops = (shapely.get_coordinates(ring)[:-1] * element_mm for ring in rings)
    path = "\n".join(
        "M " + " L ".join(f"{x:.8g},{height_mm - y:.8g}" for x, y in loop) + " Z" for loop in loops
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width_mm:.10g}mm" height="{height_mm:.10g}mm"'
        f' viewBox="0 0 {width_mm:.10g} {height_mm:.10g}">\n<path fill-rule="evenodd" d="{path}"/>\n</svg>\n'
    ).encode()
