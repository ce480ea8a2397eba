"""One rank's part of a grid: a slab of whole planes, whose end planes it shares with its neighbours."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from notes_hpc.arrays import Booleans, Integers
from notes_hpc.numerics.lanes import VECTOR_BYTES
from notes_hpc.problems.elasticity.solid.cost import coarsened
from notes_hpc.problems.elasticity.solid.kernels import BLOCK

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_VALUES_AT_ONCE = 2**19  # MPI makes a copy of what it adds up


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """Make an array of zeros that begins on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + VECTOR_BYTES, np.uint8)
    return raw[-raw.ctypes.data % VECTOR_BYTES :][:size].view(dtype).reshape(shape)


class Team:
    """The ranks that share a solve, or this process alone, and the planes of elements that each has.

    Slabs end on planes of the coarsest grid. With more ranks than those, the last ranks get none.
    """

    def __init__(self, communicator: "Intracomm | None", planes: int, halvings: int) -> None:
        self.communicator = communicator if communicator and communicator.size > 1 else None
        self.rank, self.size = (communicator.rank, communicator.size) if communicator else (0, 1)
        (coarsest,) = coarsened((planes,), halvings)
        self.working = min(self.size, coarsest)
        ends = [
            min(rank * coarsest // self.working << halvings, planes) for rank in (self.rank, self.rank + 1)
        ]
        self.planes = range(*ends)

    def total(self, values: Any) -> Any:
        """Add up a number or a small array over the ranks, in an order that gives each the same bits."""
        return sum(self.communicator.allgather(values)) if self.communicator else values

    def fill_in(self, array: Any) -> None:
        """Complete an array of which each rank has written its own part, and left the rest at zero."""
        if self.communicator:
            from mpi4py.MPI import IN_PLACE

            flat = array.reshape(-1, copy=False)
            for start in range(0, len(flat), _VALUES_AT_ONCE):
                self.communicator.Allreduce(IN_PLACE, flat[start : start + _VALUES_AT_ONCE])


class Slab:
    """The layout of this rank's fields on one grid.

    Displacements are the same on both sides of a shared plane. So are forces, until `disown` leaves them to
    the later rank alone, after which a sum over ranks counts each node once.
    """

    def __init__(self, team: Team, elements: tuple[int, ...], halvings: int) -> None:
        self.team = team
        (self.first_plane,) = coarsened((team.planes.start,), halvings)
        self.nodes = tuple(count + 1 for count in coarsened((len(team.planes), *elements[1:]), halvings))
        self.steps = self.nodes[1] * self.nodes[2], self.nodes[2]
        self.margin = (sum(self.steps) // BLOCK + 1) * BLOCK
        self.starts: Integers = np.arange(self.margin, self.margin + math.prod(self.nodes), BLOCK)
        self.length = 2 * self.margin + len(self.starts) * BLOCK
        first, end = self.margin, self.margin + math.prod(self.nodes)
        self.last_plane = slice(end - self.steps[0], end)
        sides = {team.rank - 1: slice(first, first + self.steps[0]), team.rank + 1: self.last_plane}
        self._shared = {
            rank: plane for rank, plane in sides.items() if rank >= 0 and max(rank, team.rank) < team.working
        }

    def field(self, dtype: Any) -> Any:
        """Make a (3, length) field of zeros."""
        return aligned_zeros((3, self.length), dtype)

    def on_nodes(self, field: Any) -> Any:
        """Give a (..., *nodes) view of a (..., length) array."""
        inner = field[..., self.margin : self.margin + math.prod(self.nodes)]
        return inner.reshape(*field.shape[:-1], *self.nodes)

    def part_of(self, whole: Any) -> Any:
        """Give a view of this rank's planes in a (3, *nodes) array of the whole grid."""
        return whole[:, self.first_plane : self.first_plane + self.nodes[0]]

    def disown(self, field: Any) -> None:
        """Clear the last plane, if another rank owns it."""
        if self.team.rank != self.team.working - 1:
            field[:, self.last_plane] = 0

    def add_shared(self, field: Any) -> None:
        """Add the neighbours' values on the shared planes to this rank's."""
        if communicator := self.team.communicator:
            sent = {rank: field[:, plane].copy() for rank, plane in self._shared.items()}
            requests = [communicator.Isend(values, rank) for rank, values in sent.items()]
            for rank, plane in self._shared.items():
                communicator.Recv(received := np.empty_like(sent[rank]), rank)
                field[:, plane] += received
            for request in requests:
                request.Wait()

    def starts_of(self, is_marked: Booleans) -> Integers:
        """List the blocks that hold a marked node."""
        return self.starts[is_marked[self.margin : -self.margin].reshape(-1, BLOCK).any(axis=1)]
