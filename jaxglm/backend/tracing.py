"""Turn a user's function into a pytree, so that compiled code is reused and never stale.

A function's identity is no cache key: it stays the same when a value that it reads is rebound.
So the function is traced on each call. Its operations are the key, and the arrays that it
closes over, tracers included, become ordinary arguments. So may its Python numbers.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial

import jax
import numpy as np
from jax.extend import core

from .arrays import Array, PyTree
from .control import pytree, static
from .meshes import no_mesh


@dataclass(frozen=True)
class Program:
    """A jaxpr that equals any other with the same operations and literals."""

    key: "_Key"
    jaxpr: core.Jaxpr = field(compare=False, repr=False)
    outputs: PyTree


@pytree
class Traced:
    """A function of fixed shapes, with the values that it read as its leaves."""

    program: Program = static()
    constants: tuple[Array, ...]
    numbers: Array | None = None  # its Python numbers, unless they are part of the program

    @property
    def values(self) -> list[Array]:
        """What the jaxpr takes before the function's own arguments."""
        if self.numbers is None:
            return [*self.constants]
        slots: PyTree = self.program.jaxpr.invars[len(self.constants) :][: len(self.numbers)]
        numbers = (self.numbers[at].astype(slot.aval.dtype) for at, slot in enumerate(slots))
        return [*self.constants, *numbers]

    def __call__(self, *args: PyTree) -> PyTree:
        results = jax.core.eval_jaxpr(self.program.jaxpr, (), *self.values, *jax.tree.leaves(args))
        return jax.tree.unflatten(self.program.outputs, results)


def trace(
    fn: Callable[..., PyTree],
    *args: PyTree,
    lift_numbers: bool = False,
    is_differentiated: bool = True,
) -> Traced:
    """Trace `fn` at the shapes and types of `args`.

    With `lift_numbers`, functions that differ only in their Python numbers share one program.
    """
    # JAX caches traces by the function's identity, which a new lambda defeats.
    with no_mesh():
        closed, shapes = jax.make_jaxpr(lambda *a: fn(*a), return_shape=True)(*args)
    jaxpr, numbers = _opened(closed.jaxpr, lift_numbers)
    constants = tuple(c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts)
    parts = tuple(_describe(jaxpr))
    if is_differentiated and _CUSTOM_RULE in _flatten(parts):
        parts += (_parameter(_pullback(jaxpr, len(jax.tree.leaves(args)))),)
    return Traced(Program(_Key(parts), jaxpr, jax.tree.structure(shapes)), constants, numbers)


def _opened(jaxpr: core.Jaxpr, lift_numbers: bool) -> tuple[core.Jaxpr, np.ndarray | None]:
    """The jaxpr with its constants as leading arguments, then its numbers, and those numbers.

    It must not keep the constants: while JAX's conversion of a NumPy array lives, later traces
    reuse it, even after the array is edited or the precision changes.
    """
    slots: dict[core.Var, PyTree] = {}

    def lifted(atom: PyTree) -> PyTree:
        if not (isinstance(atom, core.Literal) and _is_number(atom)):
            return atom
        slots[slot := core.Var(atom.aval)] = atom.val
        return slot

    equations = jaxpr.eqns
    if lift_numbers:
        equations = [eqn.replace(invars=[*map(lifted, eqn.invars)]) for eqn in equations]
    inputs, names = [*jaxpr.constvars, *slots, *jaxpr.invars], jaxpr.debug_info.with_unknown_names()
    numbers = np.array([*slots.values()], jax.dtypes.canonicalize_dtype(float)) if slots else None
    return core.Jaxpr((), inputs, jaxpr.outvars, equations, jaxpr.effects, names), numbers


def _is_number(literal: core.Literal) -> bool:
    """Whether this is a float, or a Python integer that any float holds exactly."""
    aval: PyTree = literal.aval
    is_whole = aval.dtype.kind == "i" and aval.weak_type and np.all(np.abs(literal.val) < 2**24)
    return aval.shape == () and bool(aval.dtype.kind == "f" or is_whole)


def _pullback(jaxpr: core.Jaxpr, arguments: int) -> core.ClosedJaxpr:
    """The reverse pass in the last few inputs. Only it shows a jaxpr's custom derivative rules."""

    def pull(*inputs: Array) -> PyTree:
        values, own = inputs[: len(inputs) - arguments], inputs[len(inputs) - arguments :]
        results, back = jax.vjp(partial(jax.core.eval_jaxpr, jaxpr, (), *values), *own)
        return back(results)

    avals: PyTree = [var.aval for var in jaxpr.invars]
    with no_mesh():
        return jax.make_jaxpr(pull)(*avals)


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
    numbers: dict[PyTree, int] = {}

    def atom(var: PyTree) -> Hashable:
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


def _parameter(value: PyTree) -> Hashable:
    if isinstance(value, core.ClosedJaxpr):
        constants = tuple(np.asarray(c).tobytes() for c in value.consts)
        return constants, tuple(_describe(value.jaxpr))
    if isinstance(value, core.Jaxpr):
        return tuple(_describe(value))
    if isinstance(value, tuple | list):
        return tuple(map(_parameter, value))
    return value


def _flatten(parts: tuple[PyTree, ...]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, tuple):
            yield from _flatten(part)
        elif isinstance(part, str):
            yield part
