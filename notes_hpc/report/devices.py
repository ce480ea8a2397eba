"""The report's first figure: each best device, beside its spectrum and its diffraction orders."""

import time
from collections.abc import Iterator

from matplotlib.figure import Figure

from notes_hpc.errors import InputError
from notes_hpc.numerics.resampling import evenly_chosen
from notes_hpc.numerics.threads import one_thread
from notes_hpc.report.drawing import WIDTH_INCHES, CaptionedFigure, wrap
from notes_hpc.report.study import Study
from notes_hpc.results.captions import caption

_MAX_DEVICES = 6
_CPU_SECONDS = 12  # for all the spectra
_ROW_INCHES = 2.8


def figures(study: Study, faults: list[str]) -> Iterator[CaptionedFigure]:
    """Draw the best run of some conditions whose problem has an analysis. List failures in `faults`."""
    devices = []
    for condition in study.pictured:
        run = condition.best_run
        try:
            problem, design = study.device(condition, run), study.arrays(run, "design")["design"]
        except InputError as error:
            faults.append(f"{condition.label} has no spectrum, since {error}.")
            continue
        if problem and (analysis := problem.analysis(design)):
            devices.append((condition, run["row"], problem, design, analysis))
    if not (shown := evenly_chosen(devices, _MAX_DEVICES)):
        return
    figure = Figure(figsize=(WIDTH_INCHES, _ROW_INCHES * len(shown)), layout="constrained")
    for _, _, problem, _, _ in shown:
        problem.prepare()  # compiling would otherwise use up the time
    end = time.process_time() + _CPU_SECONDS
    for place, strip in enumerate(figure.subfigures(len(shown), squeeze=False).flat):
        condition, row, problem, design, analysis = shown[place]
        strip.suptitle(
            f"{wrap(condition.label, 150)}\n{caption(condition.objective_name, row)}", fontsize="medium"
        )
        device, spectrum, orders = strip.subplots(1, 3, width_ratios=[1, 1.25, 1])
        problem.draw(device, design)
        with one_thread():
            analysis.draw_overview(spectrum, orders, (end - time.process_time()) / (len(shown) - place))
    which = "each condition" if len(shown) == len(study.conditions) else f"{len(shown)} of the conditions"
    text = (
        f"The best device at {which}, its spectrum with the device held fixed, and its orders under the light"
        " that it was designed for, which comes from below."
        " T is transmitted and R reflected, and the targets are bold."
    )
    yield CaptionedFigure("devices", figure, text)
