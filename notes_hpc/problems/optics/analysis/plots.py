"""Plots of tables that have a row for each diffraction order at each point of a sweep."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from notes_hpc.numerics.resampling import evenly_chosen
from notes_hpc.problems.analysis import Sweep
from notes_hpc.problems.optics.convergence import TOLERANCE

type Order = tuple[str, int, int]

ORDER_COLUMNS = ["side", "order_x", "order_y"]
CONVERGED_COLUMN = "efficiency_converged"

_VARIABLES = {  # the numeric ones, each with its name and unit
    "wavelength_nm": ("wavelength", "nm"),
    "incidence_deg": ("incidence", "deg"),
    "azimuth_deg": ("azimuth", "deg"),
    "thickness_nm": ("thickness", "nm"),
    "edge_bias_nm": ("edge bias", "nm"),
}
_AXIS_LABELS = {variable: f"{name} ({unit})" for variable, (name, unit) in _VARIABLES.items()}
_DASHES = ("solid", "dashed", "dotted", "dashdot")
_MAX_NAMED_ORDERS = 10  # as many as there are colours. Weaker ones are drawn in grey
_MAX_BARS = 14
_LEAST_LABELLED = 0.02  # of a bar's height, for each bar that shares its order
_MAX_UPRIGHT_LABELS = 6
_MAX_MARKED_POINTS = 12
_MAX_ROWS_OF_PANELS = 6
_MAPS_ACROSS = 4
_MAX_MAPS = 12
_ROW_INCHES = 2.9


def describe(point: Mapping[str, Any]) -> str:
    """Write a point of a sweep in a few words."""
    return ", ".join(
        value if isinstance(value, str) else "{0} {2:.6g} {1}".format(*_VARIABLES[name], value)
        for name, value in point.items()
    )


def plot(figure: Figure, table: pd.DataFrame, sweep: Sweep, targets: Sequence[Order]) -> None:
    """Draw bars if no number varies, curves along the longest axis, or maps if a second one is long too."""
    varied = [name for name in sweep if len(sweep[name]) > 1]
    numeric = sorted((name for name in varied if name in _AXIS_LABELS), key=lambda name: -len(sweep[name]))
    if not numeric:
        figure.set_figheight(_ROW_INCHES + 0.5)
        draw_bars(figure.subplots(), table, varied, targets)
    elif len(numeric) > 1 and len(sweep[numeric[1]]) > _MAX_ROWS_OF_PANELS / 2:
        _plot_maps(figure, table, numeric[:2], [name for name in varied if name not in numeric[:2]], targets)
    else:
        parts = evenly_chosen(
            _parts(table, [name for name in varied if name != numeric[0]]), _MAX_ROWS_OF_PANELS
        )
        figure.set_figheight(_ROW_INCHES * len(parts) + 0.5)
        grid = figure.subplots(len(parts), 2, squeeze=False, sharex=True, sharey=True)
        for panels, (label, part) in zip(grid, parts, strict=True):
            for axes, side in zip(panels, ("transmitted", "reflected"), strict=True):
                axes.set_title(", ".join(filter(None, (side, label))))
                if len(on_side := part[part["side"] == side]):
                    ranked = _ranked(table[table["side"] == side], targets)
                    draw_lines(axes, on_side, numeric[0], [], targets, ranked)


def draw_lines(
    axes: Axes,
    table: pd.DataFrame,
    along: str,
    others: Sequence[str],
    targets: Sequence[Order],
    ranked: Sequence[Order] = (),
) -> None:
    """Draw each order's efficiency against one variable, with a dash for each combination of the `others`."""
    ranked = ranked or _ranked(table, targets)
    names = _names(table, ranked)
    for number, (label, part) in enumerate(evenly_chosen(_parts(table, others), len(_DASHES))):
        curves = part.pivot(index=along, columns=ORDER_COLUMNS, values="efficiency")
        style: dict[str, Any] = {"linestyle": _DASHES[number]}
        style["marker"] = "." if len(curves) <= _MAX_MARKED_POINTS else None
        for place, order in enumerate(ranked[:_MAX_NAMED_ORDERS]):
            name, width = None if number else names[order], 2 if order in targets else 1
            axes.plot(curves[order], color=f"C{place}", linewidth=width, label=name, **style)
        if weak := list(ranked[_MAX_NAMED_ORDERS:]):
            axes.plot(curves[weak], color="#bbbbbb", linewidth=0.5, zorder=1, **style)
        if _is_unconverged(table):
            limits = part.pivot(index=along, columns=ORDER_COLUMNS, values=CONVERGED_COLUMN)
            for place, order in enumerate(ranked[:_MAX_NAMED_ORDERS]):
                name = None if number or place else "converged"
                axes.plot(limits[order], "x", color=f"C{place}", markersize=3, label=name)
        total_name = f"all, {label}" if label else "all"
        axes.plot(curves.sum(axis=1, skipna=False), color="black", linewidth=0.7, label=total_name, **style)
    axes.set(xlabel=_AXIS_LABELS[along], ylabel="efficiency", ylim=(-0.02, 1.03))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", handlelength=1.6)


def draw_bars(axes: Axes, table: pd.DataFrame, lights: Sequence[str], targets: Sequence[Order]) -> None:
    """Draw the strongest orders' efficiencies, with a bar for each combination of the variables `lights`."""
    ranked, parts = _ranked(table, targets), evenly_chosen(_parts(table, lights), _MAX_NAMED_ORDERS)
    shown = sorted(ranked[:_MAX_BARS], key=lambda order: (order[0] != "transmitted", order[1:]))
    width = 0.8 / len(parts)
    for number, (label, part) in enumerate(parts):
        heights = part.set_index(ORDER_COLUMNS)["efficiency"][shown]
        places = np.arange(len(shown)) + (number + 0.5) * width - 0.4
        bars = axes.bar(places, heights, width, label=label or None)
        if _is_unconverged(table):
            limits = part.set_index(ORDER_COLUMNS)[CONVERGED_COLUMN][shown]
            axes.plot(places, limits, "kx", markersize=5, label=None if number else "converged")
        figures = [f"{height:.3f}" if height >= _LEAST_LABELLED * len(parts) else "" for height in heights]
        is_crowded = len(shown) * len(parts) > _MAX_UPRIGHT_LABELS
        axes.bar_label(bars, figures, fontsize="small", padding=2, rotation=90 if is_crowded else 0)
    names = _names(table, shown)
    axes.set_xticks(range(len(shown)), names.values(), rotation=90 if len(shown) > _MAX_UPRIGHT_LABELS else 0)
    for order, tick in zip(shown, axes.get_xticklabels(), strict=True):
        tick.set_fontweight("bold" if order in targets else "normal")
    which = "order" if len(shown) == len(ranked) else f"the strongest {len(shown)} of {len(ranked)} orders"
    axes.set(xlabel=which, ylabel="efficiency", ylim=(0, 1.25), yticks=np.linspace(0, 1, 5))
    if len(parts) > 1 or _is_unconverged(table):
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize="small", borderaxespad=0)


def _plot_maps(
    figure: Figure, table: pd.DataFrame, plane: Sequence[str], others: Sequence[str], targets: Sequence[Order]
) -> None:
    parts = evenly_chosen(_parts(table, others), _MAX_ROWS_OF_PANELS)
    orders = _ranked(table, targets)[: _MAX_MAPS if len(parts) == 1 else _MAPS_ACROSS]
    names, across = _names(table, orders), min(len(orders), _MAPS_ACROSS)
    rows = math.ceil(len(parts) * len(orders) / across)
    figure.set_figheight(0.85 * _ROW_INCHES * rows + 0.5)
    for place, ((label, part), order) in enumerate(itertools.product(parts, orders), start=1):
        of_order = part[(part[ORDER_COLUMNS] == order).all(axis=1)]
        values = of_order.pivot(index=plane[1], columns=plane[0], values="efficiency")
        axes = figure.add_subplot(rows, across, place)
        mesh = axes.pcolormesh(values.columns, values.index, values, vmin=0, vmax=1, rasterized=True)
        axes.set(xlabel=_AXIS_LABELS[plane[0]], ylabel=_AXIS_LABELS[plane[1]])
        axes.set_title("\n".join(filter(None, (names[order], label))))
    label = "efficiency"
    if _is_unconverged(table):
        label += f", up to {(table[CONVERGED_COLUMN] - table['efficiency']).abs().max():.3f} from converged"
    figure.colorbar(mesh, ax=figure.axes, label=label)


def _is_unconverged(table: pd.DataFrame) -> bool:
    return (
        CONVERGED_COLUMN in table and (table[CONVERGED_COLUMN] - table["efficiency"]).abs().max() > TOLERANCE
    )


def _ranked(table: pd.DataFrame, targets: Sequence[Order]) -> list[Order]:
    """List the table's orders: the targets first, and then the others by their greatest efficiency."""
    peaks = table.groupby(ORDER_COLUMNS)["efficiency"].max().sort_values(ascending=False, kind="stable")
    return sorted(peaks.index, key=lambda order: order not in targets)


def _names(table: pd.DataFrame, orders: Sequence[Order]) -> dict[Order, str]:
    """Name orders as T+1 or R0, or as T(1, 0) if the device also diffracts along y."""
    is_crossed = table["order_y"].any()
    return {
        (side, x, y): side[0].upper() + (f"({x}, {y})" if is_crossed else f"{x:+d}" if x else "0")
        for side, x, y in orders
    }


def _parts(table: pd.DataFrame, names: Sequence[str]) -> list[tuple[str, pd.DataFrame]]:
    if not names:
        return [("", table)]
    groups = table.groupby(list(names), sort=False)
    return [(describe(dict(zip(names, values, strict=True))), part) for values, part in groups]
