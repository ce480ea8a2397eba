"""Validating each distinct table once, however many points of a sweep share it."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from notes_hpc.settings import within


class Memo:
    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Any] = {}

    def once[T](self, section: str, inputs: object, build: Callable[[], T]) -> T:
        """`build`, unless it has been for these inputs. Its complaints name the table `section`, if any."""
        key = section, repr(inputs)
        if key not in self._known:
            with within(section) if section else nullcontext():
                self._known[key] = build()
        built: T = self._known[key]
        return built

    def table[T](self, section: str, table: dict[str, Any], build: Callable[..., T]) -> T:
        return self.once(section, (build, table), lambda: build(**table))
