"""The commands that follow an install."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from notes_hpc.errors import InputError, RunError

_STARTERS = Path(__file__).parent.parent / "problems" / "starters"


def init(
    job: Annotated[Path, typer.Argument(help="The job file to write.")] = Path("job.toml"),
    kind: Annotated[str, typer.Option(help="The kind of problem.")] = "metagrating",
) -> None:
    """Write a starter job."""
    from notes_hpc.settings import unknown

    starters = {path.stem: path for path in _STARTERS.glob("*.toml")}
    if kind not in starters:
        raise unknown("kind", kind, starters)
    if job.is_dir() or not job.suffix:
        job /= "job.toml"
    try:
        job.parent.mkdir(parents=True, exist_ok=True)
        with job.open("xb") as file:
            file.write(starters[kind].read_bytes())
    except OSError as error:
        raise InputError(f"cannot write {job}: {error.strerror}. Name another file") from None
    print(f"wrote {job}: start it with `notes-hpc run {shlex.quote(str(job))}`")


def doctor() -> None:
    """Check this node: versions, threads, MPI and each solver."""
    from notes_hpc.doctor import examine

    findings = examine()
    for finding in findings:
        print(f"{finding.subject:<16} {'FAILED: ' * finding.failed}{finding.text}")
    if failed := [finding.subject for finding in findings if finding.failed]:
        raise RunError(f"failed: {', '.join(failed)}")
