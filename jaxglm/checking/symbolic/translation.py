"""Translate a traced function into SymPy, as NumPy arrays of expressions."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import jax
import numpy as np
import sympy as sp
from jax.extend import core

from ... import special
from ...backend.arrays import Array
from ...backend.tracing import Traced
from ..jaxprs import bind, interpret
from .functions import Expr, exact
from .operations import FUNCTIONS, PRIMITIVES, REDUCTIONS, elementwise, log_softmax, reduced

_JAX = Path(jax.__file__).parent

# Operations that only move values about, with how many leading operands are values, not indices.
_MOVES = {
    **dict.fromkeys(["concatenate", "stack", "pad"]),
    **dict.fromkeys(["broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "tile"], 1),
    **dict.fromkeys(["slice", "split", "unstack", "dynamic_slice", "gather", "copy"], 1),
    "dynamic_update_slice": 2,
}


class Untranslatable(ValueError):
    """An operation has no counterpart in SymPy."""


class Translator:
    """Each value under `stop_gradient` becomes a symbol, and `held` says what it stands for."""

    def __init__(self) -> None:
        self.held: dict[Expr, Expr] = {}

    def __call__(self, fn: Traced, *arguments: np.ndarray) -> Expr:
        """The scalar result of `fn` on expressions."""
        return self._run(fn.program.jaxpr, (), [*fn.values, *arguments])[0].item()

    def _run(
        self, jaxpr: core.Jaxpr, constants: Sequence[Array], inputs: Sequence[Array]
    ) -> list[np.ndarray]:
        return list(map(_symbolic, interpret(jaxpr, constants, inputs, self._apply)))

    def _call(
        self, closed: core.Jaxpr | core.ClosedJaxpr, inputs: Sequence[Array]
    ) -> list[np.ndarray]:
        jaxpr = closed.jaxpr if isinstance(closed, core.ClosedJaxpr) else closed
        return self._run(jaxpr, getattr(closed, "consts", ()), inputs)

    def _apply(self, eqn: core.JaxprEqn, inputs: list[Array]) -> Sequence[Array]:
        name, params, values = eqn.primitive.name, eqn.params, list(map(_symbolic, inputs))
        is_constant = all(map(_is_constant, values))
        if is_constant and all(_type_of(var).dtype.kind in "iub" for var in eqn.outvars):
            return bind(eqn, _numeric(eqn, values))
        if name in _MOVES or name == "scatter":
            return _move(eqn, values)
        if name == "scan":
            return self._scan(eqn, values)
        if name == "cond":
            outcomes = [self._call(branch, values[1:]) for branch in params["branches"]]
            select = PRIMITIVES["select_n"]
            return [elementwise(select, values[0], *each) for each in zip(*outcomes, strict=True)]
        if _is_betaln_switch(eqn):
            return [values[1]]
        if (body := params.get("call_jaxpr", params.get("jaxpr"))) is not None:
            return _known_function(body, values) or self._call(body, values)
        result = self._single(eqn, values)
        if result is not None:
            return [np.broadcast_to(result, _type_of(eqn.outvars[0]).shape)]
        if is_constant:
            return bind(eqn, _numeric(eqn, values))
        raise Untranslatable(f"derive cannot translate the operation `{name}` into SymPy")

    def _single(self, eqn: core.JaxprEqn, values: list[np.ndarray]) -> np.ndarray | None:
        """The result of an operation that has one, or None if it is unknown."""
        name, params = eqn.primitive.name, eqn.params
        if name == "div" and _type_of(eqn.outvars[0]).dtype.kind != "f":
            return None
        if name in PRIMITIVES:
            return elementwise(PRIMITIVES[name], *values)
        if name == "integer_pow":
            return elementwise(lambda x: x ** params["y"], *values)
        if name == "stop_gradient":
            return elementwise(self._hold, *values)
        if name == "convert_element_type":
            kinds = _type_of(eqn.invars[0]).dtype.kind, np.dtype(params["new_dtype"]).kind
            return elementwise(lambda x: _converted(x, *kinds), *values)
        if name.startswith("reduce_") and name[7:] in REDUCTIONS:
            return reduced(name[7:], values[0], tuple(params["axes"]))
        if name.startswith("cum") and name[3:] in REDUCTIONS:
            return _cumulative(name[3:], values[0], params["axis"], params["reverse"])
        if name == "dot_general" and not any(params["dimension_numbers"][1]):
            return np.tensordot(values[0], values[1], params["dimension_numbers"][0])
        return None

    def _hold(self, value: Expr) -> Expr:
        if value.is_number:
            return value
        symbol = sp.Dummy(real=True)
        self.held[symbol] = value.xreplace(self.held)
        return symbol

    def _scan(self, eqn: core.JaxprEqn, values: list[np.ndarray]) -> list[np.ndarray]:
        """A loop of fixed length, unrolled."""
        body, length = eqn.params["jaxpr"], eqn.params["length"]
        # A scanned operand or result has one more axis than it has in the body.
        scanned = [
            value.ndim > aval.ndim for value, aval in zip(values, body.in_avals, strict=True)
        ]
        carried = sum(
            _type_of(v).ndim == a.ndim for v, a in zip(eqn.outvars, body.out_avals, strict=True)
        )
        fixed = scanned.count(False) - carried
        carry, outputs = values[fixed : fixed + carried], {}
        for step in range(length)[:: -1 if eqn.params["reverse"] else 1]:
            slices = [value[step, ...] for value in values[fixed + carried :]]
            results = self._call(body, [*values[:fixed], *carry, *slices])
            carry, outputs[step] = results[:carried], results[carried:]
        return [*carry, *map(np.stack, zip(*(outputs[i] for i in range(length)), strict=True))]


def _known_function(
    body: core.Jaxpr | core.ClosedJaxpr, values: list[np.ndarray]
) -> list[np.ndarray] | None:
    """A function of JAX or of `special` by its definition. A user's namesake is not one."""
    info = getattr(body, "jaxpr", body).debug_info
    source, name = Path(info.func_filename or ""), info.func_name
    is_ours = source.parent == Path(special.__file__).parent
    if is_ours and name == "log_softmax":
        return [log_softmax(*values)]
    if name in FUNCTIONS and (is_ours or source.is_relative_to(_JAX)):
        return [elementwise(FUNCTIONS[name], *values)]
    return None


def _is_betaln_switch(eqn: core.JaxprEqn) -> bool:
    """JAX 0.10 inlines `betaln`, which ends by choosing between its definition and a series."""
    if eqn.params.get("name") != "_where" or eqn.source_info.traceback is None:
        return False
    frames = [f for f in eqn.source_info.traceback.frames if f.file_name.endswith("betaln.py")]
    is_from_jax = bool(frames) and Path(frames[0].file_name).is_relative_to(_JAX)
    return is_from_jax and frames[0].function_name == "betaln"


def _move(eqn: core.JaxprEqn, values: list[np.ndarray]) -> list[np.ndarray]:
    """Let JAX rearrange serial numbers, and look the expressions up by them."""
    name = eqn.primitive.name
    moved = (0, 2) if name == "scatter" else range(len(values))[: _MOVES[name]]
    pool: list[Expr] = [sp.nan]
    operands = []
    for position, (value, var) in enumerate(zip(values, eqn.invars, strict=True)):
        if position in moved:
            operands.append(np.arange(len(pool), len(pool) + value.size, 1.0).reshape(value.shape))
            pool += list(value.flat)
        elif _is_constant(value):
            operands.append(value.astype(_type_of(var).dtype))
        else:
            raise Untranslatable(
                f"derive cannot translate `{name}` at an index that varies. If y is a class, "
                "declare that with Model(nll, classes=...)"
            )
    numbers = [np.nan_to_num(np.asarray(result)).astype(int) for result in bind(eqn, operands)]
    return [elementwise(lambda number: pool[number], each) for each in numbers]


def _cumulative(name: str, array: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
    count = array.shape[axis]
    spans = [range(i, count) if reverse else range(i + 1) for i in range(count)]
    return np.stack([reduced(name, array.take(span, axis), (axis,)) for span in spans], axis)


def _converted(value: Expr, old: str, new: str) -> Expr:
    if old == "b" and new != "b":
        return sp.Piecewise((1, value), (0, True))
    if new == "b" and old != "b":
        return sp.Ne(value, 0)
    return sp.sign(value) * sp.floor(abs(value)) if old == "f" and new != "f" else value


def _type_of(var: core.Var | core.Literal) -> jax.core.ShapedArray:
    """Every variable of a model is an array, with a shape and a dtype."""
    return cast(jax.core.ShapedArray, var.aval)


def _symbolic(value: Array) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype == object:
        return array
    return elementwise(exact if array.dtype.kind == "f" else sp.sympify, array.astype(object))


def _is_constant(array: np.ndarray) -> bool:
    return not any(item.free_symbols for item in array.flat)


def _numeric(eqn: core.JaxprEqn, values: list[np.ndarray]) -> list[np.ndarray]:
    return [
        value.astype(_type_of(var).dtype) for value, var in zip(values, eqn.invars, strict=True)
    ]
