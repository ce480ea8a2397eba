"""Statistics over seeds, and a picture of each case's best design. Unlike runs are never pooled."""

import io
import math
import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

from notes_hpc.problems.base import Problem
from notes_hpc.results.captions import caption, qualifiers
from notes_hpc.results.reader import Attributes, Results, tabulate
from notes_hpc.results.text import with_footnotes

if TYPE_CHECKING:
    import pandas as pd

MAX_PICTURED = 24


def summarise(runs: Mapping[str, Attributes]) -> "pd.DataFrame":
    """A row for each combination of settings that has a finished run."""
    import pandas as pd

    table = tabulate(run for run in runs.values() if run["row"]["status"] == "done")
    varied = [name for name in table if "." in name]
    checks = [
        name for name in table if "." not in name and pd.api.types.infer_dtype(table[name]) == "boolean"
    ]
    cases = [runs[run_id]["case"] for run_id in table["run"]]
    rows = []
    for _, group in table.assign(_case=cases).groupby(["_case", *varied], dropna=False, sort=False):
        objectives = group["objective"]
        maximise = runs[group["run"].iloc[0]]["maximise"]
        best = group.loc[objectives.idxmax() if maximise else objectives.idxmin()]
        statistics = {"runs": len(group), "best": best["objective"]}
        statistics |= objectives.agg(["median", "mean", "std"]).to_dict()
        doubts = {f"not {name}": int(group[name].eq(False).sum()) for name in checks}
        beside = {f"best's {name}": value for name, value in qualifiers(runs[best["run"]]["row"]).items()}
        rows.append(best[varied].to_dict() | statistics | beside | doubts | {"best run": best["run"]})
    summary = pd.DataFrame(rows)
    return summary.drop(columns=[f"not {name}" for name in checks if not summary[f"not {name}"].any()])


def short_name(column: str) -> str:
    return column.removeprefix("problem.").removeprefix("search.")


def picture_best(
    summary: "pd.DataFrame", runs: Mapping[str, Attributes], results: Results, problems: Mapping[str, Problem]
) -> bytes:
    """A PNG of the best design of each of the summary's first rows."""
    from matplotlib.figure import Figure

    shown, _ = with_footnotes(summary.head(MAX_PICTURED))
    columns = min(3, math.ceil(math.sqrt(len(shown))))
    rows = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(4.6 * columns, 2.1 * rows), layout="constrained")
    for place, row in enumerate(shown.to_dict("records"), start=1):
        problem = problems[row["best run"]]
        axes = figure.add_subplot(rows, columns, place)
        problem.draw(axes, results.design(row["best run"]))
        labels = [
            f"{short_name(key)}={value}".removesuffix(".0")
            for key, value in row.items()
            if "." in key and value == value
        ]
        lines = [
            *textwrap.wrap(", ".join(labels), 64, max_lines=3),
            caption(problem.objective_name, runs[row["best run"]]["row"]),
        ]
        axes.set_title("\n".join(lines), fontsize=9, parse_math=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130)
    return content.getvalue()
