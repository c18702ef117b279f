"""Control flow that is plain Python on concrete values and compiled on traced ones.

A concrete flag may have a dimension for a batch, which then leads every array of the state.
"""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .arrays import Array, Flag, PyTree, stacked

State = TypeVar("State")


def static(default: object = MISSING) -> Any:
    """A field of a `pytree` that is structure, not data."""
    return field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static, field))
def pytree(cls: type[State]) -> type[State]:
    """Make a class a frozen dataclass that passes through JAX's transformations."""
    return jax.tree_util.register_dataclass(dataclass(frozen=True)(cls))


def is_traced(*trees: PyTree) -> bool:
    """Whether any leaf is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def loop(going: Callable[[State], Flag], body: Callable[[State], State], state: State) -> State:
    """Apply `body` while `going` holds."""
    is_concrete = not is_traced(state)
    while is_concrete and not isinstance(more := going(state), jax.core.Tracer):
        if not _any(more):
            return state
        state = select(more, body(state), state)
    return lax.while_loop(going, body, state)


def when(needed: Flag, change: Callable[[State], State], state: State) -> State:
    """Apply `change` if it is needed."""
    if not isinstance(needed, jax.core.Tracer):
        return select(needed, change(state), state) if _any(needed) else state
    # Under vmap a `cond` on each member's own flag would always run its branch.
    unneeded = least_in_batch(jnp.logical_not(needed))
    return lax.cond(unneeded, lambda s: s, lambda s: select(needed, change(s), s), state)


def either(flag: Flag, first: Callable[[], State], second: Callable[[], State]) -> State:
    """`first()` if the flag holds, else `second()`."""
    if isinstance(flag, jax.core.Tracer):
        return lax.cond(flag, first, second)
    if not _any(flag):
        return second()
    return select(flag, first(), second()) if _any(np.logical_not(flag)) else first()


def select(flag: Flag, first: State, second: State) -> State:
    """`where` over two pytrees of one structure."""
    if isinstance(flag, jax.core.Tracer):
        return jax.tree.map(lambda a, b: a if a is b else jnp.where(flag, a, b), first, second)
    if not getattr(flag, "ndim", 0):
        return first if flag else second

    def by_member(a: Array, b: Array) -> Array:
        trailing = max(np.ndim(a), np.ndim(b)) - np.ndim(flag)
        return np.where(np.reshape(flag, np.shape(flag) + (1,) * trailing), a, b)

    return jax.tree.map(lambda a, b: a if a is b else by_member(a, b), first, second)


def scan(
    body: Callable[[State, PyTree], tuple[State, PyTree]], state: State, items: PyTree
) -> tuple[State, PyTree]:
    """`lax.scan`, which is a Python loop unless the state or the items are traced."""
    count = len(jax.tree.leaves(items)[0])
    if count != 1 and is_traced(state, items):
        return lax.scan(body, state, items)
    outputs = []
    for index in range(count):
        state, output = body(state, jax.tree.map(lambda leaf: leaf[index], items))  # noqa: B023
        outputs.append(output)
    return state, stacked(outputs)


def least_in_batch(value: Array) -> Array:
    """The value itself, or in a batch the least of all members', which they can then share."""
    return _least_under_vmap(value) if isinstance(value, jax.core.Tracer) else np.min(value)


@jax.custom_batching.custom_vmap
def _least_under_vmap(value: Array) -> Array:
    return value


@_least_under_vmap.def_vmap
def _(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return _least_under_vmap(value.min(axis=0) if batched[0] else value), False


def _any(flag: Flag) -> bool:
    return bool(np.any(flag) if getattr(flag, "ndim", 0) else flag)
