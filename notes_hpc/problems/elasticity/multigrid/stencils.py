"""The stiffness matrix and its Galerkin coarsenings, as nine-point stencils, a line of nodes at a time.

Arrays are indexed (line, node, ...). A line's stencil is (3, 3, 2, 2, nodes): the neighbour's line and
node (before, same, after), the row's and the column's component, and the node. One line stays in cache
from its assembly to its share of the coarsest level, and no rank needs anything from another.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from notes_hpc.arrays import Booleans, Floats

type Lines = Iterator[tuple[int, Floats]]


def _galerkin_weights() -> Floats:
    """(coarse neighbour, fine node x its neighbour): P'AP in one dimension, for linear interpolation."""
    coarse, fine, neighbour = np.ogrid[-1:2, -1:2, -1:2]
    weights: Floats = (1 - abs(fine) / 2) * np.maximum(0, 1 - abs(fine + neighbour - 2 * coarse) / 2)
    return weights.reshape(3, 9)


_GALERKIN = _galerkin_weights()


def padded_lines[T: np.generic](
    array: np.typing.NDArray[T], lines: range, margin: int
) -> np.typing.NDArray[T]:
    """Copy `array[lines]`, with zeros for lines that it lacks and `margin` zeros at both ends of each."""
    padded = np.zeros((len(lines), array.shape[1] + 2 * margin, *array.shape[2:]), array.dtype)
    inside = array[max(lines.start, 0) : max(lines.stop, 0)]
    first = max(-lines.start, 0)
    padded[first : first + len(inside), margin : margin + array.shape[1]] = inside
    return padded


def assembled(element: Floats, young: Floats, lines: range) -> Lines:
    """Yield the stencils of `lines`, which may overhang the grid.

    `element` is the element's stiffness, indexed (line, node, component) twice.
    """
    weights = np.zeros((3, 3, 2, 2, 2, 2))  # a stencil from the four elements around its node
    for line, node in np.ndindex(2, 2):
        block = element[1 - line, 1 - node].transpose(1, 2, 0, 3)
        weights[line : line + 2, node : node + 2, :, :, line, node] = block
    from_moduli = weights.reshape(36, 4)
    moduli = padded_lines(young, range(lines.start - 1, lines.stop), margin=1)
    around = np.lib.stride_tricks.sliding_window_view(moduli, young.shape[1] + 1, axis=1)
    for row, line in enumerate(lines):
        yield line, (from_moduli @ around[row : row + 2].reshape(4, -1)).reshape(3, 3, 2, 2, -1)


def sprung(lines: Lines, springs: Floats) -> Lines:
    """Add (lines, nodes, 2) stiffnesses to the diagonal."""
    for line, stencil in lines:
        if 0 <= line < len(springs):
            stencil[1, 1, [0, 1], [0, 1]] += springs[line].T
        yield line, stencil


def supported(lines: Lines, fixed: Booleans) -> Lines:
    """Clear the rows and columns of fixed components."""
    touched = {int(line) + step for line in np.flatnonzero(fixed.any(axis=(1, 2))) for step in (-1, 0, 1)}
    for line, stencil in lines:
        if line in touched:
            free = ~padded_lines(fixed, range(line - 1, line + 2), margin=1)
            neighbours = np.lib.stride_tricks.sliding_window_view(free, fixed.shape[1], axis=1)
            stencil *= neighbours[:, :, None] & neighbours[1, 1, :, None]
        yield line, stencil


def coarsened(lines: Lines, nodes: int) -> Lines:
    """Yield P'AP for bilinear interpolation from every other node, on each coarse line that `lines` cover."""
    coarse_nodes = nodes // 2 + 1
    window: deque[Floats] = deque(maxlen=3)
    padded = np.zeros((3, 3, 4, 2 * coarse_nodes + 1))
    gathered = np.empty((3, 3, 3, 4, coarse_nodes))
    for line, stencil in lines:
        window.append(stencil)
        if line % 2 == 0 or len(window) < 3:
            continue
        merged = _GALERKIN @ np.concatenate(window).reshape(9, -1)
        padded[..., 1 : nodes + 1] = merged.reshape(3, 3, 4, nodes).swapaxes(0, 1)
        for step in range(3):
            gathered[step] = padded[..., step : step + 2 * coarse_nodes : 2]
        yield line // 2, (_GALERKIN @ gathered.reshape(9, -1)).reshape(3, 3, 2, 2, -1).swapaxes(0, 1)
