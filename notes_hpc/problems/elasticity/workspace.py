"""The structures and solvers that a process keeps, so that problems stay plain settings."""

from collections.abc import Hashable
from functools import cached_property
from typing import Protocol

from notes_hpc.problems.base import Cost
from notes_hpc.problems.elasticity.structure import Solver, Structure

# What a process holds on to, beside the solver that it is about to build.
_IDLE_WORKSPACES = 7
_IDLE_BYTES = 300e6


class Owner(Protocol):
    """A problem, as far as its workspace needs to know it."""

    def cost(self) -> Cost:
        """Forecast one solve."""

    def workspace_key(self) -> Hashable:
        """Give a value that is equal for problems that can share a structure and a solver."""

    def checked_structure(self) -> Structure:
        """Build the structure, or refuse a grid that does not fit in memory."""

    def build_solver(self, structure: Structure) -> Solver:
        """Build the solver that the settings ask for."""


class Workspace:
    """A structure and its solver, each built on first use."""

    def __init__(self, problem: Owner) -> None:
        self._problem, self.cost = problem, problem.cost()
        self.user = problem  # the last to ask for it

    @cached_property
    def structure(self) -> Structure:
        """The structure, which a driver needs too, to refine the designs that other ranks solve."""
        return self._problem.checked_structure()

    @cached_property
    def solver(self) -> Solver:
        """The structure's solver."""
        return self._problem.build_solver(self.structure)


_workspaces: dict[int, dict[Hashable, Workspace]] = {}  # least recently used first


def workspace_of(problem: Owner, communicator: object) -> Workspace:
    """Find or make the problem's workspace, and drop the oldest ones to make room."""
    # Ranks must agree on when a shared solver is rebuilt, so each communicator has a cache of its own.
    # A workspace keeps its communicator alive, so the id cannot pass to another.
    recent = _workspaces.setdefault(id(communicator), {})
    latest = next(reversed(recent.values()), None)
    if latest and latest.user is problem:  # writing out the settings takes longer than a small solve
        return latest
    key = problem.workspace_key()
    workspace = recent.pop(key, None)
    if workspace is None:
        while (
            len(recent) > _IDLE_WORKSPACES or sum(w.cost.memory_bytes for w in recent.values()) > _IDLE_BYTES
        ):
            del recent[next(iter(recent))]
        workspace = Workspace(problem)
    recent[key], workspace.user = workspace, problem
    return workspace
