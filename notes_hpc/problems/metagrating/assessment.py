"""The table columns of a run's final grating: checks of its objective, its corners and its features."""

from typing import TYPE_CHECKING

from notes_hpc.arrays import Floats
from notes_hpc.errors import RunError
from notes_hpc.problems.base import Metrics
from notes_hpc.problems.metagrating.geometry import narrowest_cells, narrowest_unwrapped_gap
from notes_hpc.problems.metagrating.objective import Corner, Objective
from notes_hpc.problems.metagrating.patterns import of_cells

if TYPE_CHECKING:
    from notes_hpc.problems.metagrating.problem import Metagrating

AGREEMENT_TOLERANCE = 1e-6
CONVERGENCE_TOLERANCE = 3e-3


def columns(problem: "Metagrating", design: Floats, score: float) -> Metrics:
    nominal = Corner(problem.stack)
    every = tuple(dict.fromkeys((nominal, *problem.listed_corners)))
    by_modal = dict(zip(every, Objective(every).efficiencies(of_cells, design), strict=True))
    spread: Metrics = {}
    if listed := [by_modal[corner] for corner in problem.listed_corners]:
        spread["efficiency_nominal"] = by_modal[nominal]
        for name, takes_worst in ("efficiency_mean", False), ("efficiency_worst", True):
            spread[name] = Objective(problem.listed_corners, takes_worst).combine(listed)
    checks = _verification(problem.objective, design, score, by_modal) | _convergence(problem, design, score)
    return spread | checks | _features(problem, design)


def _verification(
    objective: Objective, design: Floats, score: float, by_modal: dict[Corner, float]
) -> Metrics:
    by_meent, conserves_energy = {}, True
    for corner in by_modal:
        by_meent[corner], adds_up = corner.by_meent(design)
        conserves_energy &= adds_up
    combined = objective.combine([by_meent[corner] for corner in objective.corners])
    # A search that used meent is held to the modal solver too, so that two solvers always meet.
    pairs = [(score, combined), *zip(by_modal.values(), by_meent.values(), strict=True)]
    disputed = [(claim, check) for claim, check in pairs if not abs(claim - check) <= AGREEMENT_TOLERANCE]
    if disputed and conserves_energy:
        raise RunError("the final design scored {:.9f}, but meent gives {:.9f}".format(*disputed[0]))
    return {"efficiency_meent": combined, "verified": not disputed}


def _convergence(problem: "Metagrating", design: Floats, score: float) -> Metrics:
    def score_at(orders: int) -> float:
        return problem.objective.at_orders(orders).value(of_cells, design)

    at_100 = score_at(100)
    change = (at_100 if problem.orders <= 50 else score_at(2 * problem.orders)) - float(score)
    return {
        "efficiency_100_orders": at_100,
        "truncation_error": abs(change),
        "converged": abs(change) <= CONVERGENCE_TOLERANCE,
    }


def _features(problem: "Metagrating", design: Floats) -> Metrics:
    ridge_nm, gap_nm = map(problem.width_nm, narrowest_cells(design))
    thickness_cells = problem.thickness_nm * problem.cells / problem.stack.period_nm
    features: Metrics = {
        "min_ridge_nm": ridge_nm,
        "min_gap_nm": gap_nm,
        "aspect_ratio": problem.thickness_nm / min(ridge_nm, gap_nm),
        "gap_aspect_ratio": thickness_cells / narrowest_unwrapped_gap(design),
    }
    if problem.min_ridge_nm or problem.min_gap_nm:
        features["meets_limits"] = not problem.broken_rules(problem.ridges_nm(design))
    return features
