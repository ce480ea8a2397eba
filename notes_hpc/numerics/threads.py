"""Keeping numerical libraries to one thread.

Threads split sums by their number, so a result's last bits would depend on the machine's cores. They would
also compete with the other workers.
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache
from typing import Any, cast

from threadpoolctl import ThreadpoolController

from notes_hpc.numerics.variables import environment

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@lru_cache(maxsize=1)
def _thread_pools(imported_modules: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so it is repeated only after an import, which may add one."""
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit the loaded BLAS and OpenMP libraries to one thread for a block, cheaply enough for one solve."""
    return cast(AbstractContextManager[Any], _thread_pools(len(sys.modules)).limit(limits=1))


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit BLAS, OpenMP and torch to one thread for a block, even if they load later or in a child."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        with environment(**ONE_THREAD), one_blas_thread():
            yield
