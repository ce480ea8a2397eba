"""The power in every diffraction order of a fixed device, over a sweep of its light or its dimensions."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from notes_hpc.errors import InputError, RunError
from notes_hpc.problems.analysis import Analysis, Sweep
from notes_hpc.problems.base import NUMERICAL_FAILURES
from notes_hpc.problems.optics.analysis import plots
from notes_hpc.problems.optics.analysis.plots import CONVERGED_COLUMN, ORDER_COLUMNS, Order
from notes_hpc.settings import unknown, within

VARIABLES = ("wavelength_nm", "incidence_deg", "azimuth_deg", "polarisation", "thickness_nm", "edge_bias_nm")
MAX_ROWS = 5_000_000

# The light has an azimuth too, and the job an angle.
_EXIT_COLUMNS = {"angle_deg": "exit_angle_deg", "azimuth_deg": "exit_azimuth_deg"}
_SPECTRUM_MARGIN = 0.1  # of the wavelength, on each side of the design's own
_SPECTRUM_HALVINGS = 6  # of that range, which gives 65 wavelengths if there is time

type Diffraction = Callable[..., pd.DataFrame]  # takes `VARIABLES` by name, and gives each propagating order
type _Point = tuple[float | str, ...]


@dataclass(frozen=True)
class OrderAnalysis(Analysis):
    """A periodic device, patterned in one direction or in two."""

    diffraction: Diffraction
    lights: Sequence[dict[str, Any]]  # those that the device was designed for, by the names in `VARIABLES`
    targets: Sequence[Order]
    converged: Diffraction | None = None  # shown beside `diffraction`, if the job fixes that one's truncation

    def completed(self, sweep: Sweep) -> Sweep:
        for name, values in sweep.items():
            if name == "angle_deg":
                raise InputError("angle_deg would change the device. To tilt the light, use incidence_deg")
            if name not in VARIABLES:
                raise unknown("variable to sweep", name, VARIABLES)
            for value in values:
                if isinstance(value, str) != (name == "polarisation"):
                    raise InputError(f"{name} cannot be {value!r}")
        designed = {
            name: list(dict.fromkeys(light[name] for light in self.lights)) for name in self.lights[0]
        }
        return {
            **sweep,
            **{name: own for name, own in designed.items() if len(own) > 1 and name not in sweep},
        }

    def table(self, sweep: Sweep, advance: Callable[[], None]) -> pd.DataFrame:
        points = list(itertools.product(*sweep.values()))
        # The extremes go first, so that a value out of range or too large a table is refused at once.
        extremes = itertools.product(*(sorted({min(values), max(values)}) for values in sweep.values()))
        solved: dict[_Point, pd.DataFrame] = {}
        for point in dict.fromkeys([*extremes, *points]):
            solved[point] = self._solve(sweep, point)
            if (rows := len(solved[point]) * len(points)) > MAX_ROWS:
                raise InputError(f"the table would have {rows:,} rows; the limit is {MAX_ROWS:,}")
            advance()
        return self._joined(sweep, {point: solved[point] for point in points})

    def plot(self, figure: Figure, table: pd.DataFrame, sweep: Sweep) -> None:
        plots.plot(figure, table, sweep, self.targets)

    def draw_overview(self, spectrum: Axes, at_design: Axes, cpu_seconds: float) -> None:
        end = time.process_time() + cpu_seconds
        names = list(self.completed({}))
        lights = list(dict.fromkeys(tuple(light[name] for name in names) for light in self.lights))
        table = self._joined(names, {point: self._solve(names, point) for point in lights})
        plots.draw_bars(at_design, table, names, self.targets)

        own_nm = sorted({light["wavelength_nm"] for light in self.lights})
        low_nm, high_nm = (1 - _SPECTRUM_MARGIN) * own_nm[0], (1 + _SPECTRUM_MARGIN) * own_nm[-1]
        others = [name for name in names if name != "wavelength_nm"]
        curves = list(dict.fromkeys(tuple(light[name] for name in others) for light in self.lights))
        # Each pass halves the spacing, so that the spectrum is even whenever the time runs out.
        passes = (np.linspace(0, 1, 2**halvings + 1) for halvings in range(_SPECTRUM_HALVINGS + 1))
        spaced_nm = (round(low_nm + share * (high_nm - low_nm), 6) for shares in passes for share in shares)
        solved = {}
        for wavelength_nm in dict.fromkeys([*own_nm, *map(float, spaced_nm)]):
            for point in ((wavelength_nm, *curve) for curve in curves):
                with suppress(InputError):  # beyond the end of a material's table
                    solved[point] = self._solve(["wavelength_nm", *others], point)
            if time.process_time() > end:
                break
        table = self._joined(["wavelength_nm", *others], solved)
        plots.draw_lines(spectrum, table, "wavelength_nm", others, self.targets)
        for wavelength_nm in own_nm:
            spectrum.axvline(wavelength_nm, color="#bbbbbb", linewidth=0.8, zorder=0)

    def _solve(self, names: Iterable[str], point: _Point) -> pd.DataFrame:
        """Give one point's orders. If its solve fails, the targets stand for them, with no efficiency."""
        given = dict(zip(names, point, strict=True))
        departures = self.lights[0] | given
        try:
            with within(plots.describe(given) or "the design's own light"):
                rows = self.diffraction(**departures).rename(columns=_EXIT_COLUMNS)
        except (RunError, *NUMERICAL_FAILURES):
            return pd.DataFrame(self.targets, columns=ORDER_COLUMNS).assign(efficiency=math.nan)
        if self.converged:
            rows.insert(rows.columns.get_loc("efficiency") + 1, CONVERGED_COLUMN, math.nan)
            with suppress(InputError, RunError, *NUMERICAL_FAILURES):  # convergence is out of reach
                limits = rows[ORDER_COLUMNS].merge(self.converged(**departures), how="left")
                rows[CONVERGED_COLUMN] = limits["efficiency"]
        return rows

    def _joined(self, names: Iterable[str], solved: dict[_Point, pd.DataFrame]) -> pd.DataFrame:
        """Give every point a row for each target, and for each order that propagates at any point."""
        rows = pd.concat(solved.values(), keys=range(len(solved)), names=["point", None]).reset_index("point")
        found = rows[ORDER_COLUMNS].drop_duplicates().itertuples(index=False, name=None)
        orders = sorted({*found, *self.targets}, key=lambda order: (order[0] != "transmitted", order[1:]))
        points = pd.DataFrame(list(solved), columns=list(names)).reset_index(names="point")
        table = points.merge(pd.DataFrame(orders, columns=ORDER_COLUMNS), how="cross")
        table = table.merge(rows, how="left", on=["point", *ORDER_COLUMNS])
        is_solved = ~table["point"].isin(rows["point"][rows["efficiency"].isna()])
        is_cut_off = is_solved & table["efficiency"].isna()
        table.loc[is_cut_off, [name for name in table if name.startswith("efficiency")]] = 0.0
        return table.drop(columns="point")
