"""Imports go one way, and the package loads nothing that it does not need yet."""

import ast
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "jaxglm"
LAYERS = [
    "control linalg masking meshes optional precision special status tracing warning",
    "models",
    "design",
    "objective penalties derivatives",
    "solvers",
    "inference",
    "analysis output",
    "fitting",
    "checking formula plot sklearn",
    "__init__",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}


def imported(node, parts):
    """The package's top-level names that this code imports when it runs."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.level == len(parts):
        yield from [node.module.split(".")[0]] if node.module else (a.name for a in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imported(child, parts)


def test_imports_go_one_way():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        names = imported(ast.parse(path.read_text()), parts)
        upward += [(parts, name) for name in names if DEPTH[name] > DEPTH[parts[0]]]
    assert upward == []


def test_a_fit_needs_no_other_package():
    code = """
import sys, numpy as np, jaxglm as jg
assert jg.fit(jg.gaussian(), np.arange(4.0)[:, None], [1, 3, 4, 8]).converged
heavy = {"formulaic", "matplotlib", "narwhals", "optax", "pandas", "sklearn", "sympy", "tqdm"}
print(sorted(heavy & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
