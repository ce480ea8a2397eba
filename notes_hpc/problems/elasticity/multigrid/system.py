"""A structure's equations, spread over a communicator's ranks, on every multigrid level."""

from collections import deque
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.multigrid.levels import Level
from notes_hpc.problems.elasticity.multigrid.start import PETSc
from notes_hpc.problems.elasticity.multigrid.stencils import assembled, coarsened, sprung
from notes_hpc.problems.elasticity.strain import unit_energies
from notes_hpc.problems.elasticity.structure import CORNERS, Structure, element_stiffness

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class System:
    """The matrices and vectors of one structure, in strips of lines, one strip to a rank.

    Lines of nodes run along the shorter side, so that the strips touch as little as they can.
    """

    def __init__(self, structure: Structure, communicator: "Intracomm", levels: int) -> None:
        self.communicator = communicator
        self._line_axis = int(structure.width > structure.height)
        fixed = self._by_line(structure.fixed)
        bounds = np.arange(communicator.size + 1) * len(fixed) // communicator.size
        self._counts = np.diff(bounds) * fixed[0].size
        self._owned = owned = range(*bounds[communicator.rank : communicator.rank + 2])
        self.loads = structure.loads  # of the next solve
        self._springs = None if structure.springs is None else self._by_line(structure.springs)

        self.levels = [Level(fixed, owned, communicator)]  # finest first
        for _ in range(levels - 1):
            self.levels.append(self.levels[-1].coarser())
        self.interpolations = [fine.interpolation_from(coarse) for fine, coarse in pairwise(self.levels)]
        self.solution, self.load = self.levels[0].matrix.createVecs()

        corners = sorted(range(4), key=lambda corner: CORNERS[corner][:: -1 if self._line_axis else 1])
        self._poisson_ratio, element = structure.poisson_ratio, element_stiffness(structure.poisson_ratio)
        self._element = element.reshape(4, 2, 4, 2)[corners][:, :, corners].reshape((2,) * 6)

        following = fixed[owned.stop : owned.stop + 1].size
        indices = PETSc.IS().createStride(following, owned.stop * fixed[0].size, 1, comm=PETSc.COMM_SELF)
        self._following_line = PETSc.Vec().createSeq(following, comm=PETSc.COMM_SELF)
        self._fetch_following_line = PETSc.Scatter().create(
            self.solution, indices, self._following_line, None
        )

    def _by_line[T: np.generic](self, array: np.typing.NDArray[T]) -> np.typing.NDArray[T]:
        """A view indexed (line, node) of one indexed (row, column), or the reverse."""
        return array.swapaxes(0, self._line_axis)

    def assemble(self, young: Floats) -> None:
        """Write every level's matrix for these (height, width) moduli."""
        # A line of the level that is `depth` halvings down draws on the fine lines within 2^depth of it.
        reach = [(level.owned, 2**depth) for depth, level in enumerate(self.levels)]
        first = min((owned.start - 1) * spacing + 1 for owned, spacing in reach)
        stop = max(owned.stop * spacing for owned, spacing in reach)
        lines = assembled(self._element, self._by_line(young), range(first, stop))
        lines = self.levels[0].record(lines if self._springs is None else sprung(lines, self._springs))
        for fine, coarse in pairwise(self.levels):
            lines = coarse.record(coarsened(lines, fine.nodes))
        deque(lines, maxlen=0)

    def set_load(self, case: int) -> None:
        """Put one load case's forces in `load`."""
        load = self._as_lines(self.load.array)
        load[:] = self._by_line(self.loads[case])[self._owned.start : self._owned.stop]
        load[self.levels[0].fixed[self._owned.start : self._owned.stop]] = 0

    def _as_lines(self, values: Any) -> Floats:
        lines: Floats = values.reshape(-1, self.levels[0].nodes, 2)
        return lines

    def energy(self, young: Floats) -> float:
        """Compute u'Ku from the elements' strains, which is free of the assembled matrix's rounding."""
        self._fetch_following_line(self.solution, self._following_line)
        moduli = self._by_line(self._by_line(young)[self._owned.start : self._owned.stop])
        energy = 0.0
        if moduli.size:
            parts = [self._by_line(self._as_lines(v.array_r)) for v in (self.solution, self._following_line)]
            nodes = np.ascontiguousarray(np.concatenate(parts, axis=self._line_axis))
            energy = float(np.sum(moduli * unit_energies(nodes, self._poisson_ratio)))
        if self._springs is not None:
            own = self._springs[self._owned.start : self._owned.stop]
            energy += float(np.sum(own * self._as_lines(self.solution.array_r) ** 2))
        return float(sum(self.communicator.allgather(energy)))

    def gather_solution(self) -> Floats:
        """Give the (height + 1, width + 1, 2) displacements on every rank."""
        whole = np.empty(self.levels[0].fixed.shape)
        self.communicator.Allgatherv(self.solution.array_r, (whole, self._counts))
        return self._by_line(whole)
