"""How the built-in models draw one response. A weight counts as it does in R's `simulate`."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax, random

from .. import special
from ..backend.tolerances import Tolerance

# 2e31. A shape or a df this large gives a variate whose relative spread, 1/√shape, is a rounding
# error, so the distribution is its limit.
_AT_LIMIT = Tolerance(-2)

_MEANS: dict[str, Callable[[Array], Array]] = {
    "identity": jnp.positive,
    "log": jnp.exp,
    "inverse": jnp.reciprocal,
    "1/mu^2": lax.rsqrt,
    "softplus": special.softplus,
}


def gaussian(key: Array, eta: Array, weight: Array, dispersion: Array) -> Array:
    return eta + jnp.sqrt(dispersion / weight) * random.normal(key, dtype=eta.dtype)


def poisson(key: Array, eta: Array, weight: Array, dispersion: Array, link: str) -> Array:
    return _count(key, _MEANS[link](eta))


def gamma(key: Array, eta: Array, weight: Array, dispersion: Array, link: str) -> Array:
    return _MEANS[link](eta) * _unit_gamma(key, weight / dispersion)


def inverse_gaussian(key: Array, eta: Array, weight: Array, dispersion: Array, link: str) -> Array:
    mean = _MEANS[link](eta)
    normal_key, choice_key = random.split(key)
    # The two roots of Michael, Schucany and Haas are mean × ratio and mean / ratio.
    half = mean * dispersion / weight * random.normal(normal_key, dtype=eta.dtype) ** 2 / 2
    ratio = 1 + half + jnp.sqrt(half * (half + 2))
    return jnp.where(random.bernoulli(choice_key, 1 / (1 + ratio)), mean * ratio, mean / ratio)


def log_gaussian(key: Array, eta: Array, weight: Array, dispersion: Array) -> Array:
    return gaussian(key, jnp.exp(eta), weight, dispersion)


def tweedie(key: Array, eta: Array, weight: Array, dispersion: Array, power: float) -> Array:
    """A Poisson number of gamma claims, for a power in [1, 2)."""
    count_key, size_key = random.split(key)
    rate = jnp.exp((2 - power) * eta) * weight / (dispersion * (2 - power))
    count = _count(count_key, rate)
    total = dispersion / weight * (2 - power) * jnp.exp((power - 1) * eta) * count
    if power == 1:
        return total
    return total * _unit_gamma(size_key, jnp.maximum(count, 1) * (2 - power) / (power - 1))


def negative_binomial(
    key: Array, eta: Array, weight: Array, dispersion: Array, log_theta: Array
) -> Array:
    count_key, rate_key = random.split(key)
    theta = jnp.exp(log_theta)
    is_poisson = theta > _AT_LIMIT(eta)
    frailty = jnp.where(is_poisson, 1, _unit_gamma(rate_key, jnp.where(is_poisson, 1, theta)))
    return _count(count_key, jnp.exp(eta) * frailty)


def zero_inflated_poisson(key: Array, eta: Array, weight: Array, dispersion: Array) -> Array:
    count_key, zero_key = random.split(key)
    is_zero = random.bernoulli(zero_key, special.sigmoid(eta[1]))
    return jnp.where(is_zero, 0, _count(count_key, jnp.exp(eta[0])))


def beta(key: Array, eta: Array, weight: Array, dispersion: Array, log_precision: Array) -> Array:
    a, b = jnp.exp(log_precision) * special.sigmoid(jnp.stack([eta, -eta]))
    # A draw that rounds to 0 or 1 would be outside the model's range.
    limits = jnp.finfo(eta.dtype)
    return jnp.clip(random.beta(key, a, b, dtype=eta.dtype), limits.tiny, 1 - limits.epsneg)


def student_t(
    key: Array,
    eta: Array,
    weight: Array,
    dispersion: Array,
    log_scale: Array,
    log_df: Array | float,
) -> Array:
    df = jnp.minimum(jnp.exp(log_df), _AT_LIMIT(eta))  # normal from there on
    return eta + jnp.exp(log_scale) * random.t(key, df, dtype=eta.dtype)


def _unit_gamma(key: Array, shape: Array) -> Array:
    """A gamma variate of mean 1."""
    return random.gamma(key, shape, dtype=shape.dtype) / shape


def _count(key: Array, mean: Array) -> Array:
    """A Poisson variate. JAX's works in float32, so large means take a skewed normal."""
    large = mean > 1e4
    z = random.normal(key, dtype=mean.dtype)
    rounded = jnp.round(mean + jnp.sqrt(mean) * z + (z * z - 1) / 6)
    exact = random.poisson(key, jnp.where(large, 0, mean)).astype(mean.dtype)
    return jnp.where(mean >= 0, jnp.where(large, rounded, exact), jnp.nan)
