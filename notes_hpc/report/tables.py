"""The report's tables, as rows of plain values."""

import math
import time
from collections import Counter
from typing import Any

import numpy as np
from scipy import special

from notes_hpc.report.models import StoredModel
from notes_hpc.report.naming import Naming, describe, telling_keys
from notes_hpc.report.payback import races
from notes_hpc.report.rescoring import Rescoring
from notes_hpc.report.study import Arm, Study, grouped, is_number
from notes_hpc.results.ledger import Usage

type Row = dict[str, Any]

_NOT_METRICS = {
    "run",
    "status",
    "method",
    "seed",
    "objective",
    "solves",
    "failed_solves",
    "seconds",
    "cpu_seconds",
}
_FAILED_RUNS_LISTED = 20
_CASE_SUFFIXES = ("_nominal", "_worst", "_converged")
_SAME_MEASURE_SHARE = 0.01


def seconds_text(seconds: float | None) -> str:
    if seconds is None or math.isnan(seconds):
        return "unknown"
    size, unit = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:,.0f} {unit}" if seconds / size >= 100 else f"{seconds / size:.3g} {unit}"


def metric_names(arms: list[Arm]) -> list[str]:
    """The numeric columns that the problem and the method add to a run's row."""
    cells = (cell for arm in arms for run in arm.runs for cell in run["row"].items())
    return list(dict.fromkeys(name for name, value in cells if is_number(value) and name not in _NOT_METRICS))


def other_measures(arms: list[Arm]) -> list[str]:
    """Metrics in the objective's own unit, such as a worst case, unless all of them only repeat it."""
    prefix = f"{arms[0].condition.objective_name}_"
    names = [name for name in metric_names(arms) if name.startswith(prefix) or name.endswith(_CASE_SUFFIXES)]
    departures = (
        abs(arm.column(name) - arm.column("objective")) > _SAME_MEASURE_SHARE * abs(arm.column("objective"))
        for name in names
        for arm in arms
    )
    has_cases = any(name.endswith(_CASE_SUFFIXES) for name in names)
    return names if has_cases or any(departs.all() for departs in departures) else []


def metric_columns(arm: Arm) -> Row:
    """Each metric of the best run, and its median over the runs that have it."""
    columns: Row = {}
    for name in metric_names([arm]):
        values = arm.column(name)
        known = values[~np.isnan(values)]
        columns[f"best_run_{name}"] = arm.best.get(name)
        columns[f"median_{name}"] = float(np.median(known)) if known.size else None
    return columns


def statistics(arm: Arm) -> Row:
    objectives = arm.column("objective")
    count, mean = len(objectives), float(objectives.mean())
    deviation = float(objectives.std(ddof=1)) if count > 1 else math.nan
    margin = float(special.stdtrit(count - 1, 0.975)) * deviation / math.sqrt(count)
    doubts = Counter(name for run in arm.runs for name, value in run["row"].items() if value is False)
    checks = [f"{runs} not {name}" for name, runs in doubts.items()]
    failed_solves, solves = (int(arm.column(name).sum()) for name in ("failed_solves", "solves"))
    if failed_solves:
        checks.append(f"{failed_solves:,} of {solves:,} solves failed")
    return {
        "condition": arm.condition.label,
        "method": arm.label,
        "runs": count,
        "best": float(objectives[0]),
        "median": arm.median,
        "mean": mean,
        "std": deviation,
        "ci95_low": mean - margin,
        "ci95_high": mean + margin,
        "worst": float(objectives[-1]),
        "median_solves": float(np.median(arm.column("solves"))),
        "median_seconds": float(np.median(arm.column("seconds"))),
        "median_cpu_seconds": float(np.median(arm.column("cpu_seconds"))),
        "failed_solves_share": failed_solves / solves,
        "failed_checks": ", ".join(checks),
        "best_run": arm.best["run"],
        "best_seed": arm.best["seed"],
    } | metric_columns(arm)


def result_rows(study: Study) -> dict[Arm, Row]:
    """Statistics, with each arm's failures, and a mark on the best median of a condition with rivals."""
    failed = Counter(repr(run["settings"]) for run in study.runs if run["row"]["status"] == "failed")
    rows = {}
    for arm in study.arms:
        rivals, sign = arm.condition.arms, arm.condition.sign
        leads = len(rivals) > 1 and all(sign * (arm.median - other.median) >= 0 for other in rivals)
        rows[arm] = statistics(arm) | {"failed": failed[repr(arm.runs[0]["settings"])], "leads": leads}
    return rows


def worth_rows(study: Study, models: list[StoredModel], rescored: dict[Arm, Rescoring]) -> dict[Arm, Row]:
    """What stands beside each NOTES result."""
    rows: dict[Arm, Row] = {}
    raced = races(study)
    for model in models:
        for arm in (arm for arm in model.arms if arm.is_notes):
            rows[arm] = row = {
                "training_designs": len(model.decoder.record.latents),
                "data_seconds": model.data_seconds,
                "training_seconds": model.training_seconds,
            }
            if one := rescored.get(arm):
                row |= _rescoring_columns(arm, one)
            if race := raced.get(arm):
                row |= {f"payback_{name}": value for name, value in race._asdict().items()}
                row["payback_runs"] = race.payback_runs(model.upfront_seconds)
    return rows


def _rescoring_columns(arm: Arm, one: Rescoring) -> Row:
    beating = int((arm.condition.sign * (arm.column("objective") - one.best) > 0).sum())
    source = {"rescored": one.scored, "rescored_from": "true designs" if one.true_designs else "drawings"}
    return source | (
        {"training_best": one.best, "runs_beating_it": beating} if math.isfinite(one.best) else {}
    )


def shared_settings(arms: list[Arm]) -> dict[str, str]:
    """What labels leave unsaid: under "" for the problem, and under its name for each method."""
    problems = [arm.condition.shown for arm in arms]
    same = {k: value for k, value in problems[0].items() if all(one.get(k) == value for one in problems)}
    methods = grouped(arms, lambda arm: arm.method)
    by_method = {method: Naming(arm.settings for arm in alike).unsaid() for method, alike in methods.items()}
    return {"": Naming([same]).unsaid()} | by_method


def failure_rows(study: Study) -> list[Row]:
    failed = [run for run in study.runs if run["row"]["status"] == "failed"]
    keys = telling_keys(list({repr(run["shown"]): run["shown"] for run in study.runs}.values()))
    return [
        {
            "reason": reason,
            "count": len(runs),
            "runs": [
                run["row"] | {"settings": describe(run["shown"], keys)} for run in runs[:_FAILED_RUNS_LISTED]
            ],
            "traceback": "".join(runs[0].get("traceback", [])),
        }
        for reason, runs in grouped(
            sorted(failed, key=lambda run: run["row"]["run"]), lambda run: run["row"]["error"]
        ).items()
    ]


def usage_row(usage: Usage) -> Row:
    return {
        "started": time.strftime("%F %T UTC", time.gmtime(usage.started)),
        "usage": usage,
        "core_seconds": usage.seconds * usage.workers * usage.ranks,
    }


def model_row(model: StoredModel) -> Row:
    training = model.decoder.record
    return {
        "model": model,
        "designs": len(training.latents),
        "variance": float(np.sum(training.explained_variance)),
        "validation_mse": training.validation_mse,
        "runs": sum(len(arm.runs) for arm in model.arms),
    }
