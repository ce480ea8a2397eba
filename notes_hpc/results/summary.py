"""Statistics over seeds, and a picture of each case's best design. Unlike runs are never pooled."""

import io
import math
import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

from notes_hpc.problems.base import Problem
from notes_hpc.results.captions import caption, qualifiers
from notes_hpc.results.reader import Results, tabulate
from notes_hpc.results.record import Attributes
from notes_hpc.results.store import warn
from notes_hpc.results.text import with_footnotes

if TYPE_CHECKING:
    import pandas as pd

MAX_PICTURED = 24
_NOTABLE_SHARE_OF_FAILED_SOLVES = 0.1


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
        doubts: dict[str, object] = {f"not {name}": int(group[name].eq(False).sum()) for name in checks}
        if failed := group["failed_solves"].sum():
            doubts["failed solves"] = f"{failed:,} of {group['solves'].sum():,}"
        beside = {f"best's {name}": value for name, value in qualifiers(runs[best["run"]]["row"]).items()}
        rows.append(best[varied].to_dict() | statistics | beside | doubts | {"best run": best["run"]})
    summary = pd.DataFrame(rows)
    summary["best run"] = summary.pop("best run")  # last, even if the first case had no failed solves
    return summary.drop(columns=[f"not {name}" for name in checks if not summary[f"not {name}"].any()])


def warn_of_failed_solves(runs: Mapping[str, Attributes]) -> None:
    """Say if many solves of any finished run failed, since its search then saw little of the problem."""
    shares = {key: run["row"]["failed_solves"] / max(1, run["row"]["solves"]) for key, run in runs.items()}
    if poor := [key for key, share in shares.items() if share >= _NOTABLE_SHARE_OF_FAILED_SOLVES]:
        worst = max(sorted(poor), key=shares.__getitem__)
        warn(
            f"many solves failed numerically in {len(poor):,} of {len(runs):,} runs, as many as"
            f" {shares[worst]:.0%} in {worst}. Those results are the best of the solves that worked"
        )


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
        problem.with_scalars(runs[row["best run"]]["row"]).draw(axes, results.design(row["best run"]))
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
