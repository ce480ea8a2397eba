"""The NOTES paper's training beams: pixel L-BFGS optima, each started from an erosion of the last."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from notes_hpc.arrays import Floats, Singles
from notes_hpc.problems.dataset import Count, DatasetRecipe, Samples
from notes_hpc.problems.elasticity.beam import BeamPhysics
from notes_hpc.problems.elasticity.data.recipes import Side, Volume
from notes_hpc.problems.optimisers import lbfgs
from notes_hpc.problems.recipes.paper import PAPER_SCHEDULE

_TOLERANCE = 1e-5
_RESTART_LOGIT = 4.0  # of solid in an eroded design, and minus that of void
_STEP_COST_SOLVES = 3
_NEIGHBOURS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], dtype=bool)


class PaperBeamRecipe(DatasetRecipe):
    """The paper's training beams. Each batch is one chain of optima, from a random start."""

    revision: ClassVar[int] = 2
    training_defaults: ClassVar[Mapping[str, Any]] = {
        **PAPER_SCHEDULE,
        "latent_size": 60,
        "validation_fraction": 0.2,
        # The paper gives only the size, 1.6 million parameters.
        "branch_widths": (512, 512, 512),
        "trunk_widths": (512, 512, 512),
        "basis_size": 512,
    }

    recipe: Literal["paper"] = "paper"
    batches: PositiveInt = 78
    designs_per_batch: Count = 11
    width: Side = 192
    height: Side = 64
    volume: Volume = 0.4
    solves: Count = 100  # the most for each design, each with a gradient

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.designs_per_batch, self.height, self.width

    def batch_seconds(self) -> float:
        return _STEP_COST_SOLVES * self.designs_per_batch * self.solves * self._beam().cost().seconds

    def generate(self, batch: int) -> Samples:
        beam = self._beam()

        def loss(logits: Floats) -> tuple[float, Floats]:
            compliances, gradients = beam.evaluate_logits_with_gradient(logits.reshape(1, *beam.shape))
            return float(compliances[0]), gradients.ravel()

        start = np.random.default_rng([self.seed, batch]).standard_normal(beam.shape)
        chain = []
        for _ in range(self.designs_per_batch):
            logits = lbfgs(loss, start.ravel(), steps=self.solves, tolerance=_TOLERANCE).vector
            chain.append(beam.fractions(logits.reshape(beam.shape)))
            start = _RESTART_LOGIT * (2 * _eroded(chain[-1]) - 1)
        compliances = beam.evaluate([beam.filtered(fractions) for fractions in chain])
        volumes = np.full(len(chain), self.volume)
        return Samples(np.array(chain, np.float32), compliances, np.arange(len(chain)), {"volume": volumes})

    def variants(self, designs: Singles) -> list[Singles]:
        return [
            np.array([_eroded(design) for design in designs]),
            np.array([1 - _eroded(1 - design) for design in designs]),
        ]

    def _beam(self) -> BeamPhysics:
        return BeamPhysics(width=self.width, height=self.height, volume=self.volume)


def _eroded[Design: (Floats, Singles)](design: Design) -> Design:
    """By one element."""
    from scipy.ndimage import grey_erosion

    eroded: Design = grey_erosion(design, footprint=_NEIGHBOURS)
    return eroded
