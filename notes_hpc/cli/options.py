"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from notes_hpc.runtime import choices

Job = Annotated[Path, typer.Argument(help="A TOML job file.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A store, live or finished.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The store.  [default: out/JOB]")]
Executor = Annotated[choices.ExecutorName, typer.Option(help="Where the solves run.")]
Workers = Annotated[int | None, typer.Option(metavar="N", help="Worker processes.  [default: all there are]")]
Grain = Annotated[
    choices.Grain, typer.Option(help="Scatter each generation, or give each worker whole runs.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")
]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Repeat runs that failed before.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and write nothing.")]
RayAddress = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Use an existing Ray cluster.")]


Only = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Keep only the runs with this setting.")
]
Csv = Annotated[bool, typer.Option("--csv", help="At full precision.")]
