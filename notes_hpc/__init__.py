"""Inverse design under PDE constraints: a DeepONet decoder searched by CMA-ES."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from notes_hpc.errors import InputError, RunError
    from notes_hpc.files.designs import read_designs
    from notes_hpc.postprocess.analysing import analyse
    from notes_hpc.postprocess.evaluating import evaluate
    from notes_hpc.postprocess.exporting import export
    from notes_hpc.problems.base import Cost, Problem
    from notes_hpc.problems.dataset import DatasetRecipe, Samples
    from notes_hpc.problems.density.problem import DensityProblem
    from notes_hpc.problems.density.projection import Projection
    from notes_hpc.problems.elasticity.problem import ElasticStructure, MBBBeam
    from notes_hpc.problems.metagrating.problem import Metagrating
    from notes_hpc.problems.metasurface.problem import Metasurface
    from notes_hpc.results.reader import open_results
    from notes_hpc.runtime.api import run
    from notes_hpc.settings import locate_file

__all__ = [
    "Cost",
    "DatasetRecipe",
    "DensityProblem",
    "ElasticStructure",
    "InputError",
    "MBBBeam",
    "Metagrating",
    "Metasurface",
    "Problem",
    "Projection",
    "RunError",
    "Samples",
    "analyse",
    "evaluate",
    "export",
    "locate_file",
    "open_results",
    "read_designs",
    "run",
]

# Imported on first use, so that the command line answers before NumPy has loaded.
_HOMES = {
    "Cost": "problems.base",
    "DatasetRecipe": "problems.dataset",
    "DensityProblem": "problems.density.problem",
    "ElasticStructure": "problems.elasticity.problem",
    "InputError": "errors",
    "MBBBeam": "problems.elasticity.problem",
    "Metagrating": "problems.metagrating.problem",
    "Metasurface": "problems.metasurface.problem",
    "Problem": "problems.base",
    "Projection": "problems.density.projection",
    "RunError": "errors",
    "Samples": "problems.dataset",
    "analyse": "postprocess.analysing",
    "evaluate": "postprocess.evaluating",
    "export": "postprocess.exporting",
    "locate_file": "settings",
    "open_results": "results.reader",
    "read_designs": "files.designs",
    "run": "runtime.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'notes_hpc' has no attribute {name!r}")
    return getattr(import_module(f"notes_hpc.{_HOMES[name]}"), name)
