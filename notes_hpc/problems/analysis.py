"""What a problem returns in order to show how one fixed device responds to changed conditions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Sweep = Mapping[str, Sequence[float | str]]  # each variable's values. Every combination is a point


class Analysis(ABC):
    """One device, which can be solved over a sweep of its light or of errors in its making."""

    @abstractmethod
    def table(self, sweep: Sweep, advance: Callable[[], None]) -> "pd.DataFrame":
        """Solve each point, calling `advance` after it. Give rows that start with the point's values."""

    @abstractmethod
    def completed(self, sweep: Sweep) -> Sweep:
        """Check a sweep's names and size, and add each variable that takes several values in the design."""

    @abstractmethod
    def plot(self, figure: "Figure", table: "pd.DataFrame", sweep: Sweep) -> None:
        """Draw a `table` of this `sweep` on an empty figure, and set the figure's height to suit."""

    @abstractmethod
    def draw_overview(self, spectrum: "Axes", at_design: "Axes", cpu_seconds: float) -> None:
        """Draw the response around the design's own conditions, and the response at them, for a report."""
