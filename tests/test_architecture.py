"""Imports point down the table in docs/architecture.md, and only `problems/` knows any physics."""

import ast
import re

from harness import ROOT

PACKAGE = ROOT / "notes_hpc"
TABLE = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
LAYERS = ["__main__", "__init__", *TABLE, "settings", "sources", "errors", "arrays"]
SHARED = {"density", "optics", "recipes"}  # folders of problems/ that any physics may import
PHYSICS = {path.parent.name for path in PACKAGE.glob("problems/*/__init__.py")} - SHARED


def imports():
    """Each module's path in the package, with each dotted name that it imports from the package."""
    for path in PACKAGE.rglob("*.py"):
        module = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = ((prefix + alias.name).split(".") for alias in node.names)
                yield from ((module, name[1:]) for name in names if name[0] == "notes_hpc")


IMPORTS = list(imports())


def test_imports_point_down():
    assert {module[0] for module, _ in IMPORTS} >= set(TABLE) > set()
    assert not [pair for pair in IMPORTS if LAYERS.index(pair[0][0]) > LAYERS.index(pair[1][0])]


def test_a_physics_is_imported_only_by_itself_the_public_names_and_the_top_of_problems():
    def may_import(module, physics):
        elsewhere = SHARED | PHYSICS - {physics}
        return module == ("__init__",) or (module[0] == "problems" and module[1] not in elsewhere)

    uses = [(module, name[1]) for module, name in IMPORTS if name[0] == "problems" and name[1] in PHYSICS]
    assert uses
    assert not [use for use in uses if not may_import(*use)]
