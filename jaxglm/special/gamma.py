"""Logarithms of the gamma function, in terms of S, the error of Stirling's formula."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .growth import a_share, inverse_sum, log_growth, scaled_shortfall, x_share
from .stirling import stirling_error
from .tools import floats, with_partials


def digamma_excess(x: Array, t: Array) -> Array:
    """ψ(z) − log z at z = eᵗ + x, where ψ is the slope of log Γ."""
    return (stirling_error(1)(t + log_growth(x, t)) - 0.5) * inverse_sum(x, t)


def stirling_rise(x: Array, t: Array) -> Array:
    """S(a + x) − S(a) − ½ log(1 + x/a) for a = eᵗ: the small part of log Γ(a + x) − log Γ(a)."""
    growth = log_growth(x, t)
    return stirling_error(0)(t + growth) - stirling_error(0)(t) - growth / 2


def stirling_rise_slope(x: Array, t: Array) -> Array:
    """The slope of `stirling_rise` in t."""
    slope = stirling_error(1)
    return a_share(x, t) * slope(t + log_growth(x, t)) - slope(t) + x_share(x, t) / 2


@with_partials(
    lambda x, t: log_growth(x, t) + digamma_excess(x, t),
    lambda x, t: scaled_shortfall(x, t) + stirling_rise_slope(x, t),
)
def _log_gamma_ratio(x: Array, t: Array) -> Array:
    return scaled_shortfall(x, t) + x * log_growth(x, t) + stirling_rise(x, t)


@jax.jit
def log_gamma_ratio(x: ArrayLike, log_a: ArrayLike) -> Array:
    """log Γ(a + x) − log Γ(a) − x log a for x ≥ 0, which tends to 0 as a grows."""
    return _log_gamma_ratio(*floats(x, log_a))


def _log_factorial_slope(x: Array) -> Array:
    zero = jnp.zeros_like(x)
    return log_growth(x, zero) + digamma_excess(x, zero)


@with_partials(_log_factorial_slope)
def _log_factorial(x: Array) -> Array:
    """log Γ(1 + x)."""
    log_z = log_growth(x, jnp.zeros_like(x))
    return (x + 0.5) * log_z - x + (math.log(2 * math.pi) / 2 - 1) + stirling_error(0)(log_z)


@jax.jit
def gammaln_exp(x: ArrayLike) -> Array:
    """log Γ(eˣ)."""
    (x,) = floats(x)
    return _log_factorial(jnp.exp(x)) - x
