"""After how many runs a decoder has paid for itself, against `topopt` at equal quality.

Whole runs are not compared: on equal budgets they cost much the same, whenever they stopped improving.
"""

import math
from typing import NamedTuple

import numpy as np

from notes_hpc.report.study import SeedGroup, Study
from notes_hpc.report.traces import Trace, have_cpu_time, read_traces


class TimesToTarget(NamedTuple):
    """The CPU times in which a NOTES search and its `topopt` rival reach one objective."""

    rival: str
    target: float  # the worse of the two medians, so that both sides get there
    seconds: float  # of CPU time, by which half of the NOTES runs have reached it
    rival_seconds: float

    def payback_runs(self, upfront_seconds: float | None) -> float:
        """Return how many runs repay the decoder: infinity if none do, NaN if a time is unknown."""
        if self.seconds >= self.rival_seconds:
            return math.inf
        if upfront_seconds is None or math.isnan(self.seconds + self.rival_seconds):
            return math.nan
        return math.ceil(upfront_seconds / (self.rival_seconds - self.seconds))


def times_to_target(ours: list[Trace], theirs: list[Trace], rival: str, sign: int) -> TimesToTarget:
    """Compare two sets of runs. `sign` is 1 if the objective is maximised, and -1 otherwise."""
    worse_merit = min(float(np.median([sign * one.best[-1] for one in side])) for side in (ours, theirs))

    def seconds(side: list[Trace]) -> float:
        if not have_cpu_time(side):
            return math.nan
        reached = sorted(one.cpu_seconds[sign * one.best >= worse_merit].min(initial=np.inf) for one in side)
        return float(reached[(len(side) - 1) // 2])

    return TimesToTarget(rival, sign * worse_merit, seconds(ours), seconds(theirs))


def compare_with_topopt(study: Study) -> dict[SeedGroup, TimesToTarget]:
    """Compare each NOTES group with the `topopt` group that has the best median at its condition."""
    rivals: dict[SeedGroup, SeedGroup] = {}
    for condition in study.conditions:
        if topopts := [group for group in condition.groups if group.method == "topopt"]:
            strongest = min(topopts, key=lambda group: group.standing)
            rivals |= {group: strongest for group in condition.groups if group.is_notes}
    traces = read_traces(study, list({*rivals, *rivals.values()}))
    return {one: times_to_target(traces[one], traces[by], by.label, one.sign) for one, by in rivals.items()}
