"""Statistics over seeds, and a picture of each case's best design. Unlike runs are never pooled."""

import io
import math
import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from notes_hpc.problems.base import Problem
from notes_hpc.problems.ranking import Rank, best_first, violation_of
from notes_hpc.results.captions import caption, qualifiers
from notes_hpc.results.labels import is_resolved
from notes_hpc.results.reader import Results, tabulate
from notes_hpc.results.record import Attributes
from notes_hpc.results.store import warn
from notes_hpc.results.text import with_footnotes

if TYPE_CHECKING:
    import pandas as pd

MAX_PICTURED = 24
_TITLE_CHARACTERS = 56  # in a line
_NOTABLE_SHARE_OF_FAILED_SOLVES = 0.1


def summarise(runs: Mapping[str, Attributes]) -> "pd.DataFrame":
    """Build a table with a row of statistics for each combination of settings that has a finished run."""
    import pandas as pd

    table = tabulate(run for run in runs.values() if run["row"]["status"] == "done")
    varied = [name for name in table if "." in name]
    checks = [
        name for name in table if "." not in name and pd.api.types.infer_dtype(table[name]) == "boolean"
    ]
    listed = [runs[run_id] for run_id in table["run"]]
    cases = (
        table.assign(_case=[run["case"] for run in listed])
        .groupby(["_case", *varied], dropna=False, sort=False)
        .ngroup()
    )
    violations, losses = np.reshape([Rank.of_run(run) for run in listed], (-1, 2)).T
    table["objective"] = table["objective"].where(violations == 0)  # an infeasible one is no result
    ranked = cases.iloc[best_first(losses, violations)].drop_duplicates().sort_values()
    best = table.loc[ranked.index].reset_index(drop=True)
    statistics = table["objective"].groupby(cases).agg(["size", "median", "mean", "std"])
    statistics.insert(1, "best", best["objective"])
    beside = pd.DataFrame([qualifiers(runs[run_id]["row"]) for run_id in best["run"]]).add_prefix("best's ")
    doubts = table[checks].eq(False).groupby(cases).sum().add_prefix("not ")
    doubts = doubts.loc[:, doubts.any()]
    counts = table[["failed_solves", "solves"]].groupby(cases).sum()
    if counts["failed_solves"].any():
        doubts["failed solves"] = [
            f"{failed:,} of {made:,}" if failed else "" for failed, made in counts.to_numpy()
        ]
    given = [name for name in varied if not is_resolved(name)]
    parts = [
        best[given if given and not best.duplicated(given).any() else varied],
        statistics.rename(columns={"size": "runs"}),
        beside,
        doubts,
        best["run"].rename("best run"),
    ]
    return pd.concat(parts, axis=1)


def warn_of_failed_solves(runs: Mapping[str, Attributes]) -> None:
    """Say if many solves of any finished run failed, since its search then saw little of the problem."""
    shares = {key: run["row"]["failed_solves"] / max(1, run["row"]["solves"]) for key, run in runs.items()}
    if poor := [key for key, share in shares.items() if share >= _NOTABLE_SHARE_OF_FAILED_SOLVES]:
        worst = max(sorted(poor), key=shares.__getitem__)
        warn(
            f"many solves failed numerically in {len(poor):,} of {len(runs):,} runs, as many as"
            f" {shares[worst]:.0%} in {worst}. Those results are the best of the solves that worked"
        )


def warn_of_infeasible_runs(runs: Mapping[str, Attributes]) -> None:
    """Say if any finished run found no design that keeps to its constraints."""
    if count := sum(violation_of(run["row"]) > 0 for run in runs.values()):
        warn(
            f"{count:,} of {len(runs):,} runs found no feasible design, and are left out of the statistics:"
            " give them more solves, or loosen the limits"
        )


def short_name(column: str) -> str:
    """Return a setting's name without its table, if that is `problem` or `search`."""
    return column.removeprefix("problem.").removeprefix("search.")


def picture_best(
    summary: "pd.DataFrame", runs: Mapping[str, Attributes], results: Results, problems: Mapping[str, Problem]
) -> bytes:
    """Draw the best design of each of the summary's first rows, and return the picture as a PNG file."""
    from matplotlib.figure import Figure

    shown = with_footnotes(summary)[0].head(MAX_PICTURED)
    columns = min(3, math.ceil(math.sqrt(len(shown))))
    rows = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(4.6 * columns, 2.1 * rows), layout="constrained")
    for place, row in enumerate(shown.to_dict("records"), start=1):
        problem = problems[row["best run"]]
        axes = figure.add_subplot(rows, columns, place)
        problem.with_scalars(runs[row["best run"]]["row"]).draw(axes, results.design(row["best run"]))
        labels = [
            f"{short_name(key)}={value}".removesuffix(".0")
            for key, value in row.items()
            if "." in key and value == value
        ]
        lines = [
            *textwrap.wrap(", ".join(labels), _TITLE_CHARACTERS, max_lines=3),
            *textwrap.wrap(caption(problem.objective_label, runs[row["best run"]]["row"]), _TITLE_CHARACTERS),
        ]
        axes.set_title("\n".join(lines), fontsize=9, parse_math=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130)
    return content.getvalue()
