"""The structures that jobs name: their physics, joined to their searches, training data and exports.

Those are imported only when they are used, so that planning a job loads neither numba nor SciPy.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from notes_hpc.arrays import Floats
from notes_hpc.problems.base import Cost
from notes_hpc.problems.dataset import DatasetRecipe
from notes_hpc.problems.elasticity.beam import BeamPhysics
from notes_hpc.problems.elasticity.data import coverage
from notes_hpc.problems.elasticity.data.paper_recipe import PaperBeamRecipe
from notes_hpc.problems.elasticity.data.sweep import StructureSweep
from notes_hpc.problems.elasticity.export.options import PartOptions
from notes_hpc.problems.elasticity.goals import StructureWithGoals
from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.exports import Exported
from notes_hpc.problems.optimisers import Optimiser, Space
from notes_hpc.problems.refining import Refiner


class StructureProblem(Elasticity):
    """The searches and exports that all structures share."""

    export_options = PartOptions

    def optimisers(self) -> Mapping[str, Optimiser]:
        from notes_hpc.problems.elasticity.search.topopt import descend

        return {"optimality": partial(descend, self)}

    def refiner(self) -> Refiner:
        from notes_hpc.problems.elasticity.search.refiner import StructureRefiner

        return StructureRefiner(self)

    def refining_cost(self, solves: int) -> Cost:
        from notes_hpc.problems.elasticity.search.drafts import mean_cost

        return mean_cost(self, solves)

    def space(self, name: str) -> Space:
        """Give the space "fractions", or "fractions/N" on the grid that is halved N times."""
        from notes_hpc.problems.elasticity.search.drafts import draft_of
        from notes_hpc.problems.elasticity.search.optimality import fractions_space

        kind, _, halvings = name.partition("/")
        return {"fractions": fractions_space}[kind](draft_of(self, int(halvings or 0)))

    def sweep_physics(self) -> StructureSweep:
        return StructureSweep()

    def export_files(self, design: Floats, formats: Collection[str], options: PartOptions) -> Exported:
        from notes_hpc.problems.elasticity.export.part import export_part

        return export_part(self, design, formats, options)


class MBBBeam(BeamPhysics, StructureProblem):
    """Minimise the compliance of half an MBB beam at a given volume: `kind = "mbb"`."""

    shipped_decoder = "mbb"

    def dataset_recipe(self, table: Mapping[str, Any]) -> DatasetRecipe:
        return coverage.recipe_for_beam(self, table)

    def why_not_covered(self, recipe: Mapping[str, Any]) -> str:
        return coverage.why_not_covered(self, None, recipe)

    def named_recipes(self) -> Mapping[str, Callable[..., DatasetRecipe]]:
        return {"paper": PaperBeamRecipe}


class ElasticStructure(StructureWithGoals, StructureProblem):
    """Design a plane or solid part for its stiffness, stress, motion or mass: `kind = "elasticity"`."""

    def optimisers(self) -> Mapping[str, Optimiser]:
        from notes_hpc.problems.elasticity.search.goal_search import descend

        return super().optimisers() if self.is_plain else {"continuation": partial(descend, self)}

    def refiner(self) -> Refiner:
        from notes_hpc.problems.elasticity.search.goal_search import refiner_of

        return refiner_of(self)

    def space(self, name: str) -> Space:
        """Give also "grey", "cells", and "relaxed/" followed by the parts of a `Stage`."""
        from notes_hpc.problems.elasticity.search.continuation import Stage, grey_space, relaxation
        from notes_hpc.problems.elasticity.search.finishing import cells_space

        match name.split("/"):
            case ["grey"]:
                return grey_space(self)
            case ["cells"]:
                return cells_space(self)
            case ["relaxed", steepness, level, power]:
                return relaxation(self).space(Stage(float(steepness), float(level), int(power)))
        return super().space(name) if self.is_plain else self.grey_twin.space(name)

    def dataset_recipe(self, table: Mapping[str, Any]) -> DatasetRecipe:
        return coverage.recipe_for_structure(self, table)

    def why_not_covered(self, recipe: Mapping[str, Any]) -> str:
        return coverage.why_not_covered(self, self.layout, recipe)
