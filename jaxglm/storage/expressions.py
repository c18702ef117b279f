"""Which expressions of a formula may be evaluated when their file is not trusted.

Everything is refused that is not listed here. What is listed computes numbers, and cannot reach a
file, a module or an attribute of a value.
"""

import ast
from collections.abc import Collection, Mapping

import numpy as np
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from ..data.formula.parsing import Factor

_SYNTAX = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Subscript, ast.Slice, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
# Spelled out, so that a transform which formulaic adds is not trusted unseen.
_FUNCTIONS = {
    *("I", "Q", "offset", "abs", "sqrt", "log", "log1p", "log2", "log10", "exp", "exp2", "exp10"),
    *("center", "scale", "standardize", "poly", "bs", "cc", "cr", "cs"),
    *("C", "Treatment", "Sum", "Helmert", "Diff", "Poly"),
}
_CONTRASTS = {"treatment", "SAS", "sum", "helmert", "diff", "poly", "custom"}
_NUMPY = {name for name, value in vars(np).items() if isinstance(value, np.ufunc)} | {
    *("pi", "e", "inf", "nan", "array", "arange", "linspace"),
    *("where", "select", "clip", "round", "digitize", "isin", "interp", "nan_to_num"),
    *("mean", "median", "std", "min", "max", "sum", "quantile"),
}


def check_expression(
    factor: Factor, columns: Collection[str], variables: Mapping[str, object]
) -> None:
    """Raise unless the factor is only columns, arithmetic, transforms and these variables."""
    if factor.is_column:
        return
    # Parsed as formulaic will parse it, with a Python name for each `quoted column`.
    quoted: dict[str, str] = {}
    code = sanitize_variable_names(factor.text, {}, quoted, template="quoted_{}")
    tree = ast.parse(code, mode="eval").body
    # A column counts only if prediction will read it. Else its name could reach a built-in.
    read = set(columns) & set(factor.values)
    names = read - set(quoted) | {alias for alias, name in quoted.items() if name in read}
    if part := _refused(tree, names, variables):
        raise ValueError(
            f"the formula's {factor.text} uses {ast.unparse(part)}, which is more than columns, "
            "arithmetic, jaxglm's transforms and the names in context. Predicting would run it "
            "as code: pass trusted=True only if you trust the file's author"
        )


def _refused(node: ast.AST, columns: set[str], variables: Mapping[str, object]) -> ast.AST | None:
    """The first part of this expression that is not allowed."""
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Name(id=name):
            return None if name in columns or name in variables or name in _FUNCTIONS else node
        case ast.Attribute(value=ast.Name(id=name), attr=attribute) if name not in columns:
            owner = variables.get(name, TRANSFORMS.get(name))
            known = _NUMPY if owner is np else _CONTRASTS if owner is TRANSFORMS["contr"] else ()
            return None if attribute in known else node
        case ast.Call(func=ast.Attribute()):
            allowed = True  # the attribute is checked as a child
        case ast.Call(func=ast.Name(id=name)):
            function = variables.get(name, TRANSFORMS.get(name))
            # Formulaic pastes a stateful call's text between double quotes, and runs the result.
            escapes = hasattr(function, "__is_stateful_transform__") and '"' in ast.unparse(node)
            allowed = (name in variables or name in _FUNCTIONS) and not escapes
        case ast.keyword(arg=name):
            allowed = name is not None and not name.startswith("_")  # such as formulaic's _state
        case _:
            allowed = isinstance(node, _SYNTAX)
    if not allowed:
        return node
    return next(filter(None, (_refused(child, columns, variables) for child in children)), None)
