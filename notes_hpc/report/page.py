"""Writing a store's report: the page, its figures and its table."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from markupsafe import Markup

from notes_hpc.report import charts, convergence, devices, drawing, pictures, tables
from notes_hpc.report.destination import Destination, write
from notes_hpc.report.models import StoredModel, read_models
from notes_hpc.report.naming import describe
from notes_hpc.report.study import SeedGroup, Study, groups_of
from notes_hpc.report.training_best import TrainingBests, score_training_sets
from notes_hpc.results.status import read_status
from notes_hpc.results.store import Store
from notes_hpc.results.text import as_csv, seconds_text
from notes_hpc.results.timings import Usage, read_usage

type Sections = dict[str, Iterable[drawing.CaptionedFigure]]

_NOTABLE_FAILED_SHARE = 0.1  # of solves, for a warning at the top; the table gives any share


def write_report(
    store: Store, only: Mapping[str, Any], rescore_seconds: float, out: str | Path | None = None
) -> Path:
    """Write the report of the runs with the settings `only`, and return the path of its page."""
    study, usages, destination = Study(store, only), read_usage(store), Destination.of(store, out)
    folder = destination.folder
    status, (models, faults) = read_status(store), read_models(study)
    rescored = score_training_sets(destination.scores_folder, models, rescore_seconds)
    beside = tables.decoder_rows(study, models, rescored)
    rows = {group: row | beside.get(group, {}) for group, row in tables.result_rows(study).items()}
    with matplotlib.rc_context(drawing.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has fonts of its own
        sections = _sections(study, models, rescored, usages) | {"devices": devices.figures(study, faults)}
        figures = _write_figures(folder / "figures", sections)

    infeasible = tables.infeasible_rows(study)
    listed = rows | {group: row for group, row in infeasible.items() if not group.left_out}
    settings = pd.DataFrame([group.runs[0]["settings"] for group in listed])
    summary = pd.concat([pd.DataFrame(list(listed.values()), dtype=object), settings], axis=1)
    write(folder / "summary.csv", as_csv(summary).encode())
    cpu_seconds = [run["row"].get("cpu_seconds") for run in study.runs]
    page = _template().render(
        title=store.root.name,
        written=time.time(),
        only=describe(dict(only), only),
        study=study,
        states=Counter(run["row"]["status"] for run in study.runs),
        wall_seconds=sum(run["row"]["seconds"] for run in study.runs),
        cpu_seconds=sum(cpu_seconds) if None not in cpu_seconds else None,
        unreliable=[row for row in rows.values() if row["failed_solves_share"] >= _NOTABLE_FAILED_SHARE],
        infeasible=list(infeasible.values()),
        jobs=status.jobs,
        kinds=[_kind(kind, groups_of(conditions), rows) for kind, conditions in study.kinds.items()],
        has_notes=bool(beside),
        figures=figures,
        models=models,
        faults=[*map(str, status.damaged), *faults],
        usages=usages,
        failures=tables.failure_rows(study),
        versions=sorted({pair for run in study.runs for pair in run["versions"].items()}),
    )
    write(folder / "index.html", page.encode())
    return folder / "index.html"


def _kind(kind: str, groups: list[SeedGroup], rows: dict[SeedGroup, tables.Row]) -> dict[str, Any]:
    return {
        "name": kind,
        "condition": groups[0].condition,
        "shared": tables.shared_settings(groups),
        "metrics": tables.metric_names(groups),
        "measures": tables.other_measures(groups),
        "rows": [rows[group] for group in groups],
        "rebuilt": all(group.condition.problem for group in groups),
    }


def _sections(
    study: Study, models: list[StoredModel], rescored: TrainingBests, usages: list[Usage]
) -> Sections:
    sections: Sections = {
        "utilisation": charts.utilisation(usages),
        "infeasible": pictures.nearest_misses(study),
    }
    if not study.groups:
        return sections
    palette = drawing.Palette(group.label for group in study.groups)
    return sections | {
        "overview": charts.overview(study, palette),
        "measures": charts.measures(study),
        "gallery": pictures.gallery(study),
        "convergence": convergence.figures(study, palette, rescored),
        "histograms": charts.histograms(study, palette),
        "features": charts.features(study, palette),
        "gradients": charts.gradient_norms(study, palette),
        "decoders": pictures.decoders(study, models),
    }


def _write_figures(folder: Path, sections: Sections) -> dict[str, list[dict[str, Any]]]:
    """Write each figure as PNG and PDF, and return each section's figures as SVG for the page."""
    figures: dict[str, list[dict[str, Any]]] = {section: [] for section in sections}
    stale = {*folder.glob("*.png"), *folder.glob("*.pdf")}
    for section, drawn in sections.items():
        for name, figure, caption in drawn:
            files = drawing.render(figure)
            for suffix in ("png", "pdf"):
                write(folder / f"{name}.{suffix}", files[suffix])
                stale.discard(folder / f"{name}.{suffix}")
            svg = Markup(files["svg"][files["svg"].index(b"<svg") :].decode())  # Matplotlib escapes its text
            figures[section].append({"name": name, "caption": caption, "svg": svg})
    with Store(folder).writing():
        for path in stale:
            path.unlink(missing_ok=True)
    return figures


def _number(value: object, digits: int = 5) -> str:
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:#.{digits}g}".removesuffix(".")
    return f"{value:,}" if isinstance(value, int) else "\N{EN DASH}"


def _utc(seconds: float) -> str:
    return time.strftime("%F %T UTC", time.gmtime(seconds))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "seconds": seconds_text, "utc": _utc}
    return environment.get_template("page.html")
