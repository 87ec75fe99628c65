"""No module of the package leads back to itself, even by an import inside a function."""

import ast
import graphlib
from pathlib import Path

import pytest

import molrec_bridge


def run_time_imports(node):
    """The import statements below a node, except those that only a type checker follows."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from run_time_imports(child)


def imports_of(root):
    """For each module in the package at `root`, those of the package that it imports."""
    paths = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts): path
        for path in root.rglob("*.py")
    }
    graph = {name.removesuffix(".__init__"): set() for name in paths}
    for name, path in paths.items():
        imported = set()
        for node in run_time_imports(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
                continue
            parent = name.split(".")[: -node.level] if node.level else []
            module = ".".join(filter(None, [*parent, node.module]))
            for alias in node.names:
                submodule = f"{module}.{alias.name}"
                imported.add(submodule if submodule in graph else module)
        graph[name.removesuffix(".__init__")] = imported & graph.keys()
    return graph


def cycle_in(root):
    try:
        graphlib.TopologicalSorter(imports_of(root)).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(reversed(error.args[1]))
    return None


def test_the_package_has_no_import_cycle():
    assert cycle_in(Path(molrec_bridge.__file__).parent) is None


@pytest.mark.parametrize(
    ("source", "is_cycle"),
    [
        ("import demo.a", True),
        ("from demo import a", True),
        ("from .a import name", True),
        ("def later():\n    from demo.a import name", True),
        ("if TYPE_CHECKING:\n    import demo.a", False),
        ("if TYPE_CHECKING:\n    pass\nelse:\n    import demo.a", True),
    ],
)
def test_each_way_to_import_is_followed(tmp_path, source, is_cycle):
    root = tmp_path / "demo"
    root.mkdir()
    (root / "a.py").write_text("from demo.b import name")
    (root / "b.py").write_text(source)
    assert (cycle_in(root) is not None) == is_cycle
