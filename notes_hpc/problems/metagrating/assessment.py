"""The table columns of a run's final grating: checks of its objective, its corners and its features."""

import math

from notes_hpc.arrays import Floats
from notes_hpc.errors import RunError
from notes_hpc.problems.base import Metrics
from notes_hpc.problems.metagrating.geometry import narrowest_cells
from notes_hpc.problems.metagrating.objective import Corner, Objective
from notes_hpc.problems.metagrating.patterns import of_cells
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.optics.convergence import TOLERANCE, Converged

AGREEMENT_TOLERANCE = 1e-6
_MOST_ORDERS_FOR_MEENT = 400  # where a solve by meent takes seconds
_REFERENCE_ORDERS = 100


def columns(problem: GratingPhysics, design: Floats, score: float) -> Metrics:
    """Check and measure a binary design whose objective is `score`."""

    def settled(objective: Objective) -> Converged:
        return objective.settled(lambda one: one.efficiencies(of_cells, design))

    objective, nominal = problem.objective, Corner(problem.stack)
    efficiencies, orders = settled(objective)
    solved = {corner: (value, orders) for corner, value in zip(objective.corners, efficiencies, strict=True)}
    for corner in (nominal, *problem.listed_corners):
        if corner not in solved:
            (value,), its_orders = settled(objective._replace(corners=(corner,)))
            solved[corner] = value, its_orders
    found: Metrics = {}
    if listed := [solved[corner][0] for corner in problem.listed_corners]:
        found["efficiency_nominal"] = solved[nominal][0]
        for name, takes_worst in ("efficiency_mean", False), ("efficiency_worst", True):
            found[name] = Objective(problem.listed_corners, takes_worst).combine(listed)
    found |= _verification(objective, design, score, solved)
    if objective.converges:
        found |= {"converged": True, "orders_used": orders}
    else:
        limit = problem.converged().objective.value(of_cells, design)
        error = abs(limit - float(score))
        found |= {"converged": error <= TOLERANCE, "objective_converged": limit, "truncation_error": error}
        if orders <= _REFERENCE_ORDERS:
            found["efficiency_100_orders"] = objective.at_orders(_REFERENCE_ORDERS).value(of_cells, design)
    return found | _features(problem, design)


def _verification(
    objective: Objective, design: Floats, score: float, solved: dict[Corner, tuple[float, int]]
) -> Metrics:
    """Hold each corner's efficiency to meent's, at the same orders unless they are too many for meent."""
    pairs, by_meent, conserves_energy = [], {}, True
    for corner, (value, orders) in solved.items():
        checked = Objective((corner,)).at_orders(min(orders, _MOST_ORDERS_FOR_MEENT))
        check, adds_up = checked.corners[0].by_meent(design)
        conserves_energy &= adds_up
        if orders > _MOST_ORDERS_FOR_MEENT or math.isnan(value):
            value = checked.value(of_cells, design)
        else:
            by_meent[corner] = check
        pairs.append((value, check))
    found: Metrics = {}
    if by_meent.keys() >= set(objective.corners):
        # A search that used meent is held to the modal solver too, so that two solvers always meet.
        found["efficiency_meent"] = objective.combine([by_meent[corner] for corner in objective.corners])
        pairs.insert(0, (score, found["efficiency_meent"]))
    disputed = [(claim, check) for claim, check in pairs if not abs(claim - check) <= AGREEMENT_TOLERANCE]
    if disputed and conserves_energy:
        raise RunError("the final design scored {:.9f}, but meent gives {:.9f}".format(*disputed[0]))
    return found | {"verified": not disputed}


def _features(problem: GratingPhysics, design: Floats) -> Metrics:
    ridge_nm, gap_nm = map(problem.width_nm, narrowest_cells(design))
    features: Metrics = {
        "min_ridge_nm": ridge_nm,
        "min_gap_nm": gap_nm,
        "narrowest_feature_nm": min(ridge_nm, gap_nm),
        "aspect_ratio": problem.thickness_nm / min(ridge_nm, gap_nm),
    }
    if problem.min_ridge_nm or problem.min_gap_nm:
        features["meets_limits"] = not problem.broken_rules(problem.ridges_nm(design))
    return features
