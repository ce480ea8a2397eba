"""How a run's best objective improved as it spent solves and seconds."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.report.study import Arm, Study, spread
from notes_hpc.results.reader import Attributes

_MAX_HISTORIES = 600  # read for one purpose, unless that leaves an arm fewer than the least
_LEAST_HISTORIES = 5


class Trace(NamedTuple):
    """A run's best objective after each solve that improved it, and after its last."""

    solves: Floats
    seconds: Floats  # of wall time, summed over cores
    cpu_seconds: Floats  # NaN for a run that did not record them
    best: Floats


def read_traces(study: Study, arms: list[Arm]) -> dict[Arm, list[Trace]]:
    """An arm's runs are in order of merit, so an even spread of them keeps its quartiles."""
    most = max(_LEAST_HISTORIES, _MAX_HISTORIES // max(1, len(arms)))
    return {arm: [_trace(study, run, arm.condition.sign) for run in spread(arm.runs, most)] for arm in arms}


def _trace(study: Study, run: Attributes, sign: int) -> Trace:
    arrays = study.arrays(run, "best_so_far", "seconds", "cpu_seconds")
    best = arrays.get("best_so_far")
    if best is None:
        best = sign * np.fmax.accumulate(sign * study.arrays(run, "objectives")["objectives"])
    kept = np.isfinite(best) & (best != np.append(np.nan, best[:-1]))
    kept[-1] = True
    solves = np.arange(1, len(best) + 1, dtype=np.float64)
    clocks = (arrays.get(name, np.nan * solves) for name in ("seconds", "cpu_seconds"))
    seconds, cpu_seconds = (clock.cumsum(dtype=np.float64)[kept] for clock in clocks)
    return Trace(solves[kept], seconds, cpu_seconds, best[kept])


def have_cpu_time(traces: Iterable[Trace]) -> bool:
    """Tell whether all these runs recorded their CPU time, as those of version 0.1.0 did not."""
    return all(np.isfinite(one.cpu_seconds).all() for one in traces)
