"""Local search for any problem with gradients: L-BFGS on the logits."""

from collections.abc import Sequence

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.optimisers import Found, Solves
from notes_hpc.problems.refining import Refiner
from notes_hpc.search.descent import descend_by_lbfgs

_SOFT_LOGIT = 2.5  # beyond it, a sigmoid passes too little gradient for an edge to move
_BLUR_SIDES = (0.005, 0.04)
_TOLERANCE = 1e-5
_SAME_SHARE = 0.005  # of the cells


class PixelRefiner(Refiner):
    def start(self, logits: Floats) -> Floats:
        return np.clip(logits, -_SOFT_LOGIT, _SOFT_LOGIT)

    def offspring(self, random: np.random.Generator, parent: Floats, partners: Sequence[Floats]) -> Floats:
        from scipy.ndimage import gaussian_filter

        spread = random.uniform(*_BLUR_SIDES) * max(parent.shape)
        noise = gaussian_filter(random.standard_normal(parent.shape), spread)
        noise *= random.random() / np.sqrt(np.mean(noise**2))
        return np.asarray(gaussian_filter(self.start(parent), spread) + noise)

    def same(self, one: Floats, other: Floats) -> bool:
        return bool(abs(np.tanh(one / 2) - np.tanh(other / 2)).mean() / 2 < _SAME_SHARE)

    def descend(self, solves: Solves, start: Floats, rival: float) -> Found:
        found = descend_by_lbfgs(solves, "pixels", start.ravel(), _TOLERANCE)
        return Found(found.vector.reshape(start.shape), found.loss)
