"""FᵀXᵀWXF where X has far more columns than a row stores.

Summing in a frame costs a gradient for each direction, and a plain Gram matrix only a few in all.
The plain one loses digits only along directions in which the columns nearly cancel. Those are
usually few, so they alone are summed again.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backend.control import is_traced
from ..backend.linalg import epsilon
from .rows import Source

# A direction cancels if less than this power of the rounding unit is left of its terms.
_CANCELLED = 0.3


def is_compact(rows: Source) -> bool:
    """Whether a row stores far fewer numbers than it has columns."""
    return 8 * rows.row_size < rows.columns


def in_frame(rows: Source, frame: Array | None, total: Callable[[Any], Any]) -> Any:
    """`total(frame)`: sums over `rows`, whose one matrix is `Basis.quadratic` in that frame."""
    if frame is None or is_traced(frame) or not is_compact(rows):
        return total(frame)
    sums, structure = jax.tree.flatten(total(None))
    (at,) = (i for i, part in enumerate(sums) if part.ndim == 2)
    product, cancelled = _from_gram(sums[at], frame)
    if is_traced(product):
        return total(frame)
    if len(chosen := np.flatnonzero(cancelled)):
        # Repeats fill the list to a power of two, so that few sizes are compiled.
        chosen = np.resize(chosen, min(1 << (len(chosen) - 1).bit_length(), len(product)))
        again = jax.tree.leaves(total((frame[:, chosen], frame)))[at]
        product = _mended(product, chosen, again)
    return jax.tree.unflatten(structure, [*sums[:at], product, *sums[at + 1 :]])


@jax.jit
def _from_gram(gram: Array, frame: Array) -> tuple[Array, Array]:
    product = frame.T @ gram @ frame
    terms = jnp.abs(jnp.diagonal(gram)) @ frame**2
    cancelled = jnp.abs(jnp.diagonal(product)) < epsilon(gram) ** _CANCELLED * terms
    return (product + product.T) / 2, cancelled


@jax.jit
def _mended(product: Array, chosen: Array, again: Array) -> Array:
    product = product.at[chosen].set(again).at[:, chosen].set(again.T)
    return (product + product.T) / 2
