"""Preconditioned conjugate gradients on a solid's equations: PETSc's, and a plain one for a lone process."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg.blas import daxpy

from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.solid.cycle import Equations

# On the residual's natural norm, whose square estimates the error in compliance. Slow progress means a crack
# that the coarse grids bridge, and then the norm understates the error.
_PROMPT_ITERATIONS, _PROMPT_TOLERANCE, _WARY_TOLERANCE = 50, 1e-5, 1e-6


def _has_converged(iteration: int, norm: float, first_norm: float) -> bool:
    return norm <= (_PROMPT_TOLERANCE if iteration <= _PROMPT_ITERATIONS else _WARY_TOLERANCE) * first_norm


def plain_cg(equations: Equations, load: Floats, solution: Floats, max_iterations: int) -> int | None:
    """Solve into `solution`, which starts at zero. Give the iterations, or None without convergence."""
    residual, direction, work = load.copy(), np.zeros_like(load), np.empty_like(load)
    first = previous = math.inf
    for iteration in range(max_iterations + 1):
        equations.precondition(residual, work)
        if not 0 <= (product := equations.dot(work, residual)) < math.inf:
            return None
        first = first if iteration else product
        if _has_converged(iteration, math.sqrt(product), math.sqrt(first)):
            return iteration
        direction *= product / previous
        direction += work
        equations.multiply(direction, work)
        if not (curvature := equations.dot(direction, work)) > 0:
            return None
        daxpy(direction.ravel(), solution.ravel(), a=product / curvature)
        daxpy(work.ravel(), residual.ravel(), a=-product / curvature)
        previous = product
    return None


class _Shell:
    """Presents a function of two fields to PETSc as a matrix or a preconditioner."""

    def __init__(self, function: Callable[[Floats, Floats], None]) -> None:
        self._function = function

    def mult(self, _: Any, given: Any, result: Any) -> None:
        self._function(given.array_r.reshape(3, -1), result.array_w.reshape(3, -1))

    apply = mult


def petsc_cg(equations: Equations, load: Floats, solution: Floats, max_iterations: int) -> int | None:
    """Do as `plain_cg` does, with PETSc's KSP on every rank.

    A shared plane is in two ranks' vectors. CG with the natural norm only ever multiplies a displacement by a
    force, which one of them holds, so its sums are right. Other methods' would not be.
    """
    from notes_hpc.problems.elasticity.multigrid.start import PETSc

    reasons, communicator = PETSc.KSP.ConvergedReason, equations.slab.team.communicator or PETSc.COMM_SELF
    sizes, norms = (load.size, PETSc.DECIDE), []

    def test(_: Any, iteration: int, norm: float) -> Any:
        norms.append(norm)
        if not math.isfinite(norm):
            return reasons.DIVERGED_NANORINF
        return reasons.CONVERGED_RTOL if _has_converged(iteration, norm, norms[0]) else reasons.ITERATING

    vectors = [PETSc.Vec().createWithArray(one.ravel(), sizes, comm=communicator) for one in (load, solution)]
    matrix = PETSc.Mat().createPython((sizes, sizes), _Shell(equations.multiply), comm=communicator)
    krylov = PETSc.KSP().create(communicator)
    krylov.setOperators(matrix)
    krylov.setType("cg")
    krylov.setNormType(PETSc.KSP.NormType.NATURAL)
    krylov.setTolerances(max_it=max_iterations)
    krylov.setConvergenceTest(test)
    cycle = krylov.getPC()
    cycle.setType("python")
    cycle.setPythonContext(_Shell(equations.precondition))
    krylov.solve(*vectors)
    iterations = krylov.its if krylov.reason > 0 else None
    for one in (cycle, krylov, matrix, *vectors):
        one.destroy()
    return iterations
