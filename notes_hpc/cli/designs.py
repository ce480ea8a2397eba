"""The commands that take designs in and out as files."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from notes_hpc.cli.options import Csv, Folder, Job, Only, Overrides
from notes_hpc.cli.reading import print_table
from notes_hpc.errors import RunError


def evaluate(
    job: Job,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help=".npy, .npz, .mat, CSV, PNG or a folder.")
    ],
    csv: Csv = False,
    overrides: Overrides = None,
    metrics: Annotated[
        bool, typer.Option("--metrics", help="Add the checks that a run's final design gets.")
    ] = False,
    variable: Annotated[str | None, typer.Option(metavar="NAME", help="The one with the designs.")] = None,
    layout: Annotated[Literal["rows", "columns"] | None, typer.Option(help="Where each design lies.")] = None,
    solid: Annotated[Literal["black", "white"] | None, typer.Option(help="The material in a PNG.")] = None,
) -> None:
    """Score your own designs at each of a job's conditions."""
    from notes_hpc.exchange import scoring
    from notes_hpc.job.file import parse_assignments

    rows = scoring.evaluate(
        job,
        *files,
        overrides=parse_assignments(overrides or []),
        metrics=metrics,
        variable=variable,
        layout=layout,
        solid=solid,
    )
    print_table(rows, csv=csv)
    if failed := rows["objective"].isna().sum():
        raise RunError(f"{failed:,} of {len(rows):,} solves failed numerically, and have no objective")


def export(
    folder: Folder,
    runs: Annotated[
        list[str] | None,
        typer.Option("--run", metavar="ID", help="A run, or the start of its id.  [default: the best]"),
    ] = None,
    only: Only = None,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="[default: DIR/export]")] = None,
    formats: Annotated[
        list[str] | None,
        typer.Option("--format", metavar="NAME", help="npy, csv, png, gds, stl, vtk or svg.  [default: all]"),
    ] = None,
    grid_nm: Annotated[float | None, typer.Option(help="GDSII: edges snap to this.  [default: 1]")] = None,
    layer: Annotated[
        str | None, typer.Option(metavar="N[/N]", help="GDSII: layer and datatype.  [default: 1/0]")
    ] = None,
    tone: Annotated[
        Literal["ridges", "gaps"] | None, typer.Option(help="GDSII: what is drawn.  [default: ridges]")
    ] = None,
    aperture_um: Annotated[
        str | None, typer.Option(metavar="X[xY]", help="GDSII: the area to fill.  [default: 100]")
    ] = None,
    mirror: Annotated[bool, typer.Option("--mirror", help="STL, VTK, SVG: add the mirrored half.")] = False,
    width_mm: Annotated[
        float | None, typer.Option(help="STL, VTK, SVG: the width that was solved.  [default: the job's]")
    ] = None,
    thickness_mm: Annotated[
        float | None, typer.Option(help="STL: the depth.  [default: a tenth of the shorter side]")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="STL, SVG: the density at the outline.  [default: 0.5]")
    ] = None,
) -> None:
    """Write the best design at each condition as files."""
    from notes_hpc.exchange import exporting
    from notes_hpc.job.file import parse_assignments

    options = {
        "grid_nm": grid_nm,
        "layer": layer,
        "tone": tone,
        "aperture_um": aperture_um,
        "mirror": mirror or None,
        "width_mm": width_mm,
        "thickness_mm": thickness_mm,
        "threshold": threshold,
    }
    rows = exporting.export(
        folder,
        out,
        runs=runs or [],
        only=parse_assignments(only or [], "--only"),
        formats=formats or [],
        **{name: value for name, value in options.items() if value is not None},
    )
    print_table(rows, csv=False)
