"""The cores and memory that this process may really use."""

import math
import os
import re

from notes_hpc.decoders.deeponet import KEPT_BASIS_BYTES
from notes_hpc.job.plan import Case
from notes_hpc.numerics.memory import control_group_limits, require_memory

PROCESS_BYTES = 600 * 2**20  # Python with its libraries, and the final checks of a run
_BASIS_BYTES_PER_CELL = 512  # 128 functions in single precision
_REFINED_VECTORS = 30
_KEPT_PIXEL_VECTORS, _PIXEL_VECTORS_PER_CANDIDATE = 100, 8  # roughly, in a method without a decoder


def allocated_cpus() -> list[int]:
    """The CPUs on each node of this Slurm allocation, which writes them as "4(x2),3"; empty outside one."""
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return [int(cpus) for cpus, nodes in counts for _ in range(int(nodes or 1))]


def local_cpus() -> int:
    limits = [math.ceil(quota / period) for quota, period in control_group_limits("", "cpu.max")]
    usable = len(os.sched_getaffinity(0))
    return min(usable, int(os.environ.get("SLURM_CPUS_ON_NODE", usable)), *limits)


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


def require_memory_for(case: Case, node_bytes: float | None = None) -> None:
    grid = " x ".join(map(str, case.problem.shape[::-1]))
    require_memory(memory_bytes_per_rank(case), f"a grid of {grid}", node_bytes=node_bytes)
