"""How the built-in models draw one response. A weight counts as it does in R's `simulate`."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax, random

from .. import special

_MEANS: dict[str, Any] = {
    "identity": jnp.positive,
    "log": jnp.exp,
    "inverse": jnp.reciprocal,
    "1/mu^2": lax.rsqrt,
    "softplus": special.softplus,
    "logit": special.sigmoid,
    "probit": lambda eta: jnp.exp(special.log_ndtr(eta)),
    "cloglog": lambda eta: jnp.exp(special.log1mexpexp(eta)),
    "cauchit": lambda eta: jnp.exp(special.log_cauchy_cdf(eta)),
}


def gaussian(key: Array, eta: Array, weight: Array, dispersion: Array) -> Array:
    return eta + jnp.sqrt(dispersion / weight) * random.normal(key, dtype=eta.dtype)


def binomial(key: Array, eta: Array, weight: Array, dispersion: Array, link: str) -> Array:
    """The share of successes in `weight` trials, rounded to a whole number of at least 1."""
    trials = jnp.maximum(jnp.round(weight), 1)
    return random.binomial(key, trials, _MEANS[link](eta), dtype=eta.dtype) / trials


def poisson(key: Array, eta: Array, weight: Array, dispersion: Array, link: str) -> Array:
    return _count(key, _MEANS[link](eta))


def gamma(key: Array, eta: Array, weight: Array, dispersion: Array, link: str) -> Array:
    return _MEANS[link](eta) * _unit_gamma(key, weight / dispersion)


def _unit_gamma(key: Array, shape: Array) -> Array:
    """A gamma variate of mean 1."""
    return random.gamma(key, shape, dtype=shape.dtype) / shape


def _count(key: Array, mean: Array) -> Array:
    return random.poisson(key, mean).astype(mean.dtype)
