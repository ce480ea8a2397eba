"""Slurm's queue: putting a script in it, and finding what of a store's work is there."""

import json
import os
import subprocess
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path

from notes_hpc.errors import InputError
from notes_hpc.numerics.variables import launcher_variables
from notes_hpc.results.store import Store
from notes_hpc.runtime.slurm.site import Site

_DIRECTIVE = "#SBATCH "
# Of a job that `submit` is called in. A new job would inherit those that it does not set itself.
_ENCLOSING_JOB = ("ARRAY_", "CPU_BIND", "CPUS_PER_", "MEM_PER_", "NTASKS", "PTY_", "TRES_PER_")
# A user's defaults for squeue would hide queued jobs, or list ended ones.
_WITHHELD_VARIABLES = ("SQUEUE_", *(f"SLURM_{name}" for name in _ENCLOSING_JOB))


def _call(*command: str, folder: Path | None = None) -> str:
    withheld = {*launcher_variables(), *(name for name in os.environ if name.startswith(_WITHHELD_VARIABLES))}
    variables = {name: value for name, value in os.environ.items() if name not in withheld}
    try:
        result = subprocess.run(
            command, cwd=folder, env=variables, capture_output=True, errors="replace", check=False
        )
    except FileNotFoundError:
        raise InputError(f"{command[0]} was not found: submit from a Slurm login node") from None
    if result.returncode:
        raise InputError(f"{command[0]} refused: {result.stderr.strip()}")
    return result.stdout


def tasks_path(store: Store, name: str) -> Path:
    return store.root / "slurm" / f"{name}.json"


def queued_keys(store: Store, site: Site) -> dict[str, str]:
    """The Slurm job that will make each key, whoever submitted it."""
    tasks = {path.stem: path for path in store.root.glob("slurm/*.json")}
    if not tasks:
        return {}
    queued: dict[str, str] = {}
    read = cache(lambda name: json.loads(tasks[name].read_bytes()))
    query = [f"--name={','.join(tasks)}", *(flag for flag in site.options if flag.startswith("--cluster"))]
    for line in _call(
        "squeue", "--all", "--noheader", "--array", "--format=%F %K %T %j", *query
    ).splitlines():
        match line.split():  # with --clusters, other lines name the cluster
            case [job_id, index, state, name] if state != "COMPLETING":  # as it is after scancel
                queued |= dict.fromkeys(read(name)[int(index) if index.isdigit() else 0], job_id)
    return queued


def _rooted(flag: str, folder: Path) -> str:
    """Slurm would put the folder before a log's name itself, and then take any % in it for a pattern."""
    name, _, pattern = flag.partition("=")
    return (
        f"{name}={Path(str(folder).replace('%', '%%'), pattern)}" if name in ("--output", "--error") else flag
    )


def enqueue(store: Store, name: str, script: str, tasks: list[list[str]], after: Sequence[str]) -> str:
    """The new job's id. It starts once the jobs `after` have succeeded."""
    # A new folder to work in, since Python and Ray import modules from there.
    folder = store.root / "slurm" / name
    if "\\" in str(folder):
        raise InputError(f"Slurm cannot write logs under {store.root}: choose a path without a backslash")
    store.write(folder / "job.sbatch", os.fsencode(script))
    store.write(tasks_path(store, name), json.dumps(tasks).encode())
    # SBATCH_ variables outrank a script's directives, and the command line outranks both.
    header = takewhile(lambda line: line.startswith(_DIRECTIVE), script.split("\n")[1:])
    flags = [_rooted(line.removeprefix(_DIRECTIVE), folder) for line in header]
    if after:
        flags += [f"--dependency=afterok:{':'.join(after)}", "--kill-on-invalid-dep=yes"]
    return _call("sbatch", "--parsable", *flags, "job.sbatch", folder=folder).strip().split(";")[0]
