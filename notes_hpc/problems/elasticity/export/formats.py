"""Binary STL, legacy VTK and SVG. `element_mm` is an element's width and height, in millimetres."""

import meshio
import numpy as np
import shapely
import trimesh
from shapely.geometry.base import BaseGeometry

from notes_hpc.arrays import Floats
from notes_hpc.problems.exports import bytes_written_by


def as_stl(shape: BaseGeometry, element_mm: Floats, thickness_mm: float) -> bytes:
    """Extrude an outline, given in elements, along z."""
    triangles = shapely.orient_polygons(shapely.constrained_delaunay_triangles(shape))
    corners = shapely.get_coordinates(triangles).reshape(-1, 4, 2)[:, :3]
    points, numbers = np.unique(corners.reshape(-1, 2), axis=0, return_inverse=True)
    solid = trimesh.creation.extrude_triangulation(points, numbers.reshape(-1, 3), height=1)
    solid.apply_scale([*element_mm, thickness_mm])  # type: ignore[no-untyped-call]
    return trimesh.exchange.stl.export_stl(solid)


def as_vtk(densities: Floats, element_mm: Floats) -> bytes:
    """Write (height, width) densities as a quadrilateral for each element."""
    rows, columns = densities.shape
    y, x = np.indices((rows + 1, columns + 1)).reshape(2, -1)
    points = np.column_stack([x * element_mm[0], y * element_mm[1], np.zeros(len(x))])
    quads = np.flatnonzero((x < columns) & (y < rows))[:, None] + [0, 1, columns + 2, columns + 1]
    mesh = meshio.Mesh(points, {"quad": quads}, cell_data={"density": [densities[::-1].ravel()]})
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
