"""Log probabilities of counts, whose terms would cancel if an NLL added them up.

Here μ = e^η is the mean. For the negative binomial, θ = eᵗ, p = 1 − q = μ/(μ + θ) and
d = (y − μ)/(θ + μ). With R, the remainder of log Γ, its log probability has the slopes

    in η:  θd
    in t:  θ (log(1 + d) − d) + θ (R'(θ + y) − R'(θ))

whose terms stay as small as their sum, however large θ or y is.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .gamma import remainder_rise, remainder_slope
from .growth import SMALL, a_share, inverse_sum, log1p_shortfall, log_growth, x_share
from .links import sigmoids, softpluses
from .stirling import stirling_error
from .tools import floats, kept, with_partials

_STIRLING_ERROR_AT_ONE = 1 - math.log(2 * math.pi) / 2
_LOG_HUGE_MEAN = 30.0  # beyond it, e^−μ is nothing beside any other chance


@with_partials(
    lambda eta, t: _damped_mean(eta, t) * sigmoids(eta - t)[1],
    lambda eta, t: _damped_mean(eta, t) * sigmoids(eta - t)[0],
)
def _damped_mean(eta: Array, t: Array) -> Array:
    """μq = θp, which is finite if either of μ and θ is."""
    return jnp.exp(jnp.minimum(eta, t)) * jnp.maximum(*sigmoids(eta - t))


@jax.jit
def _residual(y: Array, eta: Array, t: Array) -> Array:
    """θd = (y − μ)q."""
    return y * sigmoids(eta - t)[1] - _damped_mean(eta, t)


@jax.jit
def _log_ratio(y: Array, eta: Array, t: Array) -> Array:
    """log(1 + d)."""
    return log_growth(y, t) - softpluses(eta - t)[0]


@jax.jit
def _is_near(y: Array, eta: Array, t: Array) -> Array:
    """Whether d is so small that log(1 + d) − d needs a series."""
    return abs(_log_ratio(y, eta, t)) < SMALL


@jax.jit
def _series(y: Array, eta: Array, t: Array) -> Array:
    """log(1 + d)/d − 1 for a small d."""
    p, q = sigmoids(eta - t)
    inverse = jnp.exp(-jnp.maximum(eta, t)) * jnp.maximum(p, q)  # 1/(θ + μ)
    return kept(log1p_shortfall(y * inverse - p))


def _share_gap(y: Array, eta: Array, t: Array) -> Array:
    """θ/(θ + y) − q, from whichever shares are the smaller."""
    p, q = sigmoids(eta - t)
    return jnp.where(p > q, a_share(y, t) - q, p - x_share(y, t))


def _scaled_log_ratio_slope(y: Array, eta: Array, t: Array) -> Array:
    """The slope in t of θ log(1 + d)."""
    residual = _residual(y, eta, t)
    near = _shortfall(y, eta, t) + residual * x_share(y, t)
    far = _scaled_log_ratio(y, eta, t) - residual * a_share(y, t)
    return jnp.where(_is_near(y, eta, t), near, far)


@with_partials(
    lambda y, eta, t: a_share(y, t),
    lambda y, eta, t: -_damped_mean(eta, t),
    _scaled_log_ratio_slope,
)
def _scaled_log_ratio(y: Array, eta: Array, t: Array) -> Array:
    """θ log(1 + d)."""
    near = _residual(y, eta, t) * (1 + _series(y, eta, t))
    return jnp.where(_is_near(y, eta, t), near, jnp.exp(t) * _log_ratio(y, eta, t))


def _residual_slope(y: Array, eta: Array, t: Array) -> Array:
    """The slope in t of θd."""
    return _residual(y, eta, t) * sigmoids(eta - t)[0]


@with_partials(
    _share_gap,
    _residual_slope,
    lambda y, eta, t: _scaled_log_ratio_slope(y, eta, t) - _residual_slope(y, eta, t),
)
def _shortfall(y: Array, eta: Array, t: Array) -> Array:
    """θ (log(1 + d) − d)."""
    residual = _residual(y, eta, t)
    far = _scaled_log_ratio(y, eta, t) - residual
    return jnp.where(_is_near(y, eta, t), residual * _series(y, eta, t), far)


@with_partials(
    lambda y, eta, t: (inverse_sum(y, t) - a_share(y, t)) / (y + 1),
    lambda y, eta, t: sigmoids(eta - t)[1],
    _share_gap,
)
def _log_rate(y: Array, eta: Array, t: Array) -> Array:
    """log(p (y + θ)/(y + 1)), which is the log of P(y + 1)/P(y)."""
    theta = jnp.exp(t)
    large_y = jnp.log1p((theta - 1) / (y + 1)) - softpluses(eta - t)[1]
    small_y = eta + _log_ratio(y, eta, t) - jnp.log(y + 1)
    return jnp.where(y > theta + 1, large_y, small_y)


@with_partials(
    lambda y, eta, t: (
        _log_rate(y, eta, t) + remainder_slope(y, t) - remainder_slope(y, jnp.zeros_like(y))
    ),
    _residual,
    lambda y, eta, t: _shortfall(y, eta, t) + remainder_rise(1)(y, t),
)
def _log_negative_binomial(y: Array, eta: Array, t: Array) -> Array:
    # Each log Γ is written as z log z − z + R(z), and the large terms are gathered.
    log_next = jnp.log(y + 1)
    factorial = stirling_error(0, y + 1, log_next) - _STIRLING_ERROR_AT_ONE + log_next / 2
    rest = y * _log_rate(y, eta, t) + remainder_rise(0)(y, t) - factorial
    # At y = 0 the rest is only rounding error, which would hide a tiny μ.
    return _scaled_log_ratio(y, eta, t) + jnp.where(y == 0, 0, rest)


@jax.jit
def log_negative_binomial(y: ArrayLike, log_mu: ArrayLike, log_theta: ArrayLike) -> Array:
    """log of Γ(y + θ)/(Γ(θ) y!) · (μ/(μ + θ))ʸ · (θ/(μ + θ))^θ, Poisson's as θ grows."""
    return _log_negative_binomial(*floats(y, log_mu, log_theta))


@with_partials(
    lambda mu, logit: sigmoids(logit + mu)[0] * sigmoids(logit + mu)[1],
    lambda mu, logit: _inflation_gain(mu, logit) * (sigmoids(logit + mu)[1] - sigmoids(logit)[0]),
)
def _inflation_gain(mu: Array, logit: Array) -> Array:
    """σ(logit + μ) − σ(logit): how much likelier a 0 makes it that the row is inflated."""
    return -jnp.expm1(-mu) * sigmoids(logit + mu)[0] * sigmoids(logit)[1]


@with_partials(lambda mu, logit: -sigmoids(logit + mu)[1], _inflation_gain)
def _log_inflated_zero(mu: Array, logit: Array) -> Array:
    positive = -jnp.expm1(-mu) * sigmoids(logit)[1]  # the chance of y > 0
    likely = positive < 0.5
    # Otherwise the result is log(e^logit + e^−μ) − softplus(logit). One log1p serves both.
    logarithm = jnp.log1p(jnp.where(likely, -positive, jnp.exp(-abs(logit + mu))))
    return logarithm + jnp.where(likely, 0, jnp.maximum(logit, -mu) - softpluses(logit)[0])


@jax.jit
def log_inflated_zero(log_mu: ArrayLike, logit: ArrayLike) -> Array:
    """log(π + (1 − π) e^−μ) with π = σ(logit): the chance of 0 in a zero-inflated Poisson."""
    log_mu, logit = floats(log_mu, logit)
    mu = jnp.exp(jnp.where(log_mu > _LOG_HUGE_MEAN, _LOG_HUGE_MEAN, log_mu))
    return _log_inflated_zero(mu, logit)
