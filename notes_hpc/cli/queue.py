"""The commands that act on what `submit` has queued."""

import shutil
import sys
from typing import Annotated

import typer

from notes_hpc.cli.options import Folder


def logs(
    folder: Folder,
    task: Annotated[str | None, typer.Argument(metavar="[JOB[_TASK]]", help="A Slurm job id.")] = None,
) -> None:
    """Print the log of a Slurm job: by default of one that died, or else the latest."""
    from notes_hpc.results.store import Store
    from notes_hpc.runtime.slurm.status import choose_log

    path = choose_log(Store.open(folder), task)
    print(path, file=sys.stderr, flush=True)
    with path.open("rb") as file:
        shutil.copyfileobj(file, sys.stdout.buffer)


def cancel(
    folder: Folder,
    job_ids: Annotated[list[str] | None, typer.Argument(metavar="[JOB]...", help="Slurm job ids.")] = None,
) -> None:
    """Cancel a store's Slurm jobs, or only those named. Their progress is kept."""
    from notes_hpc.results.store import Store
    from notes_hpc.runtime.slurm import queue
    from notes_hpc.runtime.slurm.status import find_submissions

    cancelled = queue.cancel(find_submissions(Store.open(folder), job_ids or []))
    lines = [f"cancelled {submission.name}, job {submission.label}" for submission in cancelled]
    print("\n".join(lines) or "nothing is waiting or running")
