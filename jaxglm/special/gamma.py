"""Logarithms of the gamma function, in terms of its remainder R(z) = log Γ(z) − z log z + z.

R is the error of Stirling's formula plus ½ log(2π/z). A function of n here makes the nth member
of a family. The rule of each member calls the next, so derivatives of every order exist.
"""

import math
from functools import cache

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .growth import a_share, inverse_sum, log_growth, scaled_shortfall, x_share
from .stirling import stirling_error
from .tools import Function, floats, kept, with_partials


def _half_log(n: int) -> float:
    """zⁿ times the nth derivative of −½ log z, for n ≥ 1."""
    return (-1) ** n * math.factorial(n - 1) / 2


@cache
def _remainder(n: int) -> Function:
    """zⁿ R⁽ⁿ⁾(z) as a function of log z, for n ≥ 1."""

    @with_partials(lambda log_z: n * member(log_z) + _remainder(n + 1)(log_z))
    def member(log_z: Array) -> Array:
        return kept(stirling_error(n, jnp.exp(log_z), log_z) + _half_log(n))

    return member


def remainder_slope(x: Array, t: Array, n: int = 0) -> Array:
    """aⁿ R⁽ⁿ⁺¹⁾(a + x) for a = eᵗ."""
    return a_share(x, t) ** n * inverse_sum(x, t) * _remainder(n + 1)(t + log_growth(x, t))


@cache
def remainder_rise(n: int) -> Function:
    """aⁿ (R⁽ⁿ⁾(a + x) − R⁽ⁿ⁾(a)) as a function of x and t = log a."""

    @with_partials(
        lambda x, t: remainder_slope(x, t, n),
        lambda x, t: n * member(x, t) + remainder_rise(n + 1)(x, t),
    )
    def member(x: Array, t: Array) -> Array:
        a, share, growth = jnp.exp(t), a_share(x, t), log_growth(x, t)
        errors = share**n * stirling_error(n, a + x, t + growth) - stirling_error(n, a, t)
        if n == 0:
            return errors - growth / 2
        # shareⁿ − 1, factored so that it keeps its digits as the share nears 1.
        return kept(errors - _half_log(n) * x_share(x, t) * sum(share**k for k in range(n)))

    return member


@with_partials(
    lambda x, t: log_growth(x, t) + remainder_slope(x, t),
    lambda x, t: scaled_shortfall(x, t) + remainder_rise(1)(x, t),
)
def _log_gamma_ratio(x: Array, t: Array) -> Array:
    return scaled_shortfall(x, t) + x * log_growth(x, t) + remainder_rise(0)(x, t)


@jax.jit
def log_gamma_ratio(x: ArrayLike, log_a: ArrayLike) -> Array:
    """log Γ(a + x) − log Γ(a) − x log a for x ≥ 0, which tends to 0 as a grows."""
    return _log_gamma_ratio(*floats(x, log_a))


@cache
def _log_gamma(n: int) -> Function:
    """The nth derivative of log Γ."""

    @with_partials(lambda z: _log_gamma(n + 1)(z))
    def member(z: Array) -> Array:
        log_z = jnp.log(z)
        error = stirling_error(n, z, log_z)
        if n == 0:
            return (z - 0.5) * log_z - z + math.log(2 * math.pi) / 2 + error
        leading = log_z if n == 1 else (-1) ** n * math.factorial(n - 2) / z ** (n - 1)
        return kept(leading + (error + _half_log(n)) / z**n)

    return member


@jax.jit
def gammaln_exp(x: ArrayLike) -> Array:
    """log Γ(eˣ)."""
    (x,) = floats(x)
    return _log_gamma(0)(1 + jnp.exp(x)) - x  # the pole at 0 is taken out, as it would cancel
