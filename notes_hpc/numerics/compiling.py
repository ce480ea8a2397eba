"""numba's compiler, with a disk cache that a cluster can share."""

import ast
import hashlib
import inspect
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

from numba import njit
from numba.core import caching

from notes_hpc.numerics.simd import LANES
from notes_hpc.sources import imported_names, module_file


class _LabelledFile(caching.IndexDataCacheFile):
    """A cache file whose entries repeat their own key, which is checked on loading.

    Racing processes can leave numba's index pointing at code for another CPU or signature.
    """

    _source_stamp: str

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs the next process a compile, and no more
            super().save(key, (self._source_stamp, key, data))  # type: ignore[no-untyped-call]

    def load(self, key: Any) -> Any:
        entry = super().load(key)  # type: ignore[no-untyped-call]
        return entry[2] if entry and entry[:2] == (self._source_stamp, key) else None


class _TemporaryLocator(caching.InTreeCacheLocator):
    """Puts the cache in the temporary folder, for when the install and the home folder are read-only."""

    _py_file: str

    def get_cache_path(self) -> str:
        folder = Path(tempfile.gettempdir(), f"notes-hpc-numba-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        # The cache holds code that this process will run, so nobody else may have had access to it.
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise PermissionError(f"{folder} is not private")
        return str(folder / self.get_suitable_cache_subpath(self._py_file))  # type: ignore[no-untyped-call]


class _Cache(caching.FunctionCache):
    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = [*caching.CacheImpl._locator_classes, _TemporaryLocator]  # noqa: RUF012


@cache
def _read_module(path: Path, root: Path) -> tuple[bytes, set[Path]]:
    """Return a module's source, and the files of its own package that its top-level statements import."""
    source, package = path.read_bytes(), path.parent.relative_to(root).parts
    names = imported_names(ast.parse(source).body, ".".join(package))
    own = (name for name in names if name.split(".")[0] in package[:1])
    files = (module_file(root, name) or module_file(root, name.rpartition(".")[0]) for name in own)
    return source, set(filter(None, files))


def _sources_stamp(function: Callable[..., Any]) -> str:
    """Return a digest of the function's file and of all that it imports from its package, at any remove.

    numba itself watches only the one file, and not the kernels and constants that it compiles into it.
    """
    path = Path(inspect.getfile(function)).absolute()
    root = path.parents[function.__module__.count(".") + (path.name == "__init__.py")]
    sources, waiting = {}, {path}
    while waiting:
        path = waiting.pop()
        sources[path], imported = _read_module(path, root)
        waiting |= imported - sources.keys()
    return hashlib.sha256(b"".join(sources[path] for path in sorted(sources))).hexdigest()


class Compiler:
    """A decorator that compiles with the given numba options. Division by zero gives infinity, as in NumPy.

    With `cached`, the code is kept on disk. Import whatever a kernel uses at the top of its file.
    """

    def __init__(self, *, cached: bool = False, **options: Any) -> None:
        self._cached, self._options = cached, options

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        dispatcher: Any = njit(error_model="numpy", **self._options)(function)
        if self._cached:
            with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
                disk: Any = _Cache(function)  # type: ignore[no-untyped-call]
                place = disk.cache_path, f"{disk._impl.filename_base}.x{LANES}"
                disk._cache_file = _LabelledFile(*place, _sources_stamp(function))  # type: ignore[no-untyped-call]
                dispatcher._cache = disk
        return cast(Function, dispatcher)


compiled = Compiler(cached=True)
