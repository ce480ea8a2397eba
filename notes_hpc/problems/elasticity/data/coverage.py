"""Which structures a dataset's designs serve, and the dataset to make for one that they do not."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from notes_hpc.problems.elasticity.beam import BeamPhysics
from notes_hpc.problems.elasticity.custom_structure import CustomStructure
from notes_hpc.problems.elasticity.data.recipes import BeamRecipe, StructureRecipe
from notes_hpc.problems.elasticity.layout.checks import first_fault
from notes_hpc.problems.elasticity.layout.description import Layout
from notes_hpc.problems.elasticity.layout.shapes import SIDES, proportioned
from notes_hpc.problems.elasticity.physics import MAX_SIDE_ELEMENTS, Elasticity

LEAST_FILTER_ELEMENTS = 1.4  # of a dataset's radius

_MAX_STRETCH = 1.25  # of the aspect ratio
_MAX_VOLUME_GAP = 0.06  # to the nearest volume in the data
_DATASET_ELEMENTS = {2: 192 * 64, 3: 32 * 16 * 16}  # by the number of dimensions
_SOLID_EFFORT = {"starts": 3, "restarts": 12}  # its solves cost several times as much
# Of the dataset's grid, tried in turn until it resolves every region.
_REFINEMENTS = (1, 1.25, 1.5, 2, 3, 4)
_VOLUME_SPREAD = 0.12  # relative to the material, or to the void if there is less of that


def why_not_covered(problem: Elasticity, layout: Layout | None, recipe: Mapping[str, Any]) -> str:
    """Say why a decoder made by `recipe` does not suit the problem, or give an empty string.

    A `layout` of None is the MBB beam. Designs of unknown origin are taken to suit.
    """
    if not {"width", "height", "volumes"} <= recipe.keys():
        return ""
    if recipe.get("layout") != (layout.identity() if layout else None):
        return "it was trained on other supports, loads or regions"
    # The layout has settled the proportions of any but the beam.
    if not (layout or _aspect_is_near(problem, recipe["width"] / recipe["height"])):
        return (
            f"it was trained at an aspect ratio of {recipe['width'] / recipe['height']:.3g}, "
            f"not {problem.width / problem.height:.3g}"
        )
    if not _volume_is_near(problem, recipe["volumes"]):
        return f"it was trained at volumes {list(recipe['volumes'])}, not {problem.volume:g}"
    return ""


def recipe_for_beam(beam: BeamPhysics, table: Mapping[str, Any]) -> BeamRecipe:
    """Give the shipped decoder's recipe, unless a grid or volumes that `table` leaves open would not suit."""
    shipped = BeamRecipe()
    grid_suits = {"width", "height"} & table.keys() or _aspect_is_near(beam, shipped.width / shipped.height)
    volumes_suit = "volumes" in table or _volume_is_near(beam, shipped.volumes)
    if grid_suits and volumes_suit and "layout" not in table:
        return BeamRecipe(**table)
    grid = shipped.shape if grid_suits else usual_grids((aspect_of(beam), 1), _DATASET_ELEMENTS[2])[0]
    return _suited(beam, grid, table)


def recipe_for_structure(problem: CustomStructure, table: Mapping[str, Any]) -> BeamRecipe:
    """Give a recipe around this structure, on the coarsest usual grid that resolves its regions."""
    layout = problem.layout
    grids = usual_grids(layout.size, _DATASET_ELEMENTS[len(layout.size)])
    grid = next((grid for grid in grids if not first_fault(layout, grid)), problem.shape)
    if problem.is_solid:
        grid, table = min(grid, problem.shape, key=math.prod), {**_SOLID_EFFORT, **table}
    if layout.has_gravity:
        table = {"mass_density": problem.mass_density * (problem.thickness or 1.0), **table}
    return _suited(problem, grid, {"layout": layout, **table})


def _suited(problem: Elasticity, grid: tuple[int, ...], table: Mapping[str, Any]) -> StructureRecipe:
    step = _VOLUME_SPREAD * min(problem.volume, 1 - problem.volume)
    defaults: dict[str, Any] = dict(zip(SIDES, reversed(grid), strict=False))
    if "volumes" not in table:
        defaults["volumes"] = [round(problem.volume + side * step, 12) for side in (-1, 0, 1)]
        defaults["variant_volume"] = round(step / 3, 12)
    if problem.filter_unit == "height":  # a length, which means the same on the dataset's grid
        height = table.get("height", grid[-2])
        if isinstance(height, int):  # or the recipe will complain
            defaults["filter_radii"] = [max(problem.filter_radius * height, LEAST_FILTER_ELEMENTS)]
    return StructureRecipe(**{**defaults, **table})


def aspect_of(problem: Elasticity) -> float:
    """Give the width over the height, rounded so that resolutions whose sides were rounded share it."""
    return float(f"{problem.width / problem.height:.2g}")


def usual_grids(size: Sequence[float], elements: int) -> list[tuple[int, ...]]:
    """List the grids to try for a dataset: one of about so many elements, and then finer ones."""
    return [_grid(size, elements, refinement) for refinement in _REFINEMENTS]


def _grid(size: Sequence[float], elements: int, refinement: float) -> tuple[int, ...]:
    slenderness = math.prod(side / min(size) for side in size)
    across = 2 * round(refinement * (elements / slenderness) ** (1 / len(size)) / 2)
    return tuple(min(count, MAX_SIDE_ELEMENTS) for count in proportioned(size, max(across, 2)))


def _aspect_is_near(problem: Elasticity, aspect: float) -> bool:
    return 1 / _MAX_STRETCH <= problem.width / problem.height / aspect <= _MAX_STRETCH


def _volume_is_near(problem: Elasticity, volumes: Sequence[float]) -> bool:
    return any(round(abs(problem.volume - volume), 9) <= _MAX_VOLUME_GAP for volume in volumes)
