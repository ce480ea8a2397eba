"""Local search from a decoded design."""

from dataclasses import dataclass

from notes_hpc.problems.base import Problem


@dataclass(frozen=True)
class GratingRefiner:
    problem: Problem
