"""Imports run one way, in the order of the table in docs/developing.md."""

import ast
import re
import tomllib
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

from support import ROOT

SOURCES = {
    ".".join(("fpsframe", *path.relative_to(ROOT).with_suffix("").parts[top == "fpsframe" :])): path
    for top in ("fpsframe", "modules", "tui")
    for path in (ROOT / top).rglob("*.py")
}


def statements(node, with_types):
    yield node
    if with_types or not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from statements(child, with_types)


def imported_by(name, with_types=True):
    """Those of ours, even if only within a function."""
    package = name.rpartition(".")[0]
    for node in statements(ast.parse(SOURCES[name].read_text()), with_types):
        if isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), package)
            named = [f"{home}.{alias.name}" for alias in node.names]
        else:
            named = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for target in named:
            nearest = (target, f"{target}.__init__", target.rpartition(".")[0])
            yield from [found for found in nearest if found in SOURCES][:1]


def test_each_part_imports_only_from_those_above_it():
    table = (ROOT / "docs/developing.md").read_text().partition("## Checks")[0]
    rows = re.findall(r"^\| (`.+?) \|", table, re.MULTILINE)
    rank = {part: n for n, row in enumerate(rows) for part in re.findall(r"`(\w+)", row)}
    wrong = [
        f"{name} imports {target}"
        for name in SOURCES.keys() - {"fpsframe.__init__"}
        for target in imported_by(name)
        for own, other in [(name.split(".")[1], target.split(".")[1])]
        if own != other != "__init__" and rank[other] >= rank[own]
    ]
    assert not wrong


def test_no_files_import_each_other_in_a_circle():
    graph = {name: set(imported_by(name, with_types=False)) for name in SOURCES}
    assert len(list(TopologicalSorter(graph).static_order())) >= len(graph)


def test_the_wheel_gets_every_package_and_data_file():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    assert set(setup["packages"]) == {name.rpartition(".")[0] for name in SOURCES}
    for folder in {source.parent for source in SOURCES.values()}:
        for file in filter(Path.is_file, folder.iterdir()):
            assert any(map(file.match, ["*.py", *setup["package-data"]["*"]])), file
