"""The look that all figures share, and their three formats."""

import io
import math
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator

WIDTH_INCHES = 11.0
_DOTS_PER_INCH = 150
STYLE: Any = {
    "text.parse_math": False,  # a label is the user's text, whatever it holds
    "svg.fonttype": "none",
    "svg.hashsalt": "notes-hpc",
    "pdf.fonttype": 42,
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}
# Okabe and Ito's, which suit colour-blind readers, then others.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c564b", "#7f7f7f"]
_DASHES = ["solid", "dashed", "dotted", "dashdot"]
_MAX_LEGEND_ENTRIES = 24


class CaptionedFigure(NamedTuple):
    """A figure of the report, with its caption."""

    name: str  # of its files
    figure: Figure
    caption: str


class Palette:
    """One colour and dash for each label, throughout a report."""

    def __init__(self, labels: Iterable[str]) -> None:
        ordered = sorted(dict.fromkeys(labels), key=lambda label: not label.startswith("notes"))
        self._places = {label: place for place, label in enumerate(ordered)}

    def colour(self, label: str) -> str:
        """Return the colour of a label."""
        return _COLOURS[self._places[label] % len(_COLOURS)]

    def line(self, label: str) -> dict[str, Any]:
        """Return Matplotlib's keywords for the colour and dash of a label's line."""
        dash = _DASHES[self._places[label] // len(_COLOURS) % len(_DASHES)]
        return {"color": self.colour(label), "linestyle": dash}

    def legend(self, figure: Figure, labels: Iterable[str]) -> None:
        """Put a legend of these labels above a figure, and make the figure taller to hold it."""
        shown = sorted(set(labels), key=self._places.__getitem__)[:_MAX_LEGEND_ENTRIES]
        columns = max(1, int(11 * figure.get_figwidth()) // (max(map(len, shown)) + 8))
        handles = [Line2D([], [], linewidth=2, **self.line(label)) for label in shown]
        figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(shown) / columns))
        figure.legend(handles, [wrap(label, 110) for label in shown], loc="outside upper left", ncols=columns)


def wrap(text: str, width: int = 44) -> str:
    """Break text into at most four lines of `width` characters."""
    return textwrap.fill(text, width, max_lines=4)


def columns_for(count: int) -> int:
    """Return the number of columns in which to lay out `count` panels."""
    return 2 if count == 4 else min(count, 3)


def panels(count: int, height_inches: float = 2.3) -> tuple[Figure, list[Axes]]:
    """Make a figure with `count` panels in a grid, and return it with their axes."""
    columns = columns_for(count)
    rows = math.ceil(count / columns)
    size = min(WIDTH_INCHES, 5.5 * columns), rows * height_inches * (1.3 if count < 3 else 1)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[place]) for place in range(count)]


def logarithmic(axes: Axes, axis: Axis) -> None:
    """Make an axis logarithmic, with plain numbers as ticks. Call this once the data is drawn."""
    axes.set(**{"xscale" if axis is axes.xaxis else "yscale": "log"})
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 60 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 4, 5, 6, 8)
    axis.set_major_locator(LogLocator(subs=steps, numticks=7))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def render(figure: Figure) -> dict[str, bytes]:
    """Return a figure's PNG, PDF and SVG files, by suffix."""
    # One layout serves all three. Left to `savefig`, it would cost a fourth drawing.
    figure.set_dpi(_DOTS_PER_INCH)
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    files = {}
    for suffix in ("png", "pdf", "svg"):
        content = io.BytesIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type")) if suffix == "svg" else None
        figure.savefig(content, format=suffix, dpi=_DOTS_PER_INCH, metadata=metadata)
        files[suffix] = content.getvalue()
    return files
