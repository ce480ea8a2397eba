"""Which source files a module imports, found by reading them and without running any."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path


def module_file(root: Path, name: str) -> Path | None:
    """Return the source file of the module with this dotted name, if it lies under the folder `root`."""
    stem = root.joinpath(*name.split("."))
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


def imported_names(nodes: Iterable[ast.AST], package: str) -> Iterator[str]:
    """Yield the absolute dotted name of everything that the import statements among `nodes` name.

    `from a import b` gives `a.b`, whether or not that is a module. Relative imports start from `package`.
    """
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside any package, which cannot run either
                parent = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{parent}.{alias.name}" for alias in node.names)
