"""What is shown beside a run's objective: a broken constraint, its converged value, and lengths."""

from collections.abc import Mapping
from typing import Any

from notes_hpc.problems.ranking import violation_of

_SHOWN_DIFFERENCE = 1e-4  # of the objective


def qualifiers(row: Mapping[str, Any]) -> dict[str, float | str]:
    """Pick those columns of a run's row that a reader of its objective needs, if its problem gives them."""
    found: dict[str, float | str] = {}
    if violation := violation_of(row):
        found["violation"] = violation
    if "objective_converged" in row:
        limit, objective = row["objective_converged"], row["objective"]
        if limit is None or limit != limit:
            found["objective_converged"] = "not reached"
        elif abs(limit - objective) > _SHOWN_DIFFERENCE * abs(objective):
            found["objective_converged"] = limit
    lengths = ("thickness_nm", "narrowest_feature_nm")
    return found | {name: round(row[name], 1) for name in lengths if row.get(name) is not None}


def caption(objective_name: str, row: Mapping[str, Any]) -> str:
    """Put a run's objective and its qualifiers in words, for a picture."""
    text, beside = f"{objective_name} {row['objective']:.5g}", qualifiers(row)
    if (limit := beside.get("objective_converged")) is not None:
        text += f" (converged: {limit if isinstance(limit, str) else format(limit, '.5g')})"
    if narrowest_nm := beside.get("narrowest_feature_nm"):
        text += f", narrowest feature {narrowest_nm:g} nm"
    return f"NOT FEASIBLE (violation {beside['violation']:.3g}): {text}" if "violation" in beside else text
