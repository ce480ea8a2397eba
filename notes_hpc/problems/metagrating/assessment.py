"""The table columns of a run's final grating: checks of its objective, its corners and its features."""

import math

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError, RunError
from notes_hpc.problems.base import Metrics
from notes_hpc.problems.metagrating.geometry import narrowest_cells, ridges_of
from notes_hpc.problems.metagrating.objective import Objective
from notes_hpc.problems.metagrating.patterns import of_cells
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.optics.convergence import TOLERANCE
from notes_hpc.problems.optics.scoring import efficiencies

AGREEMENT_TOLERANCE = 1e-6
_MOST_ORDERS_FOR_MEENT = 400  # where a solve by meent takes seconds
_REFERENCE_ORDERS = 100


class _Checked:
    """One objective's amplitudes for a design, and how meent's compare with them."""

    def __init__(self, objective: Objective, design: Floats) -> None:
        self.scoring = objective.scoring
        self.amplitudes, self.orders = objective.settled(lambda one: one.amplitudes(of_cells, design))
        # Two solvers that agree at a lower truncation still check one another.
        self.is_whole = self.orders <= _MOST_ORDERS_FOR_MEENT and not np.isnan(self.amplitudes).any()
        highest = max(abs(reading.order) for reading in self.scoring.readings)
        checked = objective.at_orders(max(highest, min(self.orders, _MOST_ORDERS_FOR_MEENT)))
        own = self.amplitudes if self.is_whole else checked.amplitudes(of_cells, design)
        self.by_meent, self.conserves_energy = checked.by_meent(ridges_of(design))
        self.pairs = list(zip(efficiencies(own), efficiencies(self.by_meent), strict=True))


def columns(problem: GratingPhysics, design: Floats, score: float) -> Metrics:
    """Check and measure a binary design whose objective is `score`."""
    nominal = _Checked(problem.nominal_objective, design)
    found: Metrics = {}
    checks = [nominal]
    if objective := problem.listed_objective:
        checks.append(listed := _Checked(objective, design))
        scores = listed.scoring.scores(listed.amplitudes)
        found["efficiency_nominal"] = nominal.scoring.value(nominal.amplitudes)
        found |= {"efficiency_mean": float(scores.mean()), "efficiency_worst": float(scores.min())}
    if problem.targets:
        found |= {f"target_{number}": value for number, value in enumerate(efficiencies(nominal.amplitudes))}
    searched = nominal if problem.optimise_for == "nominal" else checks[-1]
    found |= _verification(checks, searched, score) | _convergence(problem, design, score, searched.orders)
    return found | _features(problem, design)


def _verification(checks: list[_Checked], searched: _Checked, score: float) -> Metrics:
    found: Metrics = {}
    pairs = [pair for one in checks for pair in one.pairs]
    if (
        searched.is_whole and not searched.scoring.merit
    ):  # a merit may need phases, which meent does not check
        # A search that used meent is held to the modal solver too, so that two solvers always meet.
        found["efficiency_meent"] = searched.scoring.value(searched.by_meent)
        least_share = min(reading.share for reading in searched.scoring.readings)
        pairs.insert(0, (least_share * score, least_share * found["efficiency_meent"]))
    disputed = [(claim, check) for claim, check in pairs if not abs(claim - check) <= AGREEMENT_TOLERANCE]
    if disputed and all(one.conserves_energy for one in checks):
        raise RunError("the final design scored {:.9f}, but meent gives {:.9f}".format(*disputed[0]))
    return found | {"verified": not disputed}


def _convergence(problem: GratingPhysics, design: Floats, score: float, orders: int) -> Metrics:
    if problem.orders == "auto":
        return {"converged": bool(np.isfinite(score)), "orders_used": orders}
    try:
        limit = problem.converged().objective.value(of_cells, design)
    except (
        InputError
    ):  # it needs more memory than the job's own orders, which must not cost the run its result
        limit = math.nan
    error = abs(limit - float(score))
    found: Metrics = {
        "converged": error <= TOLERANCE,
        "objective_converged": limit,
        "truncation_error": error,
    }
    if orders <= _REFERENCE_ORDERS:
        found["efficiency_100_orders"] = problem.objective.at_orders(_REFERENCE_ORDERS).value(
            of_cells, design
        )
    return found


def _features(problem: GratingPhysics, design: Floats) -> Metrics:
    ridge_nm, gap_nm = map(problem.width_nm, narrowest_cells(design))
    features: Metrics = {
        "min_ridge_nm": ridge_nm,
        "min_gap_nm": gap_nm,
        "narrowest_feature_nm": min(ridge_nm, gap_nm),
        "aspect_ratio": problem.stack.thickness_nm / min(ridge_nm, gap_nm),
    }
    if problem.min_ridge_nm or problem.min_gap_nm:
        features["meets_limits"] = not problem.broken_rules(problem.ridges_nm(design))
    return features
