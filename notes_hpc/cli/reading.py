"""The commands that show what a store holds."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from notes_hpc.cli.options import Csv, Folder, Only

if TYPE_CHECKING:
    import pandas as pd


def status(folder: Folder) -> None:
    """Show what is done, running and failed, the time left, and the state of each Slurm job."""
    from notes_hpc.results.status import read_status
    from notes_hpc.results.store import Store
    from notes_hpc.results.text import describe
    from notes_hpc.runtime.slurm.status import describe_submissions, read_submissions

    store = Store.open(folder)
    print(describe(read_status(store)))
    submissions, trouble = read_submissions(store)
    if submissions:
        print(describe_submissions(submissions, trouble))
    if any(submission.causes for submission in submissions):
        raise typer.Exit(1)


def table(folder: Folder, csv: Csv = False) -> None:
    """Print a row for each run."""
    from notes_hpc.results.reader import open_results

    print_table(open_results(folder).table(), csv=csv)


def merge(
    sources: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Stores, which are only read.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The store to add them to, which may be new.")],
) -> None:
    """Merge stores from several machines into one, unless they disagree."""
    from notes_hpc.results.merge import merge as merge_stores

    merged = merge_stores(sources, out)
    print(f"added {merged.added:,} finished runs to {out}, which now has {merged.total:,}")


def print_table(rows: "pd.DataFrame", *, csv: bool) -> None:
    """Print a table as aligned text, or as CSV."""
    from notes_hpc.results.text import as_columns, as_csv

    print(as_csv(rows).removesuffix("\n") if csv else as_columns(rows))


def report(
    folder: Folder,
    only: Only = None,
    rescore_seconds: Annotated[
        float, typer.Option(min=0, help="The most time to spend re-scoring training designs.")
    ] = 20.0,
    out: Annotated[
        str | None, typer.Option(help="A folder for the report, in place of report/ in the store.")
    ] = None,
) -> None:
    """Write a page of tables and figures, and print its path."""
    from notes_hpc.job.file import parse_assignments
    from notes_hpc.report.page import write_report
    from notes_hpc.results.store import Store

    print(write_report(Store.open(folder), parse_assignments(only or [], "--only"), rescore_seconds, out))
