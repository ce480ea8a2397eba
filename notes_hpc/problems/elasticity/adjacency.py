"""Which nodes and elements of a grid touch each other, in two dimensions or three."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from notes_hpc.arrays import Booleans, Floats


def spread[Array: np.ndarray[Any, Any]](values: Array, axes: Sequence[int]) -> Array:
    """Add each cell's value to both of its ends, along each of `axes`."""
    total: Any = values
    for axis in axes:
        before, shape = (slice(None),) * axis, list(total.shape)
        shape[axis] += 1
        cells, total = total, np.zeros(shape, values.dtype)
        total[*before, :-1] = cells
        total[*before, 1:] += cells
    return total  # type: ignore[no-any-return]


def gathered(by_node: Floats) -> Floats:
    """Sum the values at each element's nodes. This is the transpose of `spread` along every axis."""
    return spread(by_node, range(by_node.ndim))[(slice(1, -1),) * by_node.ndim]


def elements_around(elements: Booleans) -> np.typing.NDArray[np.uint8]:
    """Count the marked elements that touch each node."""
    return spread(elements.view(np.uint8), range(elements.ndim))


def elements_touching(nodes: Booleans) -> Booleans:
    """Mark the elements that have a marked node."""
    return elements_around(nodes)[(slice(1, -1),) * nodes.ndim] > 0
