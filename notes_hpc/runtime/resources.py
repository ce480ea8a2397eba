"""The cores and memory that this process may really use."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import psutil

from notes_hpc.decoders.deeponet import KEPT_BASIS_BYTES
from notes_hpc.errors import InputError
from notes_hpc.job.plan import Case

PROCESS_BYTES = 600 * 2**20  # Python with its libraries, and the final checks of a run
_BASIS_BYTES_PER_CELL = 512  # 128 functions in single precision
_REFINED_VECTORS = 30
_KEPT_PIXEL_VECTORS, _PIXEL_VECTORS_PER_CANDIDATE = 100, 8  # roughly, in a method without a decoder
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allocated_cpus() -> list[int]:
    """The CPUs on each node of this Slurm allocation, which writes them as "4(x2),3"; empty outside one."""
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return [int(cpus) for cpus, nodes in counts for _ in range(int(nodes or 1))]


def _control_group_limits(controller: str, name: str) -> Iterator[list[int]]:
    """The numbers in a file of each control group that holds us, as containers and Slurm jobs are held."""
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # absent, or "max"
                    yield list(map(int, (_GROUPS / controller / folder / name).read_text().split()))


def local_cpus() -> int:
    limits = [math.ceil(quota / period) for quota, period in _control_group_limits("", "cpu.max")]
    usable = len(os.sched_getaffinity(0))
    return min(usable, int(os.environ.get("SLURM_CPUS_ON_NODE", usable)), *limits)


def local_memory_bytes() -> int:
    limits = chain(
        *_control_group_limits("", "memory.max"), *_control_group_limits("memory", "memory.limit_in_bytes")
    )
    return int(min([psutil.virtual_memory().total, *limits]))


def memory_bytes_per_rank(case: Case) -> int:
    cells = math.prod(case.problem.shape)
    if case.search.method == "notes-plus":  # the process that searches decodes and refines the whole grid
        method_bytes = min(_BASIS_BYTES_PER_CELL * cells, KEPT_BASIS_BYTES) + 8 * cells * _REFINED_VECTORS
    elif case.model:
        method_bytes = min(_BASIS_BYTES_PER_CELL * cells // case.cost.ranks, KEPT_BASIS_BYTES)
    else:
        method_bytes = (
            8 * cells * (_KEPT_PIXEL_VECTORS + _PIXEL_VECTORS_PER_CANDIDATE * case.search.population)
        )
    return PROCESS_BYTES + case.cost.memory_bytes // case.cost.ranks + method_bytes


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
