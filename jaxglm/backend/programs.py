"""Compiled programs, of which only so many are kept.

Each holds up to a thousand memory maps, and Linux ends a process at about 65,000. JAX's own
caches are far larger than that allows, but they let go of a program with its function.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import ParamSpec, TypeVar, cast

import jax
import numpy as np

from .arrays import PyTree

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MOST_PROGRAMS = 40
_DATA = (np.ndarray, np.generic, jax.Array, float)


def compiled(fn: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`jax.jit`, with every leaf that is not an array or a float as a static argument."""

    @wraps(fn)
    def call(*args: PyTree) -> Result:
        leaves, structure = jax.tree.flatten(args)
        data = [leaf for leaf in leaves if isinstance(leaf, _DATA)]
        statics = tuple(None if isinstance(leaf, _DATA) else leaf for leaf in leaves)
        return _program(fn, structure, statics, signature(data))(*data)

    return cast(Callable[Arguments, Result], call)


def compiled_for_jax(fn: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`compiled` where some argument holds a JAX array. On NumPy arrays it runs as it stands."""
    program: Callable[..., Result] = compiled(fn)
    plain: Callable[..., Result] = fn

    @wraps(fn)
    def call(*args: PyTree) -> Result:
        has_jax = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(args))
        return (program if has_jax else plain)(*args)

    return cast(Callable[Arguments, Result], call)


def is_data(tree: PyTree) -> bool:
    """Whether a tree holds only numbers, so that a compiled program can take all of it in."""
    return all(isinstance(leaf, _DATA) for leaf in jax.tree.leaves(tree))


def signature(leaves: list[PyTree]) -> Hashable:
    """What makes `jax.jit` compile again for these leaves."""
    return tuple((np.shape(leaf), getattr(leaf, "dtype", float)) for leaf in leaves)


@lru_cache(MOST_PROGRAMS)
def _program(
    fn: Callable[..., Result], structure: PyTree, statics: tuple[Hashable, ...], shapes: Hashable
) -> Callable[..., Result]:
    def run(*data: PyTree) -> Result:
        arrays = iter(data)
        leaves = [next(arrays) if leaf is None else leaf for leaf in statics]
        return fn(*jax.tree.unflatten(structure, leaves))

    run.__name__ = fn.__name__
    return jax.jit(run)
