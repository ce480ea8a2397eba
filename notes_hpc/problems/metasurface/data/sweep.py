"""Metasurfaces as the data for a whole sweep, which are optimised at the search's truncation."""

from collections.abc import Mapping
from typing import Any, ClassVar

from notes_hpc.arrays import Singles
from notes_hpc.problems.metasurface.data.coverage import conditions_of
from notes_hpc.problems.metasurface.data.recipe import SurfaceRecipe
from notes_hpc.problems.metasurface.physics import SurfacePhysics
from notes_hpc.problems.sweep_physics import SweepPhysics


class SurfaceSweep(SweepPhysics[SurfacePhysics]):
    """Uses the default cells for each period, and never confirms a design at more terms."""

    periodic = True
    training_defaults: ClassVar[Mapping[str, Any]] = {"fourier_features": 96, "steps": 4000}

    def settings_of(self, problem: SurfacePhysics) -> dict[str, Any]:
        return problem.model_dump(mode="json", exclude={"cells", "terms"})

    def cheap_problem(
        self, problem_class: type[SurfacePhysics], settings: Mapping[str, Any]
    ) -> SurfacePhysics:
        problem = problem_class(**settings)
        return problem.coarse() or problem

    def conditions_of(self, problem: SurfacePhysics) -> dict[str, float]:
        return conditions_of(problem)

    def align(self, problem: SurfacePhysics, designs: Singles) -> Singles:
        return SurfaceRecipe.of(problem).align(designs)
