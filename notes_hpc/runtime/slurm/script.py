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
    """A script that runs `notes-hpc ARGUMENTS`, to be submitted from the folder that its logs go to."""
    # Twice the forecast: a job that still overruns requeues itself.
    minutes = min(site.max_minutes, math.ceil((2 * seconds + site.warning_seconds) / 60) + _START_UP_MINUTES)
    throttle = f"%{site.max_running_tasks}" if site.max_running_tasks else ""
    # sbatch refuses two kinds of memory request at once.
    asks_for_memory = any(re.match("--mem(=|-per-)", option) for option in (*site.options, *options))
    directives = {
        "job-name": name,
        "partition": site.partition,
        "account": site.account,
        "qos": site.qos,
        "array": array_size and f"0-{array_size - 1}{throttle}",
        "ntasks": resources.processes,
        "mem-per-cpu": None if asks_for_memory else f"{resources.memory_mb}M",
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
        *(shlex.join(["module", "load", module]) for module in site.modules),
        f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"',
        *site.setup,
        f"exec {shlex.join(supervisor)} \\",
        f"  {shlex.join(command)}",
    ]
    return "\n".join(lines) + "\n"
