"""Products in which a zero factor silences a pole or an overflow of the other factor."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .links import log1mexp
from .tools import floats


def _at_pole(x: Array, y: Array) -> Array:
    """Whether x is 0 while y is so near 0 that 1/y², in the curvature, may overflow."""
    return (x == 0) & (y >= 0) & (y < float(jnp.finfo(y.dtype).tiny) ** 0.25)


@jax.jit
def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """x log y. It is 0 at x = y = 0, with finite derivatives, and NaN for y < 0 at every x."""
    x, y = floats(x, y)
    return x * jnp.log(jnp.where(_at_pole(x, y), 1, y))


@jax.jit
def xlog1mexp(x: ArrayLike, y: ArrayLike) -> Array:
    """x log(1 − e⁻ʸ), with the edge cases of `xlogy`."""
    x, y = floats(x, y)
    return x * log1mexp(jnp.where(_at_pole(x, y), 1, y))


@jax.jit
def xexpy(x: ArrayLike, y: ArrayLike) -> Array:
    """x eʸ. It is 0 at x = 0, with finite derivatives, even where eʸ overflows."""
    x, y = floats(x, y)
    overflows = y > math.log(jnp.finfo(y.dtype).max) - 1
    return x * jnp.exp(jnp.where((x == 0) & overflows, 0, y))
