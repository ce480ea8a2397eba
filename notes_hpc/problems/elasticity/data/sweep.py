"""Structures as the data for a whole sweep, which are optimised on a coarse grid."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar

from notes_hpc.errors import InputError
from notes_hpc.problems.elasticity.data.coverage import LEAST_FILTER_ELEMENTS, aspect_of, usual_grids
from notes_hpc.problems.elasticity.layout.shapes import SIDES
from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.sweep_physics import SweepPhysics

_ELEMENTS = 4096  # the fewest that show a layout of members
_OF_ONE_RUN = {*SIDES, "filter_unit", "solver", "petsc_options", "ranks", "start_design", "start_cells"}


class StructureSweep(SweepPhysics[Elasticity]):
    """Uses the coarsest usual grid that resolves the structure. A filter's radius is a length there."""

    training_defaults: ClassVar[Mapping[str, Any]] = {"fourier_scale": 4.0, "steps": 3000}

    def settings_of(self, problem: Elasticity) -> dict[str, Any]:
        settings = problem.model_dump(mode="json", exclude=_OF_ONE_RUN)
        settings["filter_radius"] = round(problem.filter_radius_elements / problem.height, 12)
        return settings if "size" in settings else settings | {"aspect": aspect_of(problem)}

    def cheap_problem(self, problem_class: type[Elasticity], settings: Mapping[str, Any]) -> Elasticity:
        own = dict(settings)

        def on(grid: tuple[int, ...]) -> Elasticity:
            radius = max(settings["filter_radius"] * grid[-2], LEAST_FILTER_ELEMENTS)
            sides = dict(zip(SIDES, reversed(grid), strict=False))
            return problem_class(**own | sides | {"filter_radius": radius})

        *coarser, finest = usual_grids(own.get("size") or (own.pop("aspect"), 1), _ELEMENTS)
        for grid in coarser:
            with suppress(InputError):
                return on(grid)
        return on(finest)

    def conditions_of(self, problem: Elasticity) -> dict[str, float]:
        return problem.conditions_of(dict(problem))
