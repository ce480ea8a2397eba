"""numba's compiler, with a disk cache that a cluster can share."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile

from notes_hpc.settings import digest


class _LabelledFile(IndexDataCacheFile):
    """Racing processes can leave numba's index pointing at code for another CPU or signature."""

    _source_stamp: str

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs the next process a compile, and no more
            super().save(key, (self._source_stamp, key, data))  # type: ignore[no-untyped-call]

    def load(self, key: Any) -> Any:
        entry = super().load(key)  # type: ignore[no-untyped-call]
        return entry[2] if entry and entry[:2] == (self._source_stamp, key) else None


@cache
def _sources_stamp(folder: Path) -> str:
    """numba itself watches only a function's own file, not the kernels compiled into it."""
    paths = [*sorted(folder.glob("*.py")), Path(__file__).with_name("simd.py")]
    return digest(b"".join(path.read_bytes() for path in paths))


class Compiler:
    """A decorator with numba's options. Division by zero gives infinity, as in NumPy."""

    def __init__(self, *, cached: bool = False, **options: Any) -> None:
        self._cached, self._options = cached, options

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        dispatcher: Any = njit(error_model="numpy", **self._options)(function)
        if self._cached:
            disk: Any = FunctionCache(function)
            stamp = _sources_stamp(Path(inspect.getfile(function)).parent)
            place = disk.cache_path, disk._impl.filename_base
            disk._cache_file = _LabelledFile(*place, stamp)  # type: ignore[no-untyped-call]
            dispatcher._cache = disk
        return cast(Function, dispatcher)


compiled = Compiler(cached=True)
