"""What lets one source serve NumPy and JAX arrays alike.

Shared code asks `namespace` for the module of its arguments, and calls it `xp`. Vectors over rows
have the rows last. Any leading dimensions are a batch, such as many responses or many points.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = np.ndarray | jax.Array
Scalar: TypeAlias = Array | float
Flag: TypeAlias = Array | np.bool_ | bool
PyTree: TypeAlias = Any
Tree = TypeVar("Tree")

# Flags for a solver's state. Python's own would not do, since ~True is −2.
YES, NO = cast(Array, np.True_), cast(Array, np.False_)


def counter(start: int = 0) -> Array:
    """A whole number for a solver's state, of one type in NumPy and in a compiled loop."""
    return cast(Array, np.int32(start))


def namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` if any of these is a JAX array, and otherwise NumPy."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def with_entries(array: Array, index: object, values: Scalar) -> Array:
    """A copy of the array with `array[index] = values`."""
    if namespace(array, index, values) is jnp:
        return jnp.asarray(array).at[index].set(values)
    copy = np.array(array)
    copy[index] = values  # type: ignore[call-overload]
    return copy


def sum_by(codes: Array, values: Array, count: int) -> Array:
    """The sum of the values that have each code: (..., rows) to (..., count)."""
    if namespace(codes, values) is jnp:
        return jnp.zeros((*values.shape[:-1], count), values.dtype).at[..., codes].add(values)
    sums = [np.bincount(codes, row, count) for row in values.reshape(-1, len(codes))]
    return np.array(sums, values.dtype).reshape(*values.shape[:-1], count)


def join(*parts: Array) -> Array:
    """The parts end to end along their last axis."""
    filled = [part for part in parts if part.shape[-1]] or [parts[0]]
    return filled[0] if len(filled) == 1 else namespace(*parts).concatenate(filled, axis=-1)


def stacked(trees: Sequence[Tree]) -> Tree:
    """Pytrees of one structure as a batch, along a new first axis of their leaves."""
    return jax.tree.map(lambda *leaves: namespace(*leaves).stack(leaves), *trees)


def to_numpy(tree: Tree) -> Tree:
    """The tree with NumPy arrays for its concrete JAX ones."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if _is_concrete(leaf) else leaf, tree)


def _is_concrete(leaf: object) -> bool:
    if not isinstance(leaf, jax.Array) or isinstance(leaf, jax.core.Tracer):
        return False
    return not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
