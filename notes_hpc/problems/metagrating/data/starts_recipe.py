"""Training designs for a grating that is more than a plain deflector: optima of that very problem."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import PositiveInt

from notes_hpc.arrays import Singles
from notes_hpc.problems.dataset import Count, DatasetRecipe, Samples
from notes_hpc.problems.metagrating.data.walk_recipe import GratingRecipe
from notes_hpc.problems.metagrating.geometry import aligned
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.optimisers import Options
from notes_hpc.settings import digest

_KEPT_SHARE = 0.5  # of each batch's starts: the best ones
_SOLVES_PER_START = 150  # roughly


class StartsRecipe(DatasetRecipe):
    """Descends from random ridges as `topopt` does, and keeps the better half of the designs."""

    periodic: ClassVar[bool] = True
    training_defaults: ClassVar[Mapping[str, Any]] = {
        **GratingRecipe.training_defaults,
        "latent_size": 32,
        "steps": 6000,
    }

    batches: PositiveInt = 16
    starts: Count = 32  # in each batch

    _problem: GratingPhysics

    @classmethod
    def of(cls, problem: GratingPhysics, /, **table: Any) -> Self:
        """Build the recipe of a job's [dataset] table for its problem."""
        recipe = cls(**table)
        recipe._problem = problem.coarse() or problem
        return recipe

    def identity(self) -> dict[str, Any]:
        made_for = digest({"revision": self._problem.revision, "settings": self._problem.identity()})
        return super().identity() | {"made_for": made_for}

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.starts, self._problem.cells

    def batch_seconds(self) -> float:
        return self.starts * _SOLVES_PER_START * self._problem.corners * self._problem.cost().seconds

    def align(self, designs: Singles) -> Singles:
        # Rolling a design changes its orders' phases, on which a merit may depend.
        return designs if self._problem.has_own_merit else np.array([aligned(design) for design in designs])

    def generate(self, batch: int) -> Samples:
        from notes_hpc.problems.metagrating.search.spaces import space_of
        from notes_hpc.problems.metagrating.search.topopt import descend_widths
        from notes_hpc.problems.recipes.uncounted import UncountedSolves

        random = np.random.default_rng([self.seed, batch])
        ends = [UncountedSolves(self._problem, space_of) for _ in range(self.starts)]
        for solves in ends:
            descend_widths(self._problem, solves, Options(uniform_start=False, population=1), random)
        designs, objectives = (
            np.array([one.design for one in ends], np.float32),
            np.array([one.objective for one in ends]),
        )
        samples = Samples(self.align(designs), objectives, np.arange(self.starts), {})
        return samples.select(objectives >= np.nanquantile(objectives, 1 - _KEPT_SHARE))
