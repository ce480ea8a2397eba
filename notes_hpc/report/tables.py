"""The report's tables, as rows of plain values."""

import math
from collections import Counter
from typing import Any

import numpy as np
from scipy import special

from notes_hpc.problems.base import Problem
from notes_hpc.problems.kinds import built_in
from notes_hpc.problems.ranking import FEASIBILITY_COLUMNS
from notes_hpc.report.models import StoredModel
from notes_hpc.report.naming import Naming, describe, distinguishing_keys
from notes_hpc.report.payback import compare_with_topopt
from notes_hpc.report.study import SeedGroup, Study, grouped, is_number, namings_by_method
from notes_hpc.report.training_best import TrainingBest, TrainingBests
from notes_hpc.results.reader import RESERVED_NAMES

type Row = dict[str, Any]

_COSTS = ("solves", "seconds", "cpu_seconds")
_LISTED_RUNS = 20  # for each reason of failure
_CASE_SUFFIXES = ("_nominal", "_worst", "_converged")
_SAME_MEASURE_SHARE = 0.01


def metric_names(groups: list[SeedGroup]) -> list[str]:
    """Return the numeric columns that the problem and the method add to a run's row."""
    cells = (cell for group in groups for run in group.runs for cell in run["row"].items())
    is_limited = any("constraints" in group.runs[0] for group in groups)  # a result's violation is always 0
    unshown = RESERVED_NAMES.union(FEASIBILITY_COLUMNS if is_limited else ())
    return list(dict.fromkeys(name for name, value in cells if is_number(value) and name not in unshown))


def other_measures(groups: list[SeedGroup]) -> list[str]:
    """Return the metrics in the objective's own unit, or none if they all only repeat it."""
    prefix = f"{(built_in(groups[0].condition.kind) or Problem).objective_name}_"
    names = [
        name for name in metric_names(groups) if name.startswith(prefix) or name.endswith(_CASE_SUFFIXES)
    ]
    departures = (
        abs(group.column(name) - group.column("objective"))
        > _SAME_MEASURE_SHARE * abs(group.column("objective"))
        for name in names
        for group in groups
    )
    has_cases = any(name.endswith(_CASE_SUFFIXES) for name in names)
    return names if has_cases or any(departs.all() for departs in departures) else []


def metric_columns(group: SeedGroup) -> Row:
    """Return each metric of the best run, and its median over the runs that have it."""
    columns: Row = {}
    for name in metric_names([group]):
        values = group.column(name)
        known = values[~np.isnan(values)]
        columns[f"best_run_{name}"] = group.best.get(name)
        columns[f"median_{name}"] = float(np.median(known)) if known.size else None
    return columns


def statistics(group: SeedGroup) -> Row:
    """Return a group's row of the results table."""
    objectives = group.column("objective")
    count, mean = len(objectives), float(objectives.mean())
    deviation = float(objectives.std(ddof=1)) if count > 1 else math.nan
    margin = float(special.stdtrit(count - 1, 0.975)) * deviation / math.sqrt(count)
    unmet = Counter(name for run in group.runs for name, value in run["row"].items() if value is False)
    checks = [f"{runs} not {name}" for name, runs in unmet.items()]
    failed_solves, solves = (int(group.column(name).sum()) for name in ("failed_solves", "solves"))
    if failed_solves:
        checks.append(f"{failed_solves:,} of {solves:,} solves failed")
    return {
        "condition": group.condition.label,
        "method": group.label,
        "runs": count,
        "best": float(objectives[0]),
        "median": group.median,
        "mean": mean,
        "std": deviation,
        "ci95_low": mean - margin,
        "ci95_high": mean + margin,
        "worst": float(objectives[-1]),
        **{f"median_{name}": float(np.median(group.column(name))) for name in _COSTS},
        "failed_solves_share": failed_solves / solves,
        "failed_checks": ", ".join(checks),
        "best_run": group.best["run"],
        "best_seed": group.best["seed"],
    } | metric_columns(group)


def result_rows(study: Study) -> dict[SeedGroup, Row]:
    """Return each group's statistics and failed runs, and whether its median leads its condition."""
    failed = Counter(repr(run["settings"]) for run in study.runs if run["row"]["status"] == "failed")
    rows = {}
    for group in study.groups:
        rivals = group.condition.groups
        leads = len(rivals) > 1 and all(group.standing <= other.standing for other in rivals)
        rows[group] = statistics(group) | {"failed": failed[repr(group.runs[0]["settings"])], "leads": leads}
        if "constraints" in group.runs[0]:
            rows[group]["infeasible"] = group.left_out
    return rows


def infeasible_rows(study: Study) -> dict[SeedGroup, Row]:
    """Return a row for each group of runs that found no feasible design, with the one that came nearest."""
    return {
        group: {
            "condition": group.condition.label,
            "method": group.label,
            "runs": group.left_out,
            "infeasible": len(group.runs),
            "least_violation": group.best["violation"],
            "broken": ", ".join(one for one in group.runs[0].get("constraints", ()) if group.best[one] > 0),
            "nearest_run": group.best["run"],
        }
        for group in study.infeasible
    }


def decoder_rows(study: Study, models: list[StoredModel], rescored: TrainingBests) -> dict[SeedGroup, Row]:
    """Return each NOTES group's decoder costs, best training design and payback."""
    rows: dict[SeedGroup, Row] = {}
    compared = compare_with_topopt(study)
    for model in models:
        for group in (group for group in model.groups if group.is_notes):
            rows[group] = row = {
                "training_designs": len(model.decoder.record.latents),
                "data_seconds": model.data_seconds,
                "training_seconds": model.training_seconds,
            }
            if one := rescored.get(group):
                row |= _training_best_columns(group, one)
            if times := compared.get(group):
                row |= {f"payback_{name}": value for name, value in times._asdict().items()}
                row["payback_runs"] = times.payback_runs(model.upfront_seconds)
    return rows


def _training_best_columns(group: SeedGroup, one: TrainingBest) -> Row:
    row: Row = {"rescored": one.scored, "rescored_from": "true designs" if one.true_designs else "drawings"}
    beating = int((group.sign * (group.column("objective") - one.best) > 0).sum())
    return row | {"training_best": one.best, "runs_beating_it": beating} if math.isfinite(one.best) else row


def shared_settings(groups: list[SeedGroup]) -> dict[str, str]:
    """Write out the settings that labels omit: the problem's under "", and each method's by name."""
    problems = [group.condition.shown for group in groups]
    same = {k: value for k, value in problems[0].items() if all(one.get(k) == value for one in problems)}
    by_method = {method: naming.describe_usual() for method, naming in namings_by_method(groups).items()}
    return {"": Naming([same]).describe_usual()} | by_method


def failure_rows(study: Study) -> list[Row]:
    """Return the failed runs, grouped by their reason."""
    failed = [run for run in study.runs if run["row"]["status"] == "failed"]
    keys = distinguishing_keys(list({repr(run["shown"]): run["shown"] for run in study.runs}.values()))
    failed.sort(key=lambda run: run["row"]["run"])
    rows = []
    for reason, runs in grouped(failed, lambda run: run["row"]["error"]).items():
        listed = [run["row"] | {"settings": describe(run["shown"], keys)} for run in runs[:_LISTED_RUNS]]
        traceback = "".join(runs[0].get("traceback", []))
        rows.append({"reason": reason, "count": len(runs), "runs": listed, "traceback": traceback})
    return rows
