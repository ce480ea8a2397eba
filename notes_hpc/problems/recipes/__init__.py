"""Recipes for training designs that suit any problem, and the choice of one from a [dataset] table."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from notes_hpc.problems.base import Problem
from notes_hpc.problems.dataset import DatasetRecipe
from notes_hpc.problems.recipes.generic import SmoothRecipe, usual_recipe
from notes_hpc.problems.recipes.random import RandomRecipe
from notes_hpc.settings import unknown


def recipe_for(problem: Problem, table: Mapping[str, Any]) -> DatasetRecipe:
    """Return the recipe that a [dataset] table names by its key `recipe`, or else the usual one."""
    if "recipe" not in table:
        return usual_recipe(problem, table)
    named: dict[str, Callable[..., DatasetRecipe]] = {
        "random": partial(RandomRecipe.of, problem),
        **(problem.named_recipes() or {"smooth": partial(SmoothRecipe.of, problem)}),
    }
    if str(table["recipe"]) not in named:
        raise unknown("recipe", table["recipe"], named)
    return named[table["recipe"]](**table)
