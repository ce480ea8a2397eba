"""The memory that this process may use, and the one check that refuses work which needs more."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import psutil

from notes_hpc.errors import InputError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LARGEST_REUSED_BYTES = 31 << 20  # glibc adapts to no block over 32 MiB


def control_group_limits(controller: str, name: str) -> Iterator[list[int]]:
    """Yield the numbers in the file `name` of each control group that holds this process.

    Containers and Slurm set their limits there. `controller` is empty for version 2 of control groups.
    """
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # absent, or "max"
                    yield list(map(int, (_GROUPS / controller / folder / name).read_text().split()))


def local_memory_bytes() -> int:
    """Return the machine's memory, or the limit of this process's container or Slurm job if that is lower."""
    limits = chain(
        *control_group_limits("", "memory.max"), *control_group_limits("memory", "memory.limit_in_bytes")
    )
    return int(min([psutil.virtual_memory().total, *limits]))


def require_memory(
    needed_bytes: float,
    subject: str,
    advice: str = "use a smaller grid, or share each solve between more ranks",
    *,
    node_bytes: float | None = None,
) -> None:
    """Raise an InputError if `subject`, such as "a grid of 90 x 30", needs more than one process can have.

    The limit is this process's own, unless `node_bytes` gives the memory of a cluster's node.
    """
    holder, available_bytes = ("a node", node_bytes) if node_bytes else ("this machine", local_memory_bytes())
    if needed_bytes > available_bytes:
        raise InputError(
            f"{subject} needs about {gigabytes(needed_bytes)} in each process,"
            f" and {holder} has {gigabytes(available_bytes)}: {advice}"
        )


@cache
def reuse_freed_memory() -> None:
    """Have the allocator keep some tens of megabytes that are freed, and not return them to the system.

    Page faults are otherwise a third of a solve that makes many matrices. glibc keeps up to twice the largest
    block that it has seen freed, so it is enough to free one.
    """
    np.empty(_LARGEST_REUSED_BYTES, np.uint8)


def gigabytes(size_bytes: float) -> str:
    """Write a size as text, such as "1.5 GB"."""
    return f"{size_bytes / 1e9:,.1f} GB"
