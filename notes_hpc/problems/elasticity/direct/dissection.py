"""Geometric nested dissection of a grid: the part of the direct solver's plan that no design changes."""

from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Integers
from notes_hpc.problems.elasticity.structure import CORNERS

TILE = 8  # fronts are stored and computed in square tiles of this many unknowns
LEAF_ELEMENTS = 20


class Dissection(NamedTuple):
    """Boxes of elements, children before parents. A node's rank is its place in the elimination order."""

    ranks: Integers  # of each node, flat

    # For each box:
    children: Integers  # (boxes, 2), -1 in a leaf
    rank_ends: Integers  # it eliminates the nodes below this rank that its children leave
    update_starts: Integers  # where its Schur complement waits for its parent
    element_starts: Integers  # (boxes + 1,) into `elements`
    node_starts: Integers  # (boxes + 1,) into `leaf_nodes`

    # Leaf after leaf:
    elements: Integers
    leaf_nodes: Integers  # ranks, ascending within a leaf
    corners: Integers  # (elements, 4): places in the leaf's nodes

    # Room that is enough for any design:
    front_unknowns: int
    front_nodes: int  # summed over the fronts
    factor_values: int
    update_values: int


def dissect(width: int, height: int) -> Dissection:
    """Plan the elimination of a grid, by halving it until each box has few elements."""
    owners = np.empty((height + 1, width + 1), dtype=np.int64)  # the box that eliminates each node
    leaves = np.empty((height, width), dtype=np.int64)
    boxes: list[tuple[int, int, int, int]] = []

    def visit(top: int, bottom: int, left: int, right: int, slot: int) -> int:
        """Siblings keep their updates in neighbouring slots, which all boxes of one depth share."""
        # Nodes on the box's rim belong to a larger box, unless the grid ends there.
        rows = slice(top + (top > 0), bottom + (bottom == height))
        columns = slice(left + (left > 0), right + (right == width))
        inner = (rows.stop - rows.start) * (columns.stop - columns.start)
        rim = (bottom - top + 1) * (right - left + 1) - inner
        below = slot // 2 * 2 + 2
        first = second = -1
        if (bottom - top) * (right - left) <= LEAF_ELEMENTS:
            leaves[top:bottom, left:right] = len(boxes)
        elif right - left >= bottom - top:
            cut = (left + right) // 2
            first, second = visit(top, bottom, left, cut, below), visit(top, bottom, cut, right, below + 1)
            columns = slice(cut, cut + 1)
        else:
            cut = (top + bottom) // 2
            first, second = visit(top, cut, left, right, below), visit(cut, bottom, left, right, below + 1)
            rows = slice(cut, cut + 1)
        owners[rows, columns] = len(boxes)
        boxes.append((first, second, rim, slot))
        return len(boxes) - 1

    visit(0, height, 0, width, 0)
    table = np.array(boxes)
    children, rims, slots = np.ascontiguousarray(table[:, :2]), table[:, 2], table[:, 3]
    pivots = np.bincount(owners.ravel(), minlength=len(boxes))
    ranks = np.empty(owners.size, dtype=np.int64)
    ranks[np.argsort(owners, axis=None, kind="stable")] = np.arange(owners.size)

    elements = np.argsort(leaves, axis=None, kind="stable")
    homes, every_box = leaves.ravel()[elements], np.arange(len(boxes) + 1)
    top_lefts = elements + elements // width
    corner_ranks = ranks[top_lefts[:, None] + [row * (width + 1) + column for row, column in CORNERS]]
    keys, places = np.unique(homes[:, None] * ranks.size + corner_ranks, return_inverse=True)
    node_starts = np.searchsorted(keys, every_box * ranks.size)

    pivot_room, rim_room = (-(-2 * count // TILE) * TILE for count in (pivots, rims))
    slot_values = np.zeros(slots.max() + 1, dtype=np.int64)
    np.maximum.at(slot_values, slots, rim_room * (rim_room + TILE))
    return Dissection(
        ranks=ranks,
        children=children,
        rank_ends=np.cumsum(pivots),
        update_starts=(np.cumsum(slot_values) - slot_values)[slots],
        element_starts=np.searchsorted(homes, every_box),
        node_starts=node_starts,
        elements=elements,
        leaf_nodes=keys % ranks.size,
        corners=places - node_starts[homes, None],
        front_unknowns=int((pivot_room + rim_room).max()),
        front_nodes=int((pivots + rims).sum()),
        factor_values=int((pivot_room * (pivot_room + TILE) // 2 + 2 * pivots * rim_room).sum()),
        update_values=int(slot_values.sum()),
    )
