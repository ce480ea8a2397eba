"""The package has no import cycle, no crowded folder and no public name without a docstring."""

import ast
from collections import Counter
from graphlib import CycleError, TopologicalSorter

import pytest
from harness import ROOT

from notes_hpc.sources import imported_names

MAX_MODULES_IN_A_FOLDER = 16
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(ROOT.glob("notes_hpc/**/*.py"))
}
TREES = {name: ast.parse(path.read_bytes()) for name, path in PATHS.items()}


def imports_of(module):
    """The package's modules that this one imports anywhere: in functions and under TYPE_CHECKING too."""
    names = imported_names(ast.walk(TREES[module]), "")
    return {name if name in PATHS else name.rpartition(".")[0] for name in names} & PATHS.keys()


def undocumented(node, prefix):
    """The public classes and functions in a module or class that lack a docstring."""
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef) and not child.name.startswith("_"):
            if not ast.get_docstring(child):
                yield f"{prefix}.{child.name}"
            if isinstance(child, ast.ClassDef):
                yield from undocumented(child, f"{prefix}.{child.name}")


def documented_methods(class_name):
    """The methods that a class of the package documents or inherits, which an override need not repeat."""
    for tree in TREES.values():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and node.name == class_name:
                methods = (one for one in node.body if isinstance(one, ast.FunctionDef))
                yield from (one.name for one in methods if ast.get_docstring(one))
                for base in {ast.unparse(base).partition("[")[0] for base in node.bases} - {class_name}:
                    yield from documented_methods(base)


def test_no_import_cycle_exists():
    graph = {module: imports_of(module) for module in PATHS}
    assert sum(map(len, graph.values())) > len(graph)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_no_folder_is_crowded():
    counts = Counter(path.parent for path in PATHS.values() if path.name != "__init__.py")
    assert {folder: count for folder, count in counts.items() if count > MAX_MODULES_IN_A_FOLDER} == {}


def test_every_public_class_and_function_has_a_docstring():
    names = (name for module, tree in TREES.items() for name in undocumented(tree, module))
    lacking = [name for name in names if name.split(".")[-1] not in documented_methods(name.split(".")[-2])]
    assert not lacking, "\n".join(lacking)
