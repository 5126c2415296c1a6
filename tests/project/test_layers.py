"""The layers of docs/architecture.md: each imports only those listed before it."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = sorted(path for path in (ROOT / "dtl").rglob("*.py") if path.parent != ROOT / "dtl")
SOURCES += sorted((ROOT / "dtl").glob("[a-z]*.py"))


def documented_layers():
    page = (ROOT / "docs/architecture.md").read_text()
    cells = re.findall(
        r"^\| (`[^|]*)\|", page.partition("## Layers")[2].partition("\n## ")[0], re.M
    )
    return [name for cell in cells for name in re.findall(r"`(\w+)(?:/|\.py)`", cell)]


def layer_of(path):
    return path.relative_to(ROOT / "dtl").parts[0].removesuffix(".py")


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_page_lists_every_layer_once():
    assert sorted(documented_layers()) == sorted({layer_of(path) for path in SOURCES})


@pytest.mark.parametrize("layer", sorted({layer_of(path) for path in SOURCES}))
def test_a_layer_imports_only_earlier_ones(layer):
    order = documented_layers()
    allowed = order[: order.index(layer) + 1]
    later = [
        f"{path.relative_to(ROOT)} imports {module}"
        for path in SOURCES
        if layer_of(path) == layer
        for module in imported_modules(path)
        if module.startswith("dtl.") and module.split(".")[1] not in allowed
    ]
    assert not later


def test_c_includes_only_earlier_layers():
    order = documented_layers()
    headers = sorted((ROOT / "dtl").rglob("*.h"))
    homes = {path.name: layer_of(path) for path in headers if path.parent.name == "c"}
    assert len(homes) == sum(path.parent.name == "c" for path in headers), "a name is used twice"
    later = [
        f"{path.relative_to(ROOT)} includes {name}"
        for path in headers + SOURCES
        for name in re.findall(r'#include "(\w+\.h)"', path.read_text())
        if name in homes and order.index(homes[name]) > order.index(layer_of(path))
    ]
    assert not later


def test_only_the_api_and_the_entry_point_lie_beside_the_packages():
    assert {path.stem for path in (ROOT / "dtl").glob("[a-z]*.py")} == {"cli", "session"}


@pytest.mark.parametrize("client", ["commands", "repl", "cli"])
def test_the_front_ends_reach_the_kernel_only_through_the_session(client):
    modules = [m for path in SOURCES if layer_of(path) == client for m in imported_modules(path)]
    assert any(module.startswith("dtl.") for module in modules)
    assert not [module for module in modules if module.startswith("dtl.kernel")]
