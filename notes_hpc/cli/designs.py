"""The commands that take designs in and out as files."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand, TyperOption

from notes_hpc.cli.options import Csv, Folder, Job, Only, Overrides
from notes_hpc.cli.reading import print_table
from notes_hpc.errors import RunError

Variable = Annotated[str | None, typer.Option(metavar="NAME", help="The one with the designs.")]
Layout = Annotated[Literal["rows", "columns"] | None, typer.Option(help="Where each design lies.")]
Solid = Annotated[Literal["black", "white"] | None, typer.Option(help="The material in a PNG.")]
Void = Annotated[Literal[0, -1] | None, typer.Option(help="The value of an empty cell.")]
Decimal = Annotated[Literal["point", "comma"] | None, typer.Option(help="The decimal mark.")]
Runs = Annotated[
    list[str] | None,
    typer.Option("--run", metavar="ID", help="A run, or the start of its id.  [default: the best]"),
]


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
    variable: Variable = None,
    layout: Layout = None,
    solid: Solid = None,
    void: Void = None,
    decimal: Decimal = None,
) -> None:
    """Score your own designs at each of a job's conditions."""
    from notes_hpc.job.file import parse_assignments
    from notes_hpc.postprocess import evaluating

    rows = evaluating.evaluate(
        job,
        *files,
        overrides=parse_assignments(overrides or []),
        metrics=metrics,
        variable=variable,
        layout=layout,
        solid=solid,
        void=void,
        decimal=decimal,
    )
    print_table(rows, csv=csv)
    if failed := rows["objective"].isna().sum():
        raise RunError(f"{failed:,} of {len(rows):,} solves failed numerically, and have no objective")


def analyse(
    source: Annotated[
        Path, typer.Argument(metavar="DIR|FILE", help="A store, a design file, an exported mask or a folder.")
    ],
    over: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUES", help="Sweep this, as in wavelength_nm=1400:1700:31. Repeat it."),
    ] = None,
    runs: Runs = None,
    only: Only = None,
    job: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The job of a design file.  [default: its sheet]")
    ] = None,
    overrides: Overrides = None,
    csv: Csv = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="For the plots.  [default: DIR/analysis]")
    ] = None,
    variable: Variable = None,
    layout: Layout = None,
    solid: Solid = None,
    void: Void = None,
    decimal: Decimal = None,
) -> None:
    """Tabulate and plot every diffraction order of a fixed device."""
    from notes_hpc.job.file import parse_assignments
    from notes_hpc.postprocess import analysing
    from notes_hpc.settings import expand_home

    source = expand_home(source)
    rows = analysing.analyse(
        source,
        over or [],
        runs=runs or [],
        only=parse_assignments(only or [], "--only"),
        job=job,
        overrides=parse_assignments(overrides or []),
        out=out or (source if source.is_dir() else source.parent) / "analysis",
        variable=variable,
        layout=layout,
        solid=solid,
        void=void,
        decimal=decimal,
    )
    print_table(rows, csv=csv)
    if failed := rows["efficiency"].isna().sum():
        raise RunError(
            f"{failed:,} of {len(rows):,} rows are empty, since their solves failed or did not converge"
        )


class ExportCommand(TyperCommand):
    """Adds `--format` and each built-in problem's options, only once `export` is chosen."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Add the options, and then parse the command line as usual."""
        from notes_hpc.postprocess.exporting import all_formats
        from notes_hpc.problems.kinds import built_in_classes

        offers = [problem_class.export_options for problem_class in built_in_classes().values()]
        choices = f"{', '.join(all_formats())}.  [default: all]"
        self.params.append(_passed_on("--format", "formats", help=choices, metavar="NAME", multiple=True))
        owners = {name: offer for offer in offers for name in offer.model_fields}
        for name, offer in owners.items():
            field, affects = offer.model_fields[name], offer.affects(name)
            form = {"is_flag": True} if field.annotation is bool else {"metavar": affects.metavar}
            purpose = f"{', '.join(affects.formats).upper()}: {field.description}"
            self.params.append(_passed_on(f"--{name.replace('_', '-')}", name, help=purpose, **form))
        return super().parse_args(ctx, args)


def _passed_on(flag: str, name: str, **details: Any) -> TyperOption:
    """Make an option whose value, if it is given, goes into the context's `obj` for `export` to check."""

    def keep(context: Any, _: object, value: object) -> None:
        if value:
            context.ensure_object(dict)[name] = value

    return TyperOption(param_decls=[flag], expose_value=False, callback=keep, **details)


def export(
    context: typer.Context,
    folder: Folder,
    runs: Runs = None,
    only: Only = None,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="[default: DIR/export]")] = None,
) -> None:
    """Write the best design at each condition as files."""
    from notes_hpc.job.file import parse_assignments
    from notes_hpc.postprocess import exporting

    chosen = parse_assignments(only or [], "--only")
    rows = exporting.export(folder, out, runs=runs or [], only=chosen, **context.ensure_object(dict))
    print_table(rows, csv=False)
