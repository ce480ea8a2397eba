"""pycma, with its own generator, no files and none of its accidental stop rules."""

import sys
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.search.evaluator import Evaluator, Vectors
from notes_hpc.search.lagrangian import Lagrangian

_FLAT_GENERATIONS = 50
_MAX_FULL_COVARIANCE_SIZE = 1024  # memory grows as its square, and the time of an update as its cube
_TWO_POINT_SIZE = 300  # from here, pycma spends two candidates a generation on adapting its step
_STOP_REASONS = {
    "tolflatfitness": f"scores were flat for {_FLAT_GENERATIONS} generations: more seeds may do better",
    "tolfacupx": "the step size diverged: sigma0 may be far too small",
    "tolconditioncov": "the covariance became ill-conditioned: some directions may have no effect",
    "tolupsigma": "the search crept with ever smaller gains: more seeds may do better",
}


@cache
def _import_cma() -> Any:
    """Import pycma without its optional imports, which cost every worker two seconds and serve only plots."""
    hidden = {name: None for name in ("matplotlib", "scipy.stats") if name not in sys.modules}
    sys.modules.update(hidden)  # type: ignore[arg-type]
    try:
        with warnings.catch_warnings(action="ignore"):
            import cma
    finally:
        for name in hidden:
            del sys.modules[name]
    return cma


def minimise(
    evaluator: Evaluator,
    space: str,
    start: Floats,
    sigma0: float,
    population: int,
    generator: np.random.Generator,
    *,
    enough: Callable[[Vectors, Floats], bool] = lambda vectors, values: False,
) -> str:
    """Run CMA-ES from `start`, and give the reason for stopping.

    `enough` is shown each scored generation with its losses and constraints, and may end the search.
    """
    options = {
        "popsize": population,
        "seed": np.nan,  # any number would seed NumPy's global generator, and 0 means the clock
        "randn": lambda *shape: generator.standard_normal(shape),
        "verbose": -10,
        "verb_log": 0,
        "signals_filename": "",
        # A thresholded design's score is a staircase, so a few level generations are not convergence.
        "tolflatfitness": _FLAT_GENERATIONS,
        "tolfun": 0,
        "tolfunhist": 0,
        "tolstagnation": 0,
        "tolxstagnation": False,
        "maxiter": np.inf,
        "CMA_diagonal": len(start) > _MAX_FULL_COVARIANCE_SIZE or 0,
    }
    if len(start) >= _TWO_POINT_SIZE:
        options["CMA_mirrors"] = 0  # else a small population would draw almost no new direction
    strategy = _import_cma().CMAEvolutionStrategy(start, sigma0, options)
    lagrangian = Lagrangian(evaluator.constraint_count) if evaluator.constraint_count else None
    while True:
        asked = strategy.ask()
        scored, values = evaluator.constrained_losses(np.array(asked), space)
        if enough(scored, values) or not evaluator.remaining:
            return "used its budget"
        # They differ only when replaying what another type of CPU sampled.
        told = (
            asked
            if np.array_equal(scored, np.array(asked, scored.dtype))
            else list(scored.astype(np.float64))
        )
        losses = lagrangian.penalised(values) if lagrangian else values[:, 0]
        strategy.tell(told, _failures_last(losses).tolist())
        strategy.archive.truncate_to(0)  # it would keep thirty generations, and never reads them
        for rule in strategy.stop():
            return _STOP_REASONS.get(rule, f"converged ({rule})")


def _failures_last(losses: Floats) -> Floats:
    """Replace each NaN by a loss that ranks last, since pycma would give it the median's rank."""
    worst = np.nanmax(losses, initial=0.0)
    return np.where(np.isnan(losses), min(2 * float(worst) + 1, np.finfo(np.float64).max), losses)
