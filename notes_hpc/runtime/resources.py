"""The cores and memory that this process may really use."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

from notes_hpc.decoders.deeponet import KEPT_BASIS_BYTES
from notes_hpc.errors import InputError
from notes_hpc.job.plan import Case

PROCESS_BYTES = 600 * 2**20  # Python with its libraries, and the final checks of a run
_BASIS_BYTES_PER_CELL = 512  # 128 functions in single precision


def allocated_cpus() -> list[int]:
    """The CPUs on each node of this Slurm allocation, which writes them as "4(x2),3"; empty outside one."""
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return [int(cpus) for cpus, nodes in counts for _ in range(int(nodes or 1))]


def local_cpus() -> int:
    usable = len(os.sched_getaffinity(0))
    return min(usable, int(os.environ.get("SLURM_CPUS_ON_NODE", usable)))


def local_memory_bytes() -> int:
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):  # containers and Slurm jobs are held to less by a control group
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                for name in (f"{folder}/memory.max", f"memory/{folder}/memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):
                        limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return int(min(limits))


def memory_bytes_per_rank(case: Case) -> int:
    basis_bytes = _BASIS_BYTES_PER_CELL * math.prod(case.problem.shape) // case.cost.ranks
    return PROCESS_BYTES + case.cost.memory_bytes // case.cost.ranks + min(basis_bytes, KEPT_BASIS_BYTES)


def require_memory(case: Case, available_bytes: float, holder: str) -> None:
    if (needed_bytes := memory_bytes_per_rank(case)) > available_bytes:
        grid = " x ".join(map(str, case.problem.shape[::-1]))
        raise InputError(
            f"a grid of {grid} needs about {gigabytes(needed_bytes)}"
            f" in each process, and {holder} has {gigabytes(available_bytes)}:"
            " use a smaller grid, or share each solve between more ranks"
        )


def gigabytes(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:,.1f} GB"
