"""The best objective so far, against solves and against CPU time."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from notes_hpc.arrays import Floats
from notes_hpc.numerics.resampling import evenly_chosen
from notes_hpc.report.drawing import CaptionedFigure, Palette, logarithmic, panels, wrap
from notes_hpc.report.study import Condition, Study, groups_of
from notes_hpc.report.traces import Trace, have_cpu_time, read_traces
from notes_hpc.report.training_best import TrainingBests

_MAX_GROUPS = 12  # in one panel
_POINTS = 120
_NO_VALUE = 1e300  # finite, since quantiles interpolate


def quartiles(traces: list[Trace], cost: str, sign: int) -> tuple[Floats, Floats]:
    """Return a grid of costs, and the (3, costs) quartiles of the best objective at each.

    `cost` names a field of `Trace`. A run ranks last until it has a value, and keeps its final one
    afterwards.
    """
    costs = [np.maximum(getattr(one, cost), 1e-9) for one in traces]
    grid = np.geomspace(min(spent[0] for spent in costs), max(spent[-1] for spent in costs), _POINTS)
    values = [
        np.append(-sign * _NO_VALUE, one.best)[np.searchsorted(spent, grid * (1 + 1e-12), side="right")]
        for one, spent in zip(traces, costs, strict=True)
    ]
    found = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
    return grid, np.where(abs(found) < _NO_VALUE / 10, found, np.nan)


def figures(study: Study, palette: Palette, rescored: TrainingBests) -> Iterator[CaptionedFigure]:
    """Draw the best objective so far at each pictured condition, against solves and against time."""
    groups = [group for condition in study.pictured for group in evenly_chosen(condition.groups, _MAX_GROUPS)]
    traces = read_traces(study, groups)
    marked = {group: one.best for group, one in rescored.items() if group in traces and np.isfinite(one.best)}
    notes = " A dotted line is the best re-scored training design." if marked else ""
    if sampled := [len(traces[group]) for group in groups if len(traces[group]) < len(group.runs)]:
        notes += f" A curve uses up to {sampled[0]} runs, evenly spread by rank."
    if len(groups) < len(groups_of(study.pictured)):
        notes += f" A panel shows up to {_MAX_GROUPS} rows of the table."
    by_cpu = all(map(have_cpu_time, traces.values()))
    clock = ("cpu_seconds", "CPU seconds") if by_cpu else ("seconds", "wall seconds, summed over cores")
    for cost, unit in (("solves", "solves"), clock):
        figure, grid = panels(len(study.pictured))
        for axes, condition in zip(grid, study.pictured, strict=True):
            drawn = []
            for group in filter(traces.__contains__, condition.groups):
                costs, (low, median, high) = quartiles(traces[group], cost, group.sign)
                line = palette.line(group.label)
                axes.fill_between(costs, low, high, color=line["color"], alpha=0.18, linewidth=0)
                axes.plot(costs, median, marker="o", markevery=[-1], markersize=3, **line)
                drawn += [low, median, high]
                if group in marked:
                    axes.axhline(marked[group], color=line["color"], linestyle="dotted", linewidth=1)
            _frame(axes, condition, unit, np.concatenate(drawn))
        palette.legend(figure, (group.label for group in groups))
        caption = f"The best reportable design so far, against {unit}: median and quartiles over seeds."
        yield CaptionedFigure(f"convergence-{cost.removeprefix('cpu_')}", figure, caption + notes)


def _frame(axes: Axes, condition: Condition, unit: str, values: Floats) -> None:
    values = values[np.isfinite(values)]
    axes.set(title=wrap(condition.label), xlabel=unit, ylabel=condition.objective_name)
    logarithmic(axes, axes.xaxis)
    if condition.sign < 0 and 0 < 3 * values.min() < values.max():  # a cost may start decades too high
        logarithmic(axes, axes.yaxis)
        axes.set_ylim(top=min(axes.get_ylim()[1], max(30 * values.min(), 2 * float(np.median(values)))))
        logarithmic(axes, axes.yaxis)
