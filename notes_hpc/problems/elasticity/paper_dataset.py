"""The NOTES paper's training designs."""

from collections.abc import Callable, Mapping

from notes_hpc.problems.dataset import DatasetRecipe

RECIPES: Mapping[str, Callable[..., DatasetRecipe]] = {}
