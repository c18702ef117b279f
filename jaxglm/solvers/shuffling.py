"""The order in which an epoch of descent takes the rows."""

import jax
import jax.numpy as jnp
from jax import lax

from ..backend.arrays import Array, Scalar
from ..backend.programs import compiled
from ..matrices.rows import scramble


@compiled
def epoch_order(size: int, weights: Array | None, key: Array | None) -> Array:
    """Shuffled if there is a key. Rows of weight zero come last, so they thin no batch."""
    if weights is None:
        return jnp.arange(size) if key is None else permutation(key, size, size)
    keep = weights != 0
    (kept,) = jnp.nonzero(keep, size=size, fill_value=jnp.argmin(keep))
    return kept if key is None else kept[permutation(key, keep.sum(), size)]


def permutation(key: Array, count: Scalar, size: int) -> Array:
    """0 … count − 1 in a random order, then count … size − 1.

    The order comes from a Feistel network, which is far faster than sorting random keys.
    """
    n, index = jnp.asarray(count, jnp.uint32), jnp.arange(size, dtype=jnp.uint32)
    side = jnp.sqrt(n.astype(jnp.float32)).astype(jnp.uint32) + 2
    salts = jax.random.bits(key, (8,), jnp.uint32)

    def mix(order: Array, which: Array) -> Array:
        left, right = jnp.divmod(order, side)
        for salt in salts:
            left, right = right, (left + (scramble(right ^ salt) >> 1)) % side
        return jnp.where(which, left * side + right, order)

    def outside(order: Array) -> Array:
        return (order >= n) & (index < n)

    # The network permutes a square, so an index past n is mixed again until it falls inside.
    order = mix(index, index < n)
    order = lax.while_loop(lambda i: outside(i).any(), lambda i: mix(i, outside(i)), order)
    return order.astype(int)
