"""The text of an sbatch script."""

import math
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from notes_hpc.runtime.slurm.packing import Resources
from notes_hpc.runtime.slurm.site import Site

_NOTES_HPC = (sys.executable, "-m", "notes_hpc")
_START_UP_MINUTES = 10


def _memory_request(resources: Resources, options: Sequence[str]) -> dict[str, str]:
    if any(re.match("--mem(=|-per-)", option) for option in options):  # sbatch refuses two kinds at once
        return {}
    if "--exclusive" in options:  # a request for each CPU would count all of the node's, and might not fit
        return {"mem": "0"}
    return {"mem-per-cpu": f"{resources.memory_mb}M"}


def batch_script(
    name: str,
    arguments: Sequence[str],
    site: Site,
    resources: Resources,
    seconds: float,
    *,
    uses_ray: bool = False,
    array_size: int | None = None,
    options: Sequence[str] = (),
) -> str:
    """Write a script that runs `notes-hpc ARGUMENTS`. Its logs go to the folder that it is submitted from."""
    # Twice the forecast: a job that still overruns requeues itself.
    minutes = min(site.max_minutes, math.ceil((2 * seconds + site.warning_seconds) / 60) + _START_UP_MINUTES)
    throttle = f"%{site.max_running_tasks}" if site.max_running_tasks else ""
    directives = {
        "job-name": name,
        "partition": site.partition,
        "account": site.account,
        "qos": site.qos,
        "array": array_size and f"0-{array_size - 1}{throttle}",
        "ntasks": resources.processes,
        **_memory_request(resources, [*site.options, *options]),
        "time": minutes,
        "signal": f"B:USR1@{site.warning_seconds}",
        "output": "%A_%a.log" if array_size else "%j.log",
        "open-mode": "append",
    }
    flags = [f"--{key}={value}" for key, value in directives.items() if value]

    command = [*_NOTES_HPC, *arguments]
    if resources.processes == 1:
        command += ["--executor", "serial"]
    elif uses_ray:
        command += ["--executor", "ray", "--workers", str(resources.workers)]
    else:
        command = [*site.launcher, *command, "--executor", "mpi"]
    supervisor = [*_NOTES_HPC, "supervise", "--max-stalled-requeues", str(site.max_stalled_requeues), "--"]
    lines = [
        "#!/bin/bash -l" if site.modules else "#!/bin/bash",  # `module` is a function of login shells
        *(f"#SBATCH {flag}" for flag in [*flags, "--requeue", *site.options, *options]),
        "set -e",
        """trap 'echo "error: the set-up failed with status $? at: $BASH_COMMAND" >&2' ERR""",
        *(shlex.join(["module", "load", module]) for module in site.modules),
        f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"',
        *site.setup,
        f"exec {shlex.join(supervisor)} \\",
        f"  {shlex.join(command)}",
    ]
    return "\n".join(lines) + "\n"
