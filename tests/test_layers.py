"""Imports go one way, and the package loads nothing that it does not need yet."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "jaxglm"
LAYERS = [
    "backend",
    "special status",
    "models",
    "matrices",
    "data",
    "problem",
    "solvers",
    "fitting",
    "inference",
    "output storage",
    "api",
    "checking plot sklearn",
    "__init__",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
}


def imported(module):
    """Every module of the package that this one imports, if only for a type or in a function."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            package = f"jaxglm.{module}".rpartition(".")[0]
            source = resolve_name("." * node.level + (node.module or ""), package)
            for name in (source, *(f"{source}.{alias.name}" for alias in node.names)):
                name = name.removeprefix("jaxglm.")
                yield from {name, f"{name}.__init__"} & MODULES.keys() - {module}


def test_each_layer_imports_only_those_before_it():
    def depth(module):
        return DEPTH[module.partition(".")[0]]

    assert [(a, b) for a in MODULES for b in imported(a) if depth(b) > depth(a)] == []


def test_no_modules_import_each_other():
    graph = {module: {b for b in imported(module) if "__init__" not in b} for module in MODULES}
    assert len([*TopologicalSorter(graph).static_order()]) == len(MODULES)


def test_a_fit_needs_no_other_package():
    code = """
import sys, numpy as np, jaxglm as jg
assert jg.fit(jg.gaussian(), np.arange(4.0)[:, None], [1, 3, 4, 8]).converged
heavy = {"formulaic", "matplotlib", "narwhals", "optax", "pandas", "sklearn", "sympy", "tqdm"}
print(sorted(heavy & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
