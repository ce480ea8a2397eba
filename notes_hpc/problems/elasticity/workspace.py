"""The structures, solvers and kernels that a process keeps, so that problems stay plain settings."""

from collections.abc import Hashable
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.arrays import Booleans
from notes_hpc.numerics.memory import require_memory
from notes_hpc.problems.elasticity.structure import Solver, Structure, young_modulus

if TYPE_CHECKING:
    from notes_hpc.problems.elasticity.problem import Elasticity

# What a process holds on to, beside the solver that it is about to build.
_IDLE_WORKSPACES = 7
_IDLE_BYTES = 300e6


class Workspace:
    """What problems that differ only in their projection share within a process, built on first use."""

    def __init__(self, problem: "Elasticity") -> None:
        self._problem, self.cost = problem, problem.cost()
        self.user = problem  # the last to ask for it

    def _require_memory(self, ranks: int) -> None:
        problem = self._problem
        require_memory(self.cost.memory_bytes / ranks, f"a grid of {problem.width} x {problem.height}")

    @cached_property
    def structure(self) -> Structure:
        """A driver needs it too, to refine the designs that other ranks solve."""
        self._require_memory(self._problem.ranks)
        return self._problem.build_structure()

    @cached_property
    def free(self) -> Booleans | slice:
        """An index of the elements that are designed: a slice, which copies nothing, if all are."""
        return slice(None) if self.structure.is_all_designed else self.structure.designed

    @cached_property
    def solver(self) -> Solver:
        problem, structure = self._problem, self.structure
        if problem._communicator is None:
            self._require_memory(ranks=1)
        if not problem.uses_petsc:
            from notes_hpc.problems.elasticity.direct import DirectSolver

            return DirectSolver(structure)
        from notes_hpc.problems.elasticity.petsc_solver import PetscSolver

        return PetscSolver(structure, problem._communicator, problem.petsc_options)


_workspaces: dict[int, dict[Hashable, Workspace]] = {}  # least recently used first


def workspace_of(problem: "Elasticity") -> Workspace:
    # Ranks must agree on when a shared solver is rebuilt, so each communicator has a cache of its own.
    # A workspace keeps its communicator alive, so the id cannot pass to another.
    recent = _workspaces.setdefault(id(problem._communicator), {})
    latest = next(reversed(recent.values()), None)
    if latest and latest.user is problem:  # writing out the settings takes longer than a small solve
        return latest
    key = type(problem), problem.model_dump_json(exclude={"volume", "filter_radius", "filter_unit"})
    workspace = recent.pop(key, None)
    if workspace is None:
        while (
            len(recent) > _IDLE_WORKSPACES or sum(w.cost.memory_bytes for w in recent.values()) > _IDLE_BYTES
        ):
            del recent[next(iter(recent))]
        workspace = Workspace(problem)
    recent[key], workspace.user = workspace, problem
    return workspace


@cache
def load_kernels(cases: int, across: int) -> None:
    """On a small cantilever, with void enough to need them all."""
    from notes_hpc.problems.elasticity.direct import DirectSolver
    from notes_hpc.problems.elasticity.strain import nodal_forces, weighted_energies

    fixed, none = np.zeros((across + 1, across + 1, 2), bool), np.zeros((across, across), bool)
    loads, densities = np.zeros((cases, *fixed.shape)), np.zeros(none.shape)
    fixed[:, 0], loads[:, 0, -1, 1], densities[0] = True, -1, 1
    structure = Structure(across, across, fixed, loads, np.ones(cases), none, none)
    displacements = DirectSolver(structure).displacements(young_modulus(densities))
    weighted_energies(displacements, structure.case_weights)
    nodal_forces(densities, displacements[0])
