"""From a job's [dataset] table to the source of its designs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from notes_hpc.problems.base import Problem
from notes_hpc.problems.dataset import DatasetRecipe
from notes_hpc.problems.random_designs import RandomRecipe
from notes_hpc.settings import unknown


def recipe_for(problem: Problem, table: Mapping[str, Any]) -> DatasetRecipe:
    if "recipe" not in table:
        return problem.dataset_recipe(table)
    named: dict[str, Callable[..., DatasetRecipe]] = {
        "random": partial(RandomRecipe.of, problem),
        **problem.named_recipes(),
    }
    if str(table["recipe"]) not in named:
        raise unknown("recipe", table["recipe"], named)
    return named[table["recipe"]](**table)
