"""The metagrating: a periodic layer of ridges that sends light into chosen diffraction orders."""

import json
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import RunError
from notes_hpc.problems.analysis import Analysis
from notes_hpc.problems.base import Metrics
from notes_hpc.problems.dataset import DatasetRecipe
from notes_hpc.problems.exports import Exported
from notes_hpc.problems.metagrating.data import coverage
from notes_hpc.problems.metagrating.data.sweep import GratingSweep
from notes_hpc.problems.metagrating.export.sheet import export_grating
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.optics.masks import MaskOptions
from notes_hpc.problems.optimisers import Optimiser, Space
from notes_hpc.problems.refining import Refiner


class Metagrating(GratingPhysics):
    """Maximise the power that a wave, arriving through the substrate, sends into its target orders.

    A design is one period in equal cells, 1 for the material and 0 for a gap. This class joins the grating's
    physics to its searches, training data and exports, which are imported only when they are used.
    """

    shipped_decoder: ClassVar[str | None] = "metagrating"
    export_options = MaskOptions

    def optimisers(self) -> Mapping[str, Optimiser]:
        from notes_hpc.problems.metagrating.search import glonet, topopt

        return {
            "ridges": partial(topopt.descend_widths, self),
            "adjoint": partial(topopt.descend_cells, self),
            "glonet": partial(glonet.train, self.cells, self.scalars),
        }

    def refiner(self) -> Refiner:
        from notes_hpc.problems.metagrating.search.refiner import GratingRefiner

        return GratingRefiner(self)

    def space(self, name: str) -> Space:
        from notes_hpc.problems.metagrating.search.spaces import space_of

        return space_of(self, name)

    def assess(self, design: Floats, objective: float) -> Metrics:
        from notes_hpc.problems.metagrating import assessment

        design = self.as_batch([design], "design", fractions=True)[0]
        if not np.isin(design, (0, 1)).all():
            raise RunError("the final design has grey cells, so it cannot be made")
        return assessment.columns(self, design, objective)

    def dataset_recipe(self, table: Mapping[str, Any]) -> DatasetRecipe:
        from notes_hpc.problems.metagrating.data.starts_recipe import StartsRecipe
        from notes_hpc.problems.metagrating.data.walk_recipe import shared_recipe

        if not self.is_plain_deflector:
            return StartsRecipe.of(self, **table)
        return shared_recipe(json.dumps(coverage.data_around(self, table), default=str))

    def sweep_physics(self) -> GratingSweep:
        return GratingSweep()

    def why_not_covered(self, recipe: Mapping[str, Any]) -> str:
        return coverage.why_not_covered(self, recipe)

    def named_recipes(self) -> Mapping[str, Callable[..., DatasetRecipe]]:
        from notes_hpc.problems.metagrating.data.paper_recipe import PaperGratingRecipe

        return {"paper": PaperGratingRecipe}

    def analysis(self, design: Floats | Path) -> Analysis:
        from notes_hpc.problems.metagrating.analysis import order_analysis

        return order_analysis(self, design)

    def export_files(self, design: Floats, formats: Collection[str], options: MaskOptions) -> Exported:
        return export_grating(self, design, formats, options)
