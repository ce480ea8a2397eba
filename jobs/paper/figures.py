"""Print each experiment's figures from the store that run.py filled."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from experiments import JOBS, overrides, parser
from scipy import stats

from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs
from notes_hpc.problems.metagrating.geometry import narrowest_cells
from notes_hpc.report.destination import Destination
from notes_hpc.report.models import read_models
from notes_hpc.report.pictures import explained_share
from notes_hpc.report.study import SeedGroup, Study
from notes_hpc.report.tables import Row
from notes_hpc.report.traces import read_traces
from notes_hpc.report.training_best import score_training_sets
from notes_hpc.results.store import Store

_MOST_CONDITIONS_LISTED = 8
_MARGIN = "+- (95%)"  # half of the confidence interval of the mean, over the seeds


def percent(flags: np.ndarray) -> float:
    return 100 * float(np.mean(flags))


def statistics(group: SeedGroup) -> Row:
    """Efficiencies in per cent."""
    values = group.column("objective") * (100 if group.condition.sign > 0 else 1)
    spread = values.std(ddof=1) if len(values) > 1 else math.nan
    margin = stats.t.ppf(0.975, len(values) - 1) * spread / math.sqrt(len(values))
    figures = {"best": values[0], "median": np.median(values), "mean": values.mean(), _MARGIN: margin}
    figures["std"] = spread
    return {"runs": len(values), "solves": np.median(group.column("solves"))} | figures


def shortfall(study: Study, group: SeedGroup) -> Row:
    best = max(other.best["objective"] for other in group.condition.groups)
    return {"% of conditions with its best within 2": 100 * (best - group.best["objective"] <= 0.02)}


def shares(study: Study, group: SeedGroup) -> Row:
    values = group.column("objective")
    return {"% above 92": percent(values > 0.92), "% below 65": percent(values < 0.65)}


def speed(study: Study, group: SeedGroup) -> Row:
    traces = read_traces(study, [group])[group]
    solves = [one.solves[one.best >= one.best[-1] - 0.01].min() for one in traces]
    return {"median solves to within 1 of its end": np.median(solves)}


def gradients(study: Study, group: SeedGroup) -> Row:
    names = "raw_latent_gradient_norm", "latent_gradient_norm"
    return {f"mean {name}": group.column(name).mean() for name in names}


def greyness(study: Study, group: SeedGroup) -> Row:
    cells = group.column("grey_cells")
    return {"% with a grey cell": percent(cells > 0), "mean grey cells": cells.mean()}


def aspect_ratios(study: Study, group: SeedGroup) -> Row:
    grating = group.condition.problem
    # The authors measure only gaps, and one that crosses the period's ends counts as two.
    unwrapped = (np.append(study.arrays(run, "design")["design"], 1.0) for run in group.runs)
    gaps_nm = np.array([grating.width_nm(narrowest_cells(design)[1]) for design in unwrapped])
    ratios = {
        "gap_aspect_ratio": grating.thickness_nm / gaps_nm,
        "aspect_ratio": group.column("aspect_ratio"),
    }
    below = {f"% {name} below 33": percent(values < 33) for name, values in ratios.items()}
    return below | {"median aspect_ratio": np.median(group.column("aspect_ratio"))}


def training_best(study: Study, group: SeedGroup) -> Row:
    [model] = [model for model in read_models(study)[0] if group in model.groups]
    one = score_training_sets(Destination.of(study.store).scores_folder, [model], math.inf)[group]
    return {"training best": 100 * one.best, "of": "true designs" if one.true_designs else "drawings"}


def decoder(study: Study, group: SeedGroup) -> Row:
    models = [model for model in read_models(study)[0] if group in model.groups]
    if not models:
        return {}
    record = models[0].decoder.record
    facts = {
        "designs": len(record.latents),
        "their best": group.condition.sign * np.max(group.condition.sign * record.objectives),
        "their median": np.median(record.objectives),
        "% variance": 100 * record.explained_variance.sum(),
        "validation MSE": record.validation_mse,
    }
    return facts | {
        f"% of {name} in two components": 100 * explained_share(record.latents, record.conditions[name])
        for name in ("wavelength_nm", "angle_deg")
        if name in record.conditions
    }


_COLUMNS: dict[str, list[Callable[[Study, SeedGroup], Row]]] = {
    "aspect-ratio": [aspect_ratios],
    "binarisation": [greyness],
    "cma-pixels": [shares, speed],
    "lbfgs-grating": [gradients, greyness],
    "one-condition": [shares],
    "principal-components": [decoder],
    "random-grating": [aspect_ratios],
    "table-1": [shortfall],
    "topopt-beam": [decoder],
    "training-best": [training_best],
}


def table(name: str, study: Study) -> pd.DataFrame:
    rows = []
    for group in study.groups:
        row = {"condition": group.condition.label, "method": group.label} | statistics(group)
        for columns in _COLUMNS.get(name, []):
            row |= columns(study, group)
        rows.append(row)
    frame = pd.DataFrame(rows)
    if len(study.conditions) <= _MOST_CONDITIONS_LISTED:
        return frame
    means = frame.groupby("method", as_index=False).mean(numeric_only=True)
    # The conditions are fixed and their runs independent, so their margins add as squares.
    margins = frame.groupby("method")[_MARGIN].agg(lambda each: math.hypot(*each) / len(each))
    means[_MARGIN] = margins.to_numpy()
    means.insert(0, "condition", f"mean of {len(study.conditions)}")
    return means


def main() -> None:
    given = parser(__doc__).parse_args()
    store = Store.open(given.out)
    for name in given.names or JOBS:
        runs = plan_runs(load_job(JOBS[name], overrides(name, given)))
        study = Study(store, {}, {run.id for run in runs})
        print(f"\n{name}: {sum(len(group.runs) for group in study.groups)} of {len(runs)} runs")
        if study.groups:
            print(table(name, study).to_string(index=False, na_rep="", float_format="{:.5g}".format))


if __name__ == "__main__":
    main()
