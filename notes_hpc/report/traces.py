"""How a run's best objective improved as it spent solves and seconds."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.numerics.resampling import evenly_chosen
from notes_hpc.report.study import SeedGroup, Study
from notes_hpc.results.record import Attributes

_MAX_HISTORIES = 600  # read for one purpose, unless that leaves a group fewer than the least
_LEAST_HISTORIES = 5


class Trace(NamedTuple):
    """A run's best objective after each solve that improved it, and after its last."""

    solves: Floats
    seconds: Floats  # of wall time, summed over cores
    cpu_seconds: Floats  # NaN for a run that did not record them
    best: Floats


def read_traces(study: Study, groups: list[SeedGroup]) -> dict[SeedGroup, list[Trace]]:
    """Read the histories of each group's runs.

    Of a large group, runs are chosen evenly by rank, which keeps its quartiles.
    """
    most = max(_LEAST_HISTORIES, _MAX_HISTORIES // max(1, len(groups)))
    return {one: [_trace(study, run, one.sign) for run in evenly_chosen(one.runs, most)] for one in groups}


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
