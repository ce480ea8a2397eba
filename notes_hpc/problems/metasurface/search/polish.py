"""The end of a descent: a binary design that keeps the limits, and changes to the cells at its edges."""

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.metasurface.physics import SurfacePhysics
from notes_hpc.problems.optimisers import Loss

_FIRST_MOVES = 8
_OTHER_LEVELS = (-0.02, 0.02)  # of the filtered field
_RUINED_SHARE = 0.15  # of the grey design's loss


class Polish:
    """A design that is painted from a field and then retouched. `loss_of` takes and gives (x, y) arrays."""

    def __init__(self, problem: SurfacePhysics, loss_of: Loss, field: Floats, grey_loss: float) -> None:
        self._painter, self._loss_of, self._moves = problem.painter, loss_of, _FIRST_MOVES
        [self.design] = problem.project([field])
        self.loss, self._gradient = loss_of(self.design)
        # The painter must either cut or widen a narrow neck, and a slightly different level may tip it.
        if self.loss > grey_loss + _RUINED_SHARE * abs(grey_loss):
            for level in _OTHER_LEVELS:
                self._try(problem.project([field - level])[0])

    def retouch(self, steps: int) -> None:
        """Change the edge cells that the gradient favours, as far as the limits allow."""
        for _ in range(steps):
            design = self.design
            on_edge = sum(np.roll(design, shift, axis) != design for shift in (-1, 1) for axis in (0, 1)) > 0
            trial = self._painter.retouched(design, -self._gradient * on_edge, self._moves)
            if np.array_equal(trial, design):
                return
            if self._try(trial):
                self._moves += 1
            elif self._moves > 1:
                self._moves //= 2
            else:  # so that the next step tries another move
                self._gradient = self._gradient * (trial == design)

    def follow(self, loss_of: Loss) -> None:
        """Carry on under another loss, such as a finer solve's."""
        self._loss_of, self._moves = loss_of, _FIRST_MOVES // 2
        self.loss, self._gradient = loss_of(self.design)

    def _try(self, trial: Floats) -> bool:
        loss, gradient = self._loss_of(trial)
        if is_better := loss < self.loss:
            self.design, self.loss, self._gradient = trial, loss, gradient
        return is_better
