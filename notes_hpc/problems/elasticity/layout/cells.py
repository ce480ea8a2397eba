"""Regions and starting designs from files.

What a file gives on the job's grid is kept as text in the settings. So a run's id follows the file's content,
and workers, reports and exports need no file.
"""

import base64
import io
import math
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from notes_hpc.arrays import Booleans, Floats
from notes_hpc.errors import InputError
from notes_hpc.numerics.resampling import resampled
from notes_hpc.problems.elasticity.layout.shapes import Grid
from notes_hpc.settings import locate_file, read_file

_MAX_STL_BYTES = 50 * 10**6
_MAX_CELLS = 2**26
_MAX_STRETCH = 1.02  # of a picture's proportions
_NUDGE_ELEMENTS = 1.234e-5  # keeps the elements' centres off the vertices of a mesh with round coordinates


def packed(values: Floats | Booleans) -> str:
    """Write an array of values in [0, 1] as text, to 8 bits."""
    content = zlib.compress(np.rint(255 * values).astype(np.uint8).tobytes())
    return f"{'x'.join(map(str, values.shape))}:{base64.b64encode(content).decode()}"


def unpacked(text: str, shape: tuple[int, ...]) -> Floats:
    """Read the result of `packed`, on a grid of `shape`."""
    try:
        sides, content = text.split(":")
        own = [int(side) for side in sides.split("x")]
        raw = zlib.decompressobj().decompress(base64.b64decode(content), _MAX_CELLS)
        return resampled(np.frombuffer(raw, np.uint8).reshape(1, *own) / 255, shape)[0]  # type: ignore[no-any-return]
    except (ValueError, zlib.error):
        raise InputError("the cells that stand for a file are damaged: give only the file") from None


def read_start(name: str, shape: tuple[int, ...]) -> str:
    """Read one design, on this grid or on a finer or coarser one, and pack it."""
    from notes_hpc.files.designs import read_designs

    path = locate_file(name)
    designs = read_designs(
        path, shape, any_size=True, **({"solid": "black"} if _is_picture(path) else {})
    ).designs
    if len(designs) != 1:
        raise InputError(f"{name} holds {len(designs)} designs, and a start is one")
    return packed(resampled(designs, shape)[0])


def read_region(name: str, grid: Grid) -> str:
    """Mark the elements under the black of a PNG or inside an STL, and pack them."""
    path, is_plane = locate_file(name), len(grid.shape) == 2
    if path.suffix.lower() != (".png" if is_plane else ".stl"):
        raise InputError(f"a region's file is a PNG in a 2D job and an STL in a 3D one, not {name}")
    if not is_plane:
        return _inside_mesh(read_file(path, "STL file", _MAX_STL_BYTES), name, grid)
    from notes_hpc.files.picture import read_picture

    fills = read_picture(path, "black")
    if abs(math.log(fills.shape[1] / fills.shape[0] * grid.size[1] / grid.size[0])) > math.log(_MAX_STRETCH):
        raise InputError(f"{name} covers the whole domain, so its pixels must be in the proportion of size")
    return packed(resampled(fills[None], grid.shape)[0] >= 0.5)


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() == ".png"


@lru_cache(maxsize=8)  # every point of a sweep asks again
def _inside_mesh(content: bytes, name: str, grid: Grid) -> str:
    """Count, with their signs, the faces that a ray along x crosses on its way to each element's centre."""
    import trimesh

    try:
        mesh: Any = trimesh.load_mesh(io.BytesIO(content), "stl")
    except ValueError as error:
        raise InputError(f"{name} is damaged, or not an STL file ({error})") from None
    # Closed means that each edge is run as often one way as the other, so bodies may touch.
    there, back = (
        np.sort(mesh.edges @ order) for order in ([len(mesh.vertices), 1], [1, len(mesh.vertices)])
    )
    if not (len(mesh.faces) and np.array_equal(there, back)):
        raise InputError(f"{name} is not an STL of a closed surface, so it has no inside")
    mesh.vertices = mesh.vertices * np.divide(grid.counts, grid.size) - 0.5 + _NUDGE_ELEMENTS
    depth, height, width = grid.shape
    changes, rows = np.zeros((depth, height, width + 1), np.int16), np.arange(height)
    cut: Any = trimesh.intersections.mesh_plane
    for layer in range(depth):
        segments, faces = cut(mesh, (0, 0, 1), (0, 0, layer), return_faces=True)
        (x0, y0, _), (x1, y1, _) = segments.transpose(1, 2, 0)
        one, row = np.nonzero((y0[:, None] > rows) != (y1[:, None] > rows))
        x = x0[one] + (row - y0[one]) * (x1 - x0)[one] / (y1 - y0)[one]
        signs = np.sign(mesh.face_normals[faces[one], 0]).astype(np.int16)
        np.add.at(changes[layer], (height - 1 - row, np.ceil(x).clip(0, width).astype(int)), signs)
    return packed(changes.cumsum(axis=2, dtype=np.int16)[..., :-1] != 0)
