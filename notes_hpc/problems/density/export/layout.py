"""STL and VTK files of a design whose physics is not known, such as that of a user's own problem.

The last axis is x. The one before it is y, with row 0 at the top as in a picture, and any before that is z.
"""

from collections.abc import Collection

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.density.export.contours import Contours, tidied
from notes_hpc.problems.density.export.formats import as_stl, as_vtk, surface_as_stl
from notes_hpc.problems.density.export.options import LayoutOptions
from notes_hpc.problems.density.export.surface import surface_of
from notes_hpc.problems.exports import Exported


def export_layout(design: Floats, formats: Collection[str], options: LayoutOptions) -> Exported:
    """Make the files of a design in [0, 1] that has at most three axes. By default a cell is 1 mm wide."""
    cells = np.atleast_2d(design)
    cell_mm = np.full(cells.ndim, (options.width_mm or cells.shape[-1]) / cells.shape[-1])
    size_mm = cell_mm * cells.shape[::-1]
    facts: dict[str, object] = {"size_mm": " x ".join(f"{side:g}" for side in size_mm)}
    files = {"vtk": as_vtk({"density": cells}, {}, cell_mm)} if "vtk" in formats else {}
    if "stl" not in formats:
        return Exported(files, {}, {"The layout": facts})
    if cells.ndim == 2:
        facts["thickness_mm"] = thickness_mm = options.thickness_mm or float(size_mm.min()) / 10
        outline = tidied(Contours(cells).denser_than(options.threshold))
        if fill := outline.area / cells.size:
            files["stl"] = as_stl(outline, cell_mm, thickness_mm)
    else:
        surface = surface_of(cells - options.threshold)
        if fill := surface.volume_share:
            files["stl"] = surface_as_stl(surface, size_mm)
    columns = {"fill": float(cells.mean()), "fill_of_stl": fill}
    warning = (
        "" if fill else f"no cell is denser than {options.threshold:g}, so there is no STL: lower --threshold"
    )
    return Exported(
        files, columns, {"The layout": facts | {"threshold": options.threshold} | columns}, warning
    )
