"""The report's tables, as rows of plain values."""

import math
import time
from collections import Counter
from typing import Any

import numpy as np
from scipy import special

from notes_hpc.report.models import StoredModel
from notes_hpc.report.rescoring import Rescoring
from notes_hpc.report.study import Arm, Study, describe, grouped, is_number, telling_keys
from notes_hpc.results.ledger import Usage

type Row = dict[str, Any]

_NOT_METRICS = {"run", "status", "method", "seed", "objective", "solves", "failed_solves", "seconds"}
_FAILED_RUNS_LISTED = 20


def seconds_text(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    size, unit = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:,.0f} {unit}" if seconds / size >= 100 else f"{seconds / size:.3g} {unit}"


def metric_names(arms: list[Arm]) -> list[str]:
    """The numeric columns that the problem and the method add to a run's row."""
    cells = (cell for arm in arms for run in arm.runs for cell in run["row"].items())
    return list(dict.fromkeys(name for name, value in cells if is_number(value) and name not in _NOT_METRICS))


def statistics(arm: Arm) -> Row:
    objectives = arm.column("objective")
    count, mean = len(objectives), float(objectives.mean())
    deviation = float(objectives.std(ddof=1)) if count > 1 else math.nan
    margin = float(special.stdtrit(count - 1, 0.975)) * deviation / math.sqrt(count)
    doubts = Counter(name for run in arm.runs for name, value in run["row"].items() if value is False)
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
        "median_seconds": arm.median_seconds,
        "failed_checks": ", ".join(f"{runs} not {name}" for name, runs in doubts.items()),
        "best_run": arm.best["run"],
    }


def result_rows(study: Study, arms: list[Arm]) -> list[Row]:
    """Statistics, with each arm's failures, and a mark on the best median of a condition with rivals."""
    failed = Counter(repr(run["settings"]) for run in study.runs if run["row"]["status"] == "failed")
    rows = []
    for arm in arms:
        rivals, sign = arm.condition.arms, arm.condition.sign
        leads = len(rivals) > 1 and all(sign * (arm.median - other.median) >= 0 for other in rivals)
        rows.append(statistics(arm) | {"failed": failed[repr(arm.runs[0]["settings"])], "leads": leads})
    return rows


def payback(arm: Arm, upfront_seconds: float | None) -> str:
    """Run for run, against the `topopt` arm with the best median at the same condition."""
    sign = arm.condition.sign
    rivals = [other for other in arm.condition.arms if other.method == "topopt"]
    if not rivals:
        return "no topopt runs"
    rival = max(rivals, key=lambda other: sign * other.median)
    saving_seconds = rival.median_seconds - arm.median_seconds
    if saving_seconds <= 0:
        verdict = f"never: a run costs {seconds_text(abs(saving_seconds))} more"
    elif upfront_seconds is None:
        verdict = f"unknown: a run saves {seconds_text(saving_seconds)}"
    else:
        verdict = f"after {math.ceil(upfront_seconds / saving_seconds):,} runs"
    lead = sign * (arm.median - rival.median)
    quality = "better than" if lead > 0 else "worse than" if lead < 0 else "equal to"
    return f"{verdict}; median {quality} {rival.median:.5g} of {rival.label}"


def worth_rows(arms: list[Arm], models: list[StoredModel], rescored: dict[Arm, Rescoring]) -> dict[Arm, Row]:
    """What stands beside each NOTES result."""
    model_of = {arm: model for model in models for arm in model.arms}
    rows = {}
    for arm in arms:
        if arm.method == "notes":
            model, one = model_of.get(arm), rescored.get(arm)
            rows[arm] = {
                "training_best": one.best if one else math.nan,
                "rescored": one.scored if one else 0,
                "training_designs": len(model.decoder.record.latents) if model else 0,
                "rescored_from": ("true designs" if one.true_designs else "drawings") if one else "",
                "runs_beating_it": (
                    int((arm.condition.sign * (arm.column("objective") - one.best) > 0).sum())
                    if one and math.isfinite(one.best)
                    else None
                ),
                "data_seconds": model.data_seconds if model else None,
                "training_seconds": model.training_seconds if model else None,
                "payback": payback(arm, model.upfront_seconds if model else None),
            }
    return rows


def shared_settings(arms: list[Arm]) -> str:
    first, *others = (arm.runs[0]["settings"] for arm in arms)
    keys = [key for key, value in first.items() if all(other.get(key) == value for other in others)]
    hidden = ("kind", "revision", "digest")
    return describe(first, [key for key in keys if not key.endswith(hidden) and first[key] not in ("", None)])


def failure_rows(study: Study) -> list[Row]:
    failed = [run for run in study.runs if run["row"]["status"] == "failed"]
    keys = telling_keys(list({repr(run["settings"]): run["settings"] for run in study.runs}.values()))
    return [
        {
            "reason": reason,
            "count": len(runs),
            "runs": [
                run["row"] | {"settings": describe(run["settings"], keys)}
                for run in runs[:_FAILED_RUNS_LISTED]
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
