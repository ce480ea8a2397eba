"""One multigrid level: its distributed matrix, whose values PETSc shares with NumPy, and its interpolation.

Unknowns are numbered (line, node, component), and each rank owns a strip of whole lines, perhaps none.
"""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from notes_hpc.arrays import Booleans, Floats, Integers
from notes_hpc.problems.elasticity.multigrid.start import PETSc
from notes_hpc.problems.elasticity.multigrid.stencils import Lines, supported

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class _Block:
    """The CSR arrays of a strip's couplings to some of the lines, numbering columns from `origin`."""

    def __init__(self, nodes: int, steps_by_line: dict[int, tuple[int, ...]], origin: int) -> None:
        patterns = {steps: _line_pattern(nodes, steps) for steps in set(steps_by_line.values())}
        total = sum(len(patterns[steps][0]) for steps in steps_by_line.values())
        self.values = np.zeros(total)
        self.columns = np.empty(total, PETSc.IntType)
        self.row_starts = np.zeros(len(steps_by_line) * 2 * nodes + 1, PETSc.IntType)
        self.writes: dict[int, tuple[Integers, Floats]] = {}  # a line's entries in its stencil, and here
        start = 0
        for index, (line, steps) in enumerate(steps_by_line.items()):
            entries, columns, row_ends = patterns[steps]
            stop = start + len(entries)
            self.columns[start:stop] = columns + (line - origin) * 2 * nodes
            self.row_starts[1:].reshape(-1, 2 * nodes)[index] = row_ends + start
            if steps:
                self.writes[line] = entries, self.values[start:stop]
            start = stop

    @property
    def csr(self) -> tuple[Any, Any, Floats]:
        return self.row_starts, self.columns, self.values


def _line_pattern(nodes: int, line_steps: tuple[int, ...]) -> tuple[Integers, Integers, Integers]:
    """In CSR order: each entry's place in the stencil, its column within the line, and the rows' ends."""
    node, row, line_step, node_step, column = np.indices((nodes, 2, 3, 3, 2))
    entries = np.ravel_multi_index((line_step, node_step, row, column, node), (3, 3, 2, 2, nodes))
    neighbour = node + node_step - 1
    present = (neighbour >= 0) & (neighbour < nodes) & np.isin(line_step - 1, line_steps)
    columns = ((line_step - 1) * nodes + neighbour) * 2 + column
    return entries[present], columns[present], np.cumsum(present.sum(axis=(2, 3, 4)))


def _linear_interpolation(nodes: int) -> Any:
    """Each fine node is the mean of the coarse ones at half its index, rounded down and up."""
    fine = np.arange(nodes)
    places = np.r_[fine, fine], np.r_[fine // 2, (fine + 1) // 2]
    return sparse.csr_array((np.full(2 * nodes, 0.5), places))


class Level:
    """One grid's matrix, of which this rank holds the `owned` lines."""

    def __init__(self, fixed: Booleans, owned: range, communicator: "Intracomm") -> None:
        self.fixed, self.owned, self._communicator = fixed, owned, communicator
        lines, self.nodes, _ = fixed.shape
        self._sizes = len(owned) * 2 * self.nodes, fixed.size

        def steps(local: bool) -> dict[int, tuple[int, ...]]:
            return {
                line: tuple(s for s in (-1, 0, 1) if 0 <= line + s < lines and (line + s in owned) == local)
                for line in owned
            }

        local = _Block(self.nodes, steps(local=True), origin=owned.start)
        remote = _Block(self.nodes, steps(local=False), origin=0)
        self._blocks = local, remote
        self._fixed_diagonal = self._diagonal_places(np.flatnonzero(fixed[owned.start : owned.stop]))
        csr = (local.csr, remote.csr) if communicator.size > 1 else local.csr
        self.matrix = PETSc.Mat().createAIJWithArrays((self._sizes, self._sizes), csr, comm=communicator)
        self.matrix.setBlockSize(2)
        self.matrix.setOption(PETSc.Mat.Option.NO_OFF_PROC_ENTRIES, True)

    def _diagonal_places(self, rows: Integers) -> Integers:
        line, node = np.divmod(rows // 2, self.nodes)
        neighbours = 3 - (node == 0) - (node == self.nodes - 1)
        before = (line > 0) * neighbours + (node > 0)
        places: Integers = self._blocks[0].row_starts[rows] + 2 * before + rows % 2
        return places

    def coarser(self) -> Self:
        """Build the level on every other node. Where a side is odd, its last node lies outside this grid."""
        lines = len(self.fixed)
        anchors = (np.minimum(2 * np.arange(count // 2 + 1), count - 1) for count in (lines, self.nodes))
        # Fixing what its anchor fixes gives the interpolation full rank. A support between coarse
        # nodes needs nothing more: the interpolation leaves it at zero, so the coarse matrix feels it.
        fixed = self.fixed[np.ix_(*anchors)]
        start, stop = (
            len(fixed) if bound == lines else (bound + 1) // 2
            for bound in (self.owned.start, self.owned.stop)
        )
        return type(self)(fixed, range(start, stop), self._communicator)

    def interpolation_from(self, coarse: "Level") -> Any:
        """Build the bilinear interpolation from the next coarser level, with zeros at the supports."""
        strip = slice(self.owned.start, self.owned.stop)
        along_line = sparse.kron(_linear_interpolation(self.nodes), sparse.eye_array(2), format="csr")
        rows = sparse.kron(_linear_interpolation(len(self.fixed))[strip], along_line, format="csr")
        rows.data[np.repeat(self.fixed[strip].ravel(), np.diff(rows.indptr))] = 0
        rows.data[coarse.fixed.ravel()[rows.indices]] = 0
        rows.eliminate_zeros()
        csr = rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data
        return PETSc.Mat().createAIJ((self._sizes, coarse._sizes), csr=csr, comm=self._communicator)

    def record(self, lines: Lines) -> Lines:
        """Pass the stencils on with the supports applied, writing this rank's into the matrix."""
        for line, stencil in supported(lines, self.fixed):
            for block in self._blocks:
                if line in block.writes:
                    entries, values = block.writes[line]
                    stencil.take(entries, out=values, mode="wrap")  # the default mode would buffer `out`
            yield line, stencil
        self._blocks[0].values[self._fixed_diagonal] = 1
        self.matrix.assemble()  # tells PETSc that the values changed
        self.matrix.setOption(PETSc.Mat.Option.SPD, True)
