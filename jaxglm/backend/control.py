"""Control flow that is plain Python on concrete values and compiled on traced ones.

Code written with these helpers serves a direct call, a stream and a call under `jit` alike.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jax import lax

State = TypeVar("State")


def static(**options: Any) -> Any:
    """A field of a `pytree` that is structure, not data."""
    return field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, field))
def pytree(cls: type[State]) -> type[State]:
    """Make a class a frozen dataclass that passes through JAX's transformations."""
    return jax.tree_util.register_dataclass(dataclass(frozen=True)(cls))


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def loop(going: Callable[[State], Any], body: Callable[[State], State], state: State) -> State:
    """Apply `body` while `going` holds."""
    while not is_traced(more := going(state)):
        if not more:
            return state
        state = body(state)
    return lax.while_loop(going, body, state)


def when(needed: Any, change: Callable[[State], State], state: State) -> State:
    """Apply `change` if it is needed."""
    if not is_traced(needed):
        return change(state) if needed else state
    # Under vmap a `cond` on each member's own flag would always run its branch.
    unneeded = least_in_batch(jnp.logical_not(needed))
    return lax.cond(unneeded, lambda s: s, lambda s: select(needed, change(s), s), state)


def either(flag: Any, first: Callable[[], State], second: Callable[[], State]) -> State:
    """`first()` if the flag holds, else `second()`."""
    if is_traced(flag):
        return lax.cond(flag, first, second)
    return first() if flag else second()


def select(flag: Any, first: State, second: State) -> State:
    """`jnp.where` over two pytrees of one structure."""
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), first, second)


@jax.custom_batching.custom_vmap
def least_in_batch(value: Any) -> Any:
    """The value itself, or under vmap the least of all members', which they can then share."""
    return value


@least_in_batch.def_vmap
def _(size: int, batched: list[bool], value: Any) -> tuple[Any, bool]:
    return least_in_batch(value.min(axis=0) if batched[0] else value), False
