"""Turn a user's function into a pytree, so that compiled code is reused and never stale.

A function's identity is no cache key: it stays the same when a value that it reads is rebound.
So the function is traced on each call. Its operations are the key, and the arrays that it
closes over, tracers included, become ordinary arguments.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core

from .control import pytree, static
from .meshes import no_mesh


@dataclass(frozen=True)
class Program:
    """A jaxpr that equals any other with the same operations and literals."""

    key: "_Key"
    jaxpr: core.Jaxpr = field(compare=False, repr=False)
    outputs: Any


@pytree
class Traced:
    """A function of fixed shapes, with the values that it read as its leaves."""

    program: Program = static()
    constants: tuple[Any, ...]

    def __call__(self, *args: Any) -> Any:
        results = jax.core.eval_jaxpr(
            self.program.jaxpr, (), *self.constants, *jax.tree.leaves(args)
        )
        return jax.tree.unflatten(self.program.outputs, results)


def trace(fn: Callable[..., Any], *args: Any) -> Traced:
    """Trace `fn` at the shapes and types of `args`."""
    # JAX caches traces by the function's identity, which a new lambda defeats.
    with no_mesh():
        closed, shapes = jax.make_jaxpr(lambda *a: fn(*a), return_shape=True)(*args)
    parts = tuple(_describe(closed.jaxpr))
    if _CUSTOM_RULE in _flatten(parts):
        # A jaxpr does not show its custom derivative rules until it is differentiated.
        with no_mesh():
            pullback = jax.make_jaxpr(lambda *a: jax.vjp(fn, *a)[1](fn(*a)))(*args)
        parts += tuple(_describe(pullback.jaxpr))
    constants = tuple(c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts)
    return Traced(
        Program(_Key(parts), _opened(closed.jaxpr), jax.tree.structure(shapes)), constants
    )


def _opened(jaxpr: core.Jaxpr) -> core.Jaxpr:
    """The jaxpr with its constants as leading arguments.

    It must not keep their values: while JAX's conversion of a NumPy array lives, later traces
    reuse it, even after the array is edited or the precision changes.
    """
    inputs, names = [*jaxpr.constvars, *jaxpr.invars], jaxpr.debug_info.with_unknown_names()
    return core.Jaxpr((), inputs, jaxpr.outvars, jaxpr.eqns, jaxpr.effects, names)


class _Key:
    """A nested tuple that is hashed once."""

    def __init__(self, parts: tuple[Hashable, ...]) -> None:
        self.parts, self.hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Key) and self.parts == other.parts)


_CUSTOM_RULE = "custom rule"


def _describe(jaxpr: core.Jaxpr) -> Iterator[Hashable]:
    """Everything that decides what a jaxpr computes, with variables numbered in order."""
    numbers: dict[Any, int] = {}

    def atom(var: Any) -> Hashable:
        if isinstance(var, core.Literal):
            return var.aval, np.asarray(var.val).tobytes()
        return var.aval, numbers.setdefault(var, len(numbers))

    yield tuple(map(atom, [*jaxpr.constvars, *jaxpr.invars]))
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        custom = name.startswith(("custom_jvp", "custom_vjp"))
        params = (eqn.params["call_jaxpr"],) if custom else tuple(eqn.params.items())
        variables = tuple(map(atom, [*eqn.invars, *eqn.outvars]))
        yield _CUSTOM_RULE if custom else name, _parameter(params), variables
    yield tuple(map(atom, jaxpr.outvars))


def _parameter(value: Any) -> Hashable:
    if isinstance(value, core.ClosedJaxpr):
        constants = tuple(np.asarray(c).tobytes() for c in value.consts)
        return constants, tuple(_describe(value.jaxpr))
    if isinstance(value, core.Jaxpr):
        return tuple(_describe(value))
    if isinstance(value, tuple | list):
        return tuple(map(_parameter, value))
    return value


def _flatten(parts: tuple[Any, ...]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, tuple):
            yield from _flatten(part)
        elif isinstance(part, str):
            yield part
