"""After how many runs a decoder has paid for itself, against `topopt` at equal quality.

Whole runs are not compared: on equal budgets they cost much the same, whenever they stopped improving.
"""

import math
from typing import NamedTuple

import numpy as np

from notes_hpc.report.study import Arm, Study
from notes_hpc.report.traces import Trace, have_cpu_time, read_traces


class Race(NamedTuple):
    rival: str
    target: float  # the worse of the two medians, so that both sides get there
    seconds: float  # of CPU time, by which half of the NOTES runs have reached it
    rival_seconds: float

    def payback_runs(self, upfront_seconds: float | None) -> float:
        """Infinite if it never pays, and NaN if any of the CPU times is unknown."""
        if self.seconds >= self.rival_seconds:
            return math.inf
        if upfront_seconds is None or math.isnan(self.seconds + self.rival_seconds):
            return math.nan
        return math.ceil(upfront_seconds / (self.rival_seconds - self.seconds))


def race(ours: list[Trace], theirs: list[Trace], rival: str, sign: int) -> Race:
    worse_merit = min(float(np.median([sign * one.best[-1] for one in side])) for side in (ours, theirs))

    def seconds(side: list[Trace]) -> float:
        if not have_cpu_time(side):
            return math.nan
        reached = sorted(one.cpu_seconds[sign * one.best >= worse_merit].min(initial=np.inf) for one in side)
        return float(reached[(len(side) - 1) // 2])

    return Race(rival, sign * worse_merit, seconds(ours), seconds(theirs))


def races(study: Study) -> dict[Arm, Race]:
    """Each NOTES arm against the `topopt` arm with the best median at its condition."""
    rivals: dict[Arm, Arm] = {}
    for condition in study.conditions:
        if topopts := [arm for arm in condition.arms if arm.method == "topopt"]:
            strongest = max(topopts, key=lambda arm: arm.condition.sign * arm.median)
            rivals |= {arm: strongest for arm in condition.arms if arm.is_notes}
    traces = read_traces(study, list({*rivals, *rivals.values()}))
    return {
        arm: race(traces[arm], traces[rival], rival.label, arm.condition.sign)
        for arm, rival in rivals.items()
    }
