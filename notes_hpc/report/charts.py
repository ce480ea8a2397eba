"""Figures drawn from the runs' rows, and from the drivers' usage."""

import math
import re
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from notes_hpc.numerics.resampling import evenly_chosen
from notes_hpc.report.drawing import WIDTH_INCHES, CaptionedFigure, Palette, logarithmic, panels, wrap
from notes_hpc.report.naming import VERSIONS, distinguishing_keys
from notes_hpc.report.study import Condition, SeedGroup, Study, grouped, groups_of, is_number
from notes_hpc.report.tables import metric_names, other_measures
from notes_hpc.results.summary import short_name
from notes_hpc.results.timings import Usage

_MAX_PANELS = 9
_GRADIENT = "latent_gradient_norm"
_MAX_LABELLED_CELLS = 48
_MAX_TICKS = 7
_MAX_ROWS = 24


def overview(study: Study, palette: Palette) -> Iterator[CaptionedFigure]:
    """Draw a map or a trend of all the conditions, for each kind of problem that sweeps a number."""
    for number, conditions in enumerate(study.kinds.values(), start=1):
        keys = distinguishing_keys([condition.shown for condition in conditions])
        numeric = [key for key in keys if all(is_number(c.shown.get(key)) for c in conditions)]
        cells = math.prod(len({condition.shown[key] for condition in conditions}) for key in numeric)
        if len(keys) == len(numeric) == 2 and 4 <= cells < 2 * len(conditions):  # most of a grid
            yield _map(f"overview-{number}", conditions, *numeric)
        elif numeric and len(conditions) > 2:
            yield _trends(f"overview-{number}", conditions, numeric[:_MAX_PANELS], palette)


def _by_label(conditions: list[Condition]) -> dict[str, list[SeedGroup]]:
    return grouped(groups_of(conditions), lambda group: group.label)


def _map(name: str, conditions: list[Condition], x_key: str, y_key: str) -> CaptionedFigure:
    series = _by_label(conditions)
    shown = dict(list(series.items())[:_MAX_PANELS])
    figure, grid = panels(len(shown), height_inches=3)
    bests = [group.best["objective"] for groups in shown.values() for group in groups]
    xs, ys = (sorted({condition.shown[key] for condition in conditions}) for key in (x_key, y_key))
    colours = "viridis" if conditions[0].sign > 0 else "viridis_r"
    for axes, (label, groups) in zip(grid, shown.items(), strict=True):
        cells = np.full((len(ys), len(xs)), np.nan)
        for group in groups:
            place = ys.index(group.condition.shown[y_key]), xs.index(group.condition.shown[x_key])
            cells[place] = group.best["objective"]
        image = axes.imshow(cells, colours, vmin=min(bests), vmax=max(bests), origin="lower", aspect="auto")
        if cells.size <= _MAX_LABELLED_CELLS:
            for row, column in np.argwhere(np.isfinite(cells)):
                is_light = sum(image.cmap(image.norm(cells[row, column]))[:2]) > 0.8
                text, ink = f"{cells[row, column]:.4g}", "black" if is_light else "white"
                axes.text(column, row, text, color=ink, ha="center", va="center")
        for axis, values in ((axes.xaxis, xs), (axes.yaxis, ys)):
            places = range(0, len(values), math.ceil(len(values) / _MAX_TICKS))
            axis.set_ticks(places, [f"{values[place]:g}" for place in places])
        axes.set(title=wrap(label), xlabel=short_name(x_key), ylabel=short_name(y_key))
    figure.colorbar(image, ax=grid, label=f"best {conditions[0].objective_name}")
    return CaptionedFigure(name, figure, f"The best run at each of the {len(conditions):,} conditions.")


def _trends(name: str, conditions: list[Condition], keys: list[str], palette: Palette) -> CaptionedFigure:
    series = _by_label(conditions)
    figure, grid = panels(len(keys))
    for axes, key in zip(grid, keys, strict=True):
        for label, groups in series.items():
            x = [group.condition.shown[key] for group in groups]
            bests = [group.best["objective"] for group in groups]
            axes.vlines(x, [group.median for group in groups], bests, color=palette.colour(label), alpha=0.4)
            versions = {tuple(group.condition.shown.get(name) for name in VERSIONS) for group in groups}
            joined = "o-" if len(versions) == 1 and x == sorted(set(x)) else "o"
            axes.plot(x, bests, joined, markersize=4, linewidth=1, color=palette.colour(label))
        axes.set(xlabel=short_name(key), ylabel=conditions[0].objective_name)
    palette.legend(figure, series)
    caption = "A dot is the best run of one row of the table. Its line ends at the median."
    return CaptionedFigure(name, figure, caption)


def measures(study: Study) -> Iterator[CaptionedFigure]:
    """Draw the metrics that share the objective's unit, such as worst cases.

    One figure spans conditions, since a robust objective and a nominal one are two conditions.
    """
    for number, conditions in enumerate(study.kinds.values(), start=1):
        every = groups_of(conditions)
        if not (names := other_measures(every)[:_MAX_PANELS]):
            continue
        every = [group for group in every if any(name in group.best for name in names)]
        groups, palette = evenly_chosen(every, _MAX_ROWS), Palette(names)
        figure = Figure(figsize=(WIDTH_INCHES, 0.8 + len(groups) * 0.5), layout="constrained")
        axes = figure.subplots()
        for place, name in enumerate(names):
            rows = np.repeat(np.arange(len(groups)), [len(group.runs) for group in groups])
            values = np.concatenate([group.column(name) for group in groups])
            heights = rows + 0.7 * ((place + 0.5) / len(names) - 0.5)
            axes.plot(values, heights, ".", alpha=0.6, color=palette.colour(name), rasterized=len(rows) > 200)
        labels = [f"{wrap(group.condition.label, 80)}\n{wrap(group.label, 80)}" for group in groups]
        axes.set_yticks(range(len(groups)), labels)
        axes.set_yticks(np.arange(len(groups)) + 0.5, minor=True)
        axes.grid(axis="y", which="minor", color="#e0e0e0")
        axes.tick_params(axis="y", which="both", length=0)
        axes.set(xlabel=conditions[0].objective_name, ylim=(len(groups) - 0.5, -0.5))
        palette.legend(figure, names)
        some = f", for {len(groups)} of the {len(every):,} rows" if len(groups) < len(every) else ""
        yield CaptionedFigure(f"measures-{number}", figure, f"A dot for each run and measure{some}.")


def histograms(study: Study, palette: Palette) -> Iterator[CaptionedFigure]:
    """Draw the distribution of final objectives at each pictured condition."""
    figure, grid = panels(len(study.pictured), height_inches=2)
    for axes, condition in zip(grid, study.pictured, strict=True):
        objectives = {group: group.column("objective") for group in condition.groups}
        together = np.concatenate(list(objectives.values()))
        low, high = together.min(), together.max()
        margin = max(0.02 * (high - low), 1e-3 * abs(high), 1e-12)
        edges = np.linspace(low - margin, high + margin, int(np.clip(2 * len(together) ** 0.5, 11, 41)) + 1)
        for group, values in objectives.items():
            counts = np.histogram(values, edges)[0]
            axes.stairs(counts, edges, fill=True, alpha=0.25, color=palette.colour(group.label))
            axes.stairs(counts, edges, **palette.line(group.label))
        axes.set(title=wrap(condition.label), xlabel=condition.objective_name, ylabel="runs")
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    palette.legend(figure, (group.label for group in groups_of(study.pictured)))
    yield CaptionedFigure("histograms", figure, "The final objective of every seed.")


def features(study: Study, palette: Palette) -> Iterator[CaptionedFigure]:
    """Draw the objective against each of the problem's metrics, with a dot for each run."""
    for number, (kind, conditions) in enumerate(study.kinds.items(), start=1):
        groups, objective = groups_of(conditions), conditions[0].objective_name
        # Checks that repeat the objective would only draw a diagonal.
        names = [one for one in metric_names(groups) if not (one.startswith(objective) or _GRADIENT in one)]
        if not names or sum(len(group.runs) for group in groups) == 1:
            continue
        series = _by_label(conditions)
        figure, grid = panels(len(names[:_MAX_PANELS]))
        for axes, name in zip(grid, names, strict=False):
            for label, alike in series.items():
                x, y = (np.concatenate([group.column(key) for group in alike]) for key in (name, "objective"))
                axes.plot(x, y, ".", alpha=0.6, color=palette.colour(label), rasterized=len(x) > 200)
            axes.set(xlabel=name, ylabel=objective)
            values = np.concatenate([group.column(name) for group in groups])
            if 0 < 30 * np.fmin.reduce(values) < np.fmax.reduce(values):
                logarithmic(axes, axes.xaxis)
            else:
                axes.xaxis.set_major_locator(MaxNLocator(5))
        palette.legend(figure, series)
        caption = f"A dot for each finished {kind} run, at every condition."
        yield CaptionedFigure(f"features-{number}", figure, caption)


def gradient_norms(study: Study, palette: Palette) -> Iterator[CaptionedFigure]:
    """Draw the objective against the norm of the latent gradient, for the runs that recorded one."""
    for name in (name for name in metric_names(study.groups) if _GRADIENT in name):
        recorded = [group for group in groups_of(study.pictured) if (group.column(name) > 0).any()]
        if not (having := grouped(recorded, lambda group: group.condition)):
            continue
        figure, grid = panels(len(having), height_inches=2)
        for axes, (condition, groups) in zip(grid, having.items(), strict=True):
            for group in groups:
                norms, objectives = group.column(name), group.column("objective")
                axes.plot(norms[norms > 0], objectives[norms > 0], ".", color=palette.colour(group.label))
            axes.set(title=wrap(condition.label), xlabel=name, ylabel=condition.objective_name)
            logarithmic(axes, axes.xaxis)
        palette.legend(figure, (group.label for group in recorded))
        caption = "The gradient by the latent at each run's best design. At a local optimum it is near zero."
        yield CaptionedFigure(re.sub(r"[^a-z0-9]+", "-", name), figure, caption)


def utilisation(usages: list[Usage]) -> Iterator[CaptionedFigure]:
    """Draw the share of busy workers against time, for the drivers that held the most cores."""
    if not usages:
        return
    largest = sorted(usages, key=lambda usage: -usage.seconds * usage.workers * usage.ranks)[:6]
    figure, grid = panels(len(largest), height_inches=1.8)
    for axes, usage in zip(grid, sorted(largest, key=lambda usage: usage.started), strict=True):
        seconds, busy_seconds = np.transpose(usage.samples)
        percent = 100 * np.diff(busy_seconds) / np.maximum(np.diff(seconds), 1e-9) / usage.workers
        axes.stairs(percent, seconds, fill=True, color="#0072b2", alpha=0.6)
        title = f"{usage.job}: {usage.workers} on {usage.executor}, {usage.busy_fraction:.0%} busy"
        axes.set(title=wrap(title), xlabel="seconds", ylabel="% busy", ylim=(0, 102))
    which = f", for the {len(largest)} largest of {len(usages):,} drivers" if usages[len(largest) :] else ""
    yield CaptionedFigure("utilisation", figure, f"The share of the workers that held a task{which}.")
