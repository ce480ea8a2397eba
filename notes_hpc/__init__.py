"""Inverse design under PDE constraints: a DeepONet decoder searched by CMA-ES."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from notes_hpc.errors import InputError
    from notes_hpc.problems.base import Problem
    from notes_hpc.problems.elasticity.beam import MBBBeam
    from notes_hpc.problems.metagrating.problem import Metagrating
    from notes_hpc.results.reader import open_results
    from notes_hpc.runtime.api import run

__all__ = ["InputError", "MBBBeam", "Metagrating", "Problem", "open_results", "run"]

# Imported on first use, so that the command line answers before NumPy has loaded.
_HOMES = {
    "InputError": "errors",
    "MBBBeam": "problems.elasticity.beam",
    "Metagrating": "problems.metagrating.problem",
    "Problem": "problems.base",
    "open_results": "results.reader",
    "run": "runtime.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'notes_hpc' has no attribute {name!r}")
    return getattr(import_module(f"notes_hpc.{_HOMES[name]}"), name)
