"""Validating each distinct table once, however many points of a sweep share it."""

from collections.abc import Callable
from typing import Any

from notes_hpc.settings import within


class Memo:
    """A cache of what has been built from a job's tables."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Any] = {}

    def once[T](self, section: str, inputs: object, build: Callable[[], T]) -> T:
        """Call `build` once for these inputs. Its errors name the table `section`, unless that is empty."""
        key = section, repr(inputs)
        if key not in self._known:
            with within(section):
                self._known[key] = build()
        built: T = self._known[key]
        return built

    def table[T](self, section: str, table: dict[str, Any], build: Callable[..., T]) -> T:
        """Build settings from a table, once for each distinct table."""
        return self.once(section, (build.__name__, table), lambda: build(**table))
