"""Functions of a + x, given x and t = log a, that keep their digits as a overflows or vanishes."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .tools import floats, kept, polynomial, with_partials

SMALL = 0.03  # the ratio below which the 12 terms of `log1p_shortfall` are exact in float64


def log1p_shortfall(r: Array) -> Array:
    """log(1 + r)/r − 1 for a small r."""
    return polynomial(r, [0, *((-1) ** n / (n + 1) for n in range(1, 13))])


@with_partials(
    lambda x, t: (-inverse_sum(x, t), inverse_sum(x, t)),
    lambda x, t: -inverse_sum(x, t) * a_share(x, t),
)
def inverse_sum(x: Array, t: Array) -> Array:
    """1/(a + x)."""
    return 1 / (jnp.exp(t) + x)


@with_partials(
    lambda x, t: a_share(x, t) * inverse_sum(x, t),
    lambda x, t: -a_share(x, t) * x_share(x, t),
)
def x_share(x: Array, t: Array) -> Array:
    """x/(a + x)."""
    return x * inverse_sum(x, t)


@with_partials(
    lambda x, t: -a_share(x, t) * inverse_sum(x, t),
    lambda x, t: a_share(x, t) * x_share(x, t),
)
def a_share(x: Array, t: Array) -> Array:
    """a/(a + x)."""
    a = jnp.exp(t)
    return jnp.where(a > x, 1 - x_share(x, t), a * inverse_sum(x, t))


@with_partials(inverse_sum, lambda x, t: -x_share(x, t))
def log_growth(x: Array, t: Array) -> Array:
    """log(1 + x/a)."""
    ratio = x / jnp.exp(t)
    return kept(jnp.where(ratio == jnp.inf, jnp.log(x) - t, jnp.log1p(ratio)))


@with_partials(
    lambda x, t: a_share(x, t) * x_share(x, t),
    lambda x, t: _scaled_slope(x, t) - x * a_share(x, t) * x_share(x, t),
)
def _scaled_slope(x: Array, t: Array) -> Array:
    """The slope in t of a log(1 + x/a)."""
    share = x_share(x, t)
    series = x * a_share(x, t) * log1p_shortfall(-share)
    return jnp.where(abs(share) < SMALL, series, jnp.exp(t) * (log_growth(x, t) - share))


@with_partials(lambda x, t: -x_share(x, t), _scaled_slope)
def scaled_shortfall(x: Array, t: Array) -> Array:
    """a log(1 + x/a) − x."""
    share = x_share(x, t)
    series = _scaled_slope(x, t) - x * share
    return jnp.where(abs(share) < SMALL, series, jnp.exp(t) * log_growth(x, t) - x)


@with_partials(a_share, _scaled_slope)
def _scaled_log1p(x: Array, t: Array) -> Array:
    series = _scaled_slope(x, t) + x * a_share(x, t)
    return jnp.where(abs(x_share(x, t)) < SMALL, series, jnp.exp(t) * log_growth(x, t))


@jax.jit
def scaled_log1p(x: ArrayLike, log_a: ArrayLike) -> Array:
    """a log(1 + x/a), which tends to x as a grows."""
    return _scaled_log1p(*floats(x, log_a))
