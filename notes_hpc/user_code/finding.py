"""Which of the user's own files a module needs, found without running them.

A module is local unless it belongs to Python, to notes-hpc or to an installed library.
"""

import ast
import importlib
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path

from notes_hpc.errors import InputError
from notes_hpc.settings import read_file
from notes_hpc.sources import imported_names

PACKAGE_FILE = "__init__.py"
IMPORT_FUNCTIONS = {"import_module", "__import__"}

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def is_local(name: str, path: Path, folder: Path) -> bool:
    """Tell whether the module `name`, whose file is `path`, is the user's own, for a job in `folder`."""
    if name.partition(".")[0] == "notes_hpc":
        return False
    depth = name.count(".") + (path.name == PACKAGE_FILE)
    top = (path, *path.parents)[min(depth, len(path.parents))]  # its outermost package, or itself
    if top.parent == folder:
        return True
    if {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(_STANDARD_LIBRARY):
        return False
    return not (depth and _has_compiled_modules(top))  # a library, however it came to be on the path


@cache
def _has_compiled_modules(package: Path) -> bool:
    return any(package.rglob("*.so"))


def local_modules(name: str, folder: Path, path: Path | None = None) -> dict[str, Path]:
    """Return the file of module `name`, and of each local module that it imports at any remove, by name.

    Imports are looked for on `sys.path`, and then in `folder`. `path` is the module's file, if that is known.
    """
    importlib.invalidate_caches()
    found: dict[str, Path] = {}
    waiting, tried = [name], set()
    while waiting:
        if (module := waiting.pop()) in tried or not all(module.split(".")):
            continue
        tried.add(module)
        if "." in module:
            waiting.append(module.rpartition(".")[0])
        file = path if path and module == name else file_of(module, folder)
        if file and is_local(module, file, folder):
            found[module] = file
            if file.suffix == ".py" and file.is_file():
                waiting += _imports_of(module, file, folder)
    return found


def find_spec(name: str, folder: Path) -> ModuleSpec | None:
    """Find a module as Python would, but without running its packages or asking what is already loaded."""
    parent, dot, child = name.rpartition(".")
    if dot:
        return PathFinder.find_spec(child, _package_folders(parent, folder))
    others = (finder for finder in sys.meta_path if "notes_hpc" not in type(finder).__module__)
    found = (finder.find_spec(name, None) for finder in others)
    return next(filter(None, found), None) or PathFinder.find_spec(name, [str(folder)])


def _package_folders(name: str, folder: Path) -> list[str]:
    spec = find_spec(name, folder)
    return list(spec.submodule_search_locations or []) if spec else []


def file_of(name: str, folder: Path) -> Path | None:
    """Return a module's file. A package with no `__init__.py` gets the path that this file would have."""
    spec = find_spec(name, folder)
    if spec and spec.has_location:
        return Path(str(spec.origin)).absolute()
    folders = _package_folders(name, folder)
    return Path(folders[0], PACKAGE_FILE).absolute() if folders else None


def _imports_of(name: str, path: Path, folder: Path) -> Iterator[str]:
    """Yield every name that the module might import."""
    package = name if path.name == PACKAGE_FILE else name.rpartition(".")[0]
    nodes: list[ast.AST] = []
    with suppress(SyntaxError):  # importing it will say so
        nodes += ast.walk(ast.parse(read_file(path, "module")))
    for imported in imported_names(nodes, package):
        yield from _starting_with(imported[:-1], folder) if imported.endswith("*") else ()
        yield imported
    for node in nodes:
        match node:
            case ast.Call(ast.Name(called) | ast.Attribute(attr=called), [text, *_]) if (
                called in IMPORT_FUNCTIONS
            ):
                start = _fixed_start(text)
                with suppress(ImportError):  # a relative name is taken to be within the module's own package
                    start = resolve_name(f"{start}*", package).removesuffix("*")
                yield from [start] if isinstance(text, ast.Constant) else _starting_with(start, folder)
            case ast.FunctionDef() if _imports_after_changing_path(node, package, folder):
                raise InputError(
                    f"{path} changes sys.path inside {node.name}(), so the modules that it imports there"
                    " cannot be found in advance: change sys.path at the top of the file"
                )


def _fixed_start(text: ast.expr) -> str:
    """Return as much of the start of a string expression as is written out."""
    match text:
        case ast.Constant(str(start)):
            return start.partition("%")[0]
        case ast.JoinedStr([first, *_]) | ast.BinOp(first):
            return _fixed_start(first)
    return ""


def _starting_with(start: str, folder: Path) -> Iterator[str]:
    """Yield each module that a name with this start could be, with its submodules."""
    package = start.lstrip(".").rpartition(".")[0]
    folders = _package_folders(package, folder) if package else [str(folder)]
    for module in pkgutil.iter_modules(folders, f"{package}." if package else ""):
        if module.name.startswith(start):
            yield module.name
            if module.ispkg:
                yield from _starting_with(f"{module.name}.", folder)


def _imports_after_changing_path(function: ast.FunctionDef, package: str, folder: Path) -> bool:
    nodes = list(ast.walk(function))
    return any(isinstance(node, ast.Attribute) and ast.unparse(node) == "sys.path" for node in nodes) and any(
        not find_spec(name.partition(".")[0], folder) for name in imported_names(nodes, package)
    )
