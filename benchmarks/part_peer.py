"""The lightest plane part under limits on stress and displacement, by a conventional pyMOTO script.

It has a density filter, SIMP, stresses relaxed by the root of the density, p-norms that are rescaled to their
maxima, CHOLMOD and pyMOTO's MMA. Run it through `benchmarks/parts.py`, in the environment `checks`.
"""

import numpy as np
import pymoto as pym

from notes_hpc import ElasticStructure

STEPS, POWER, MOVE = 200, 10, 0.1
VON_MISES = np.array([[1, -0.5, 0], [-0.5, 1, 0], [0, 0, 3]])


class Relaxed(pym.Module):
    """Give the root of each density times a sum of squares."""

    def __call__(self, densities, squares):
        self.inputs, self.roots = (densities, squares), np.sqrt(densities * squares + 1e-20)
        return self.roots

    def _sensitivity(self, by_roots):
        return [by_roots * one / (2 * self.roots) for one in self.inputs[::-1]]


def lightest(problem: ElasticStructure, radius_elements: float) -> tuple[np.ndarray, float]:
    """Give the grey design after `STEPS`, and the larger of its two relaxed peaks over their limits."""
    structure, domain = problem.structure, pym.VoxelDomain(problem.width, problem.height)
    fixed, forces = (one[::-1].ravel() for one in (structure.fixed, structure.loads[0]))
    designed, loaded = structure.designed[::-1].ravel(), np.flatnonzero(forces)
    material = {"poisson_ratio": problem.poisson_ratio, "plane": "stress"}
    fractions = pym.Signal("fractions", np.where(designed, problem.volume, 0.0))
    mask = pym.Signal("mask", 1.0 * designed)

    def peak(values):
        return pym.PNorm(p=POWER, scaling=pym.AggScaling("max", damping=0.5))(values)

    with pym.Network() as network:
        densities = pym.EinSum("i,i->i")(pym.DensityFilter(domain, radius=radius_elements)(fractions), mask)
        moduli = pym.MathExpression("1e-9 + inp0^3")(densities)
        stiffness = pym.AssembleStiffness(domain, bc=np.flatnonzero(fixed), **material)(moduli)
        solver = pym.LinSolve(hermitian=True, solver=pym.solvers.SolverSparseCholeskyScikit())
        displacements = solver(stiffness, pym.Signal("forces", forces / structure.element_stiffness_scale))
        modulus = problem.youngs_modulus / structure.element_length / problem.max_stress
        stress = pym.Stress(domain, e_modulus=modulus, **material)
        stresses = stress(displacements)
        squares = pym.EinSum("ae,ab,be->e")(stresses, pym.Signal("form", VON_MISES), stresses)
        relaxed = Relaxed()(densities, squares)
        pairs = displacements[np.array([loaded // 2 * 2, loaded // 2 * 2 + 1])]
        lengths = pym.MathExpression(f"sqrt(inp0) / {problem.max_displacement}")(
            pym.EinSum("ai,ai->i")(pairs, pairs)
        )
        responses = [pym.Scaling(scaling=10.0)(pym.EinSum("i->")(densities))]
        responses += [pym.Scaling(scaling=10.0, maxval=1.0)(peak(one)) for one in (relaxed, lengths)]
    pym.minimize_mma(fractions, responses, network, maxit=STEPS, tolf=0, move=MOVE, verbosity=0)
    design = densities.state.reshape(problem.shape)[::-1].clip(0, 1)
    return design, float(max(relaxed.state.max(), lengths.state.max()))
