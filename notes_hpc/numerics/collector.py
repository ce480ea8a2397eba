"""Pausing Python's garbage collector while millions of lasting objects are made."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Collect no garbage within a block that keeps nearly all it makes, such as a large plan or table."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # leaves the new objects in the oldest generation, unvisited
        if was_enabled:
            gc.enable()
