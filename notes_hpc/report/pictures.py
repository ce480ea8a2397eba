"""Pictures of designs: the gallery, and each decoder's training."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import expit

from notes_hpc.arrays import Floats, Integers, Singles
from notes_hpc.decoders.deeponet import TrainingRecord
from notes_hpc.errors import InputError
from notes_hpc.job.dataset_table import recipe_part
from notes_hpc.numerics.resampling import evenly_chosen
from notes_hpc.problems.ranking import Rank
from notes_hpc.problems.recipes import recipe_for
from notes_hpc.report.drawing import WIDTH_INCHES, CaptionedFigure, columns_for, logarithmic, wrap
from notes_hpc.report.models import StoredModel
from notes_hpc.report.study import MAX_PICTURED, SeedGroup, Study, grouped
from notes_hpc.results.captions import caption

_MAX_DESIGNS = 24
_MAX_DECODERS = 4
_MAX_MARKED = 50
_RECONSTRUCTIONS = 4


def _draw_cells(axes: Axes, design: Floats | Singles) -> None:
    """Draw a design's cells without knowing its physics. A solid is shown by its middle slice."""
    while design.ndim > 2:
        design = design[len(design) // 2]
    flat = design.ndim == 1
    axes.imshow(np.atleast_2d(design), cmap="gray_r", vmin=0, vmax=1, aspect="auto" if flat else "equal")
    axes.set(xticks=[], yticks=[], box_aspect=0.18 if flat else None)
    axes.spines[:].set(visible=True, color="#bbbbbb")


def _best_group(groups: list[SeedGroup]) -> SeedGroup:
    return min(groups, key=lambda group: Rank.of_run(group.runs[0]))


def gallery(study: Study) -> Iterator[CaptionedFigure]:
    """Draw the best designs at each pictured condition, each above its field where there is one."""
    methods = [grouped(condition.groups, lambda group: group.method).values() for condition in study.pictured]
    groups, whose = [_best_group(alike) for by_method in methods for alike in by_method], "each method's"
    if len(groups) > _MAX_DESIGNS:
        groups, whose = [_best_group(condition.groups) for condition in study.pictured], "the"
    yield _designs(study, groups, "gallery", f"At each condition, {whose} best design")


def nearest_misses(study: Study) -> Iterator[CaptionedFigure]:
    """Draw the design that came nearest, at some of the conditions where no run was feasible."""
    missed = [condition for condition in study.all_conditions if not condition.groups]
    if shown := evenly_chosen(missed, MAX_PICTURED):
        groups = [_best_group(one.infeasible) for one in shown]
        yield _designs(study, groups, "infeasible", "Where no run was feasible, the design that came nearest")


def _designs(study: Study, groups: list[SeedGroup], name: str, subject: str) -> CaptionedFigure:
    columns = columns_for(len(groups))
    rows, scale = math.ceil(len(groups) / columns), 1.4 if columns < 3 else 1
    fields = any(group.condition.physics for group in groups)
    height_inches = rows * scale * (3.2 if fields else 1.4)
    figure = Figure(figsize=(min(WIDTH_INCHES, 5.5 * columns), height_inches), layout="constrained")
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[1, 1.6 if fields else 0.01] * rows)
    for place, group in enumerate(groups):
        row, column = divmod(place, columns)
        above, below = (figure.add_subplot(grid[2 * row + half, column]) for half in (0, 1))
        condition, design = group.condition, study.arrays(group.runs[0], "design")["design"]
        physics = condition.physics and condition.physics.with_scalars(group.best)
        (physics.draw if physics else _draw_cells)(above, design)
        if not (physics and physics.draw_field(below, design)):
            below.set_visible(False)
        for axes in (above, below):
            axes.spines[:].set(visible=True, color="#bbbbbb")
        above.set_anchor("S")
        below.set_anchor("N")
        score = caption(condition.objective_name, group.best)
        above.set_title(f"{wrap(condition.label)}\n{wrap(f'{group.label}: {score}')}")
    return CaptionedFigure(name, figure, f"{subject}{', above its field' if fields else ''}.")


def decoders(study: Study, models: list[StoredModel]) -> Iterator[CaptionedFigure]:
    """Draw each decoder's latent space, explained variance, training loss and reconstructions."""
    for number, model in enumerate(evenly_chosen(models, _MAX_DECODERS), start=1):
        training = model.decoder.record
        colourings = _colourings(training)
        figure = Figure(figsize=(WIDTH_INCHES, 2.7), layout="constrained")
        *scatters, variance, loss = figure.subplots(1, len(colourings) + 2)
        for axes, (label, colours) in zip(scatters, colourings.items(), strict=True):
            _latents(axes, study, model, label, colours)
        shares, numbers = 100 * training.explained_variance, np.arange(model.decoder.latent_size + 1) + 0.5
        variance.stairs(shares, numbers, fill=True, color="#0072b2", label="each")
        variance.plot(numbers[1:] - 0.5, shares.cumsum(), color="#d55e00", label="cumulative")
        variance.set(title="Explained variance", xlabel="principal component", ylabel="%", ylim=(0, 100))
        variance.legend()
        spans = len(training.loss_curve)
        loss.plot((np.arange(spans) + 0.5) * training.settings["steps"] / spans, training.loss_curve)
        loss.set(title="Training loss", xlabel="step")
        loss.locator_params(axis="x", nbins=3)
        logarithmic(loss, loss.yaxis)
        crosses = " A cross is a row's best run." if scatters[0].lines else ""
        caption = f"{model.name}: the training set's latents.{crosses}"
        yield CaptionedFigure(f"decoder-{number}", figure, caption)
        yield _reconstructions(f"reconstructions-{number}", model)


def explained_share(latents: Singles, values: Floats) -> float:
    """Return the share of the variance of `values` that a plane over two latents explains."""
    inputs = np.column_stack([np.ones(len(latents)), latents[:, :2]])
    return float(np.var(inputs @ np.linalg.lstsq(inputs, values)[0]) / values.var())


def _colourings(training: TrainingRecord) -> dict[str, Floats | None]:
    """Return the objectives, and the condition by which the designs cluster most, if there are any."""
    colourings: dict[str, Floats | None] = {}
    if np.isfinite(training.objectives).any():
        colourings["objective"] = training.objectives
    varied = {name: values for name, values in training.conditions.items() if np.ptp(values) > 0}
    if varied:
        name = max(varied, key=lambda name: explained_share(training.latents, varied[name]))
        colourings[name] = varied[name]
    return colourings or {"": None}


def _latents(axes: Axes, study: Study, model: StoredModel, label: str, colours: Floats | None) -> None:
    training, pair = model.decoder.record, [0, min(1, model.decoder.latent_size - 1)]
    x, y = training.latents[:, pair].T
    size = float(np.clip(6000 / len(x), 2, 14))
    axes.scatter(x, y, size, "#999999", linewidths=0, rasterized=True)  # for those with no value
    if colours is not None:
        axes.figure.colorbar(axes.scatter(x, y, size, colours, linewidths=0, rasterized=True), ax=axes)
    for group in evenly_chosen(model.groups, _MAX_MARKED):
        latent = study.arrays(group.runs[0], "latent").get("latent")
        if latent is not None and latent.shape == (model.decoder.latent_size,):
            axes.plot(latent[pair[0]], latent[pair[1]], "x", color="#d55e00", markersize=5)
    title = f"PCA, by {label}" if label else "PCA"
    axes.set(title=wrap(title, 30), xlabel="component 1, whitened", ylabel=f"component {pair[1] + 1}")


def _true_designs(model: StoredModel, rows: Integers) -> Singles | None:
    """Return training designs, aligned as the decoder saw them unless that takes a user's code."""
    if model.designs is None:
        return None
    if problem := model.groups[0].condition.problem:
        with suppress(InputError):
            return recipe_for(problem, recipe_part(model.decoder.record.recipe)).align(model.designs[rows])
    return model.designs[rows]


def _reconstructions(name: str, model: StoredModel) -> CaptionedFigure:
    training = model.decoder.record
    held_out = training.is_validation.any()
    rows = np.array(
        evenly_chosen(np.flatnonzero(training.is_validation == held_out).tolist(), _RECONSTRUCTIONS)
    )
    latents, shape = training.latents[rows], training.pca_mean.shape
    versions = {
        "design": _true_designs(model, rows),
        "PCA": training.pca_mean + np.tensordot(latents, training.pca_components, 1),
        "decoder": expit(model.decoder.on_grid(shape).logits(latents)),
    }
    shown = {label: designs for label, designs in versions.items() if designs is not None}
    aspect = 0.18 if len(shape) == 1 else min(1.0, shape[-2] / shape[-1])
    figure = Figure(figsize=(WIDTH_INCHES, len(shown) * (2.6 * aspect + 0.15)), layout="constrained")
    grid = figure.subplots(len(shown), len(rows), squeeze=False, gridspec_kw={"wspace": 0.08})
    for line, (label, designs) in zip(grid, shown.items(), strict=True):
        for axes, design in zip(line, designs, strict=True):
            _draw_cells(axes, design)
        line[0].set_ylabel(label, rotation=0, ha="right", va="center")
    caption = f"{model.name}: {'validation' if held_out else 'training'} designs, rebuilt from their latents."
    missing = " The designs themselves are not in this store." if model.dataset is None else ""
    return CaptionedFigure(name, figure, caption + missing)
