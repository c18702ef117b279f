"""Pieces to write an NLL with: accurate far into the tails, through the second derivative.

Each is compiled under its own name, which is how it appears in a jaxpr. Where a function has
two branches, the input of the idle one is masked, since a NaN there would reach the gradient.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erfc
from numpy.polynomial.polynomial import polydiv

__all__ = [
    "gammaln_exp",
    "log1mexp",
    "log1mexpexp",
    "log_cauchy_cdf",
    "log_gamma_ratio",
    "log_inflated_zero",
    "log_ndtr",
    "log_negative_binomial",
    "log_sigmoid",
    "log_softmax",
    "log_softplus",
    "scaled_log1p",
    "sigmoid",
    "softplus",
    "xexpy",
    "xlog1mexp",
    "xlogy",
]


def _floats(*values: Any) -> list[Array]:
    dtype = jnp.result_type(float, *values)
    return [jnp.asarray(value, dtype) for value in values]


def _series(x: Array, coefficients: Sequence[float]) -> Array:
    """c₀ + c₁x + c₂x² + …, with the coefficients as literals."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@jax.custom_jvp
def _sigmoids(x: Array) -> tuple[Array, Array]:
    """σ(x) and σ(−x). Whatever is built on them shares the one exp(−|x|)."""
    small = jnp.exp(-abs(x))
    large = 1 / (1 + small)
    return jnp.where(x > 0, large, small * large), jnp.where(x > 0, small * large, large)


@_sigmoids.defjvp
def _sigmoids_jvp(primals: Any, tangents: Any) -> Any:
    p, q = _sigmoids(*primals)
    change = p * q * tangents[0]
    return (p, q), (change, -change)


@jax.custom_jvp
def _softpluses(x: Array) -> tuple[Array, Array]:
    """softplus(x) and softplus(−x)."""
    excess = jnp.log1p(jnp.exp(-abs(x)))
    return jnp.maximum(x, 0) + excess, jnp.maximum(-x, 0) + excess


@_softpluses.defjvp
def _softpluses_jvp(primals: Any, tangents: Any) -> Any:
    p, q = _sigmoids(*primals)
    return _softpluses(*primals), (p * tangents[0], -q * tangents[0])


@jax.jit
def sigmoid(x: Any) -> Array:
    """1 / (1 + e⁻ˣ)."""
    return _sigmoids(*_floats(x))[0]


@jax.jit
def softplus(x: Any) -> Array:
    """log(1 + eˣ)."""
    return _softpluses(*_floats(x))[0]


@jax.jit
def log_sigmoid(x: Any) -> Array:
    """log σ(x) = −log(1 + e⁻ˣ)."""
    return -_softpluses(*_floats(x))[1]


@jax.jit
def log_softplus(x: Any) -> Array:
    """log log(1 + eˣ)."""
    far = x < -5
    series = (0, -1 / 2, 5 / 24, -1 / 8, 251 / 2880, -19 / 288, 19087 / 362880, -751 / 17280)
    tail = x + _series(jnp.exp(jnp.where(far, x, -5.0)), series)
    return jnp.where(far, tail, jnp.log(jnp.where(far, 1, softplus(x))))


@jax.jit
def log_softmax(logits: Any) -> Array:
    """xⱼ − log Σ exp(x), along the last axis."""
    (logits,) = _floats(logits)
    classes = jnp.arange(logits.shape[-1])
    is_largest = logits == lax.stop_gradient(logits).max(-1, keepdims=True)
    top = classes == jnp.where(is_largest, classes, len(classes)).min(-1, keepdims=True)
    # The top class is left out of every sum, so that 1 − p is never found by subtraction.
    gaps = jnp.where(top, 0, logits - jnp.where(top, logits, 0).sum(-1, keepdims=True))
    return gaps - jnp.log1p(jnp.where(top, 0, jnp.exp(gaps)).sum(-1, keepdims=True))


@jax.custom_jvp
def _reciprocal_expm1(x: Array) -> Array:
    return 1 / jnp.expm1(x)


_reciprocal_expm1.defjvps(lambda dx, r, x: -r * (1 + r) * dx)


@jax.custom_jvp
def _log1mexp(x: Array) -> Array:
    return jnp.where(x < math.log(2), jnp.log(-jnp.expm1(-x)), jnp.log1p(-jnp.exp(-x)))


_log1mexp.defjvps(lambda dx, _, x: _reciprocal_expm1(x) * dx)


@jax.jit
def log1mexp(x: Any) -> Array:
    """log(1 − e⁻ˣ) for x ≥ 0, and NaN below."""
    return _log1mexp(*_floats(x))


@jax.jit
def log1mexpexp(x: Any) -> Array:
    """log(1 − exp(−eˣ)), the log probability under the complementary log-log link."""
    far = x < -2
    t = jnp.exp(jnp.where(x > 10, 10.0, x))  # beyond 10 the result has underflowed
    small = jnp.where(far, t, 0)
    series = (0, 1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800, 1 / 479001600)
    tail = x - small / 2 + _series(small**2, series)
    return jnp.where(far, tail, log1mexp(jnp.where(far, 1, t)))


def _normal_tail(x: Array) -> tuple[Array, Array, Array]:
    """log Φ(x), its slope λ = φ(x)/Φ(x), and x + λ, which cancels as x falls."""
    z = abs(x)
    log_density = -z * z / 2 - math.log(2 * math.pi) / 2
    beyond = erfc(z / math.sqrt(2)) / 2
    slope = jnp.exp(log_density) / jnp.where(x > 0, 1 - beyond, beyond)
    near = jnp.where(x > 0, jnp.log1p(-beyond), jnp.log(beyond)), slope, x + slope
    # Φ(−z) = φ(z)/z · (1 − (1 − 3/z² + 15/z⁴ − …)/z²)
    series = _series(-1 / (z * z), [float(math.prod(range(1, 2 * n, 2))) for n in range(1, 15)])
    gap = series / (z - series / z)
    far = log_density - jnp.log(z + gap), z + gap, gap
    is_far = x < (-12 if x.dtype == jnp.float64 else -6)
    return jax.tree.map(lambda a, b: jnp.where(is_far, a, b), far, near)


_normal = jax.custom_jvp(_normal_tail)


@_normal.defjvp
def _normal_jvp(primals: Any, tangents: Any) -> Any:
    (_, slope, gap), (dx,) = (values := _normal(*primals)), tangents
    return values, (slope * dx, -slope * gap * dx, (1 - slope * gap) * dx)


@jax.jit
def log_ndtr(x: Any) -> Array:
    """log Φ(x), of the standard normal distribution function."""
    return _normal(*_floats(x))[0]


@jax.jit
def log_cauchy_cdf(x: Any) -> Array:
    """log(½ + arctan(x)/π)."""
    beyond = jnp.arctan2(1, jnp.where(x > 0, x, -x)) / math.pi
    return jnp.where(x > 0, jnp.log1p(-beyond), jnp.log(beyond))


def _at_pole(x: Array, y: Array) -> Array:
    """Whether x is 0 while y is so near 0 that 1/y², in the curvature, may overflow."""
    return (x == 0) & (y >= 0) & (y < float(jnp.finfo(y.dtype).tiny) ** 0.25)


@jax.jit
def xlogy(x: Any, y: Any) -> Array:
    """x log y. It is 0 at x = y = 0, with finite derivatives, and NaN for y < 0 at every x."""
    x, y = _floats(x, y)
    return x * jnp.log(jnp.where(_at_pole(x, y), 1, y))


@jax.jit
def xlog1mexp(x: Any, y: Any) -> Array:
    """x log(1 − e⁻ʸ), with the edge cases of `xlogy`."""
    x, y = _floats(x, y)
    return x * log1mexp(jnp.where(_at_pole(x, y), 1, y))


@jax.jit
def xexpy(x: Any, y: Any) -> Array:
    """x eʸ. It is 0 at x = 0, with finite derivatives, even where eʸ overflows."""
    x, y = _floats(x, y)
    overflows = y > math.log(jnp.finfo(y.dtype).max) - 1
    return x * jnp.exp(jnp.where((x == 0) & overflows, 0, y))


_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
# What Stirling's formula lacks at 1/r, less what it lacks at 10, over r − 1/10.
_STIRLING_FROM_TEN = polydiv([term for c in _STIRLING for term in (0, c)], [-0.1, 1])[0].tolist()


def _stirling_error(reciprocal: Array) -> Array:
    """a times what Stirling's formula lacks of log Γ(a), given 1/a for a ≥ 10."""
    return _series(reciprocal**2, _STIRLING)


def _log_factorial(x: Array) -> Array:
    """log Γ(1 + x) for x ≥ 0, in terms whose derivatives cost far less than those of `gammaln`."""
    small = x < 9
    # log Γ(10 + w) − log Γ(10), which is exactly 0 at w = 0.
    w = jnp.where(small, x, x - 9)
    r = 1 / (w + 10)
    rise = (w + 9.5) * jnp.log(1 + w / 10) + w * (math.log(10) - 1)
    rise -= w * r / 10 * _series(r, _STIRLING_FROM_TEN)
    # (1 + x)(2 + x)…(9 + x)/9!, with its factors in pairs.
    x = jnp.where(small, x, 0)
    t = x * (x + 10)
    steps = (1 + t / 9) * (1 + t / 16) * (1 + t / 21) * (1 + t / 24) * (1 + x / 5)
    return rise + jnp.where(small, -jnp.log(steps), math.lgamma(10))


@jax.jit
def gammaln_exp(x: Any) -> Array:
    """log Γ(eˣ)."""
    return _log_factorial(jnp.exp(x)) - x


_SMALL = 0.03  # the ratio below which `_log1p_shortfall` is exact


def _log1p_shortfall(r: Array) -> Array:
    """log(1 + r)/r − 1 for a small r."""
    return _series(-r, [0, *(1 / n for n in range(2, 14))])


def _scaled_log1p(x: Array, log_a: Array, less: int) -> Array:
    """a log(1 + x/a) − less · x."""
    r = x * jnp.exp(-log_a)
    small = abs(r) < _SMALL
    near = x * (1 - less + _log1p_shortfall(jnp.where(small, r, 0)))
    return jnp.where(small, near, jnp.exp(jnp.where(small, 0, log_a)) * jnp.log1p(r) - less * x)


@jax.jit
def scaled_log1p(x: Any, log_a: Any) -> Array:
    """a log(1 + x/a), which tends to x as a grows."""
    x, log_a = _floats(x, log_a)
    return _scaled_log1p(x, log_a, less=0)


@jax.jit
def log_gamma_ratio(x: Any, log_a: Any) -> Array:
    """log Γ(a + x) − log Γ(a) − x log a for x ≥ 0, which tends to 0 as a grows."""
    x, log_a = _floats(x, log_a)
    large = log_a > math.log(10)
    r = x * jnp.exp(-log_a)
    a, log_large = jnp.exp(jnp.where(large, 0, log_a)), jnp.where(large, log_a, 0)
    direct = _log_factorial(a + x) - _log_factorial(a) - x * log_a - jnp.log1p(r)
    reciprocal = jnp.exp(-log_large)
    errors = _stirling_error(reciprocal / (1 + r)) / (1 + r) - _stirling_error(reciprocal)
    stirling = _scaled_log1p(x, log_large, less=1) + (x - 0.5) * jnp.log1p(r)
    return jnp.where(large, stirling + reciprocal * errors, direct)


@jax.jit
def log_negative_binomial(y: Any, log_mu: Any, log_theta: Any) -> Array:
    """log of Γ(y + θ)/(Γ(θ) y!) · (μ/(μ + θ))ʸ · (θ/(μ + θ))^θ, Poisson's as θ grows.

    It is one function because its terms cancel each other for a large θ or a large y.
    """
    y, log_mu, log_theta = _floats(y, log_mu, log_theta)
    odds = log_mu - log_theta
    rare = odds < math.log(_SMALL)
    # θ log(1 + μ/θ), in which θ may overflow if μ/θ is small.
    series = 1 + _log1p_shortfall(jnp.exp(jnp.where(rare, odds, 0)))
    zero = jnp.exp(jnp.where(rare, log_mu, log_theta)) * jnp.where(rare, series, softplus(odds))
    # Γ(y + θ) is measured against the gamma function of the larger of the two.
    big = y > jnp.exp(lax.stop_gradient(log_theta))
    log_y = jnp.log(jnp.where(big, y, 1))
    lesser = jnp.where(big, jnp.exp(jnp.where(big, log_theta, 0)), y)
    gammas = log_gamma_ratio(lesser, jnp.where(big, log_y, log_theta)) - _log_factorial(lesser)
    rest = jnp.where(big, (lesser - 1) * log_y + log_theta, 0)
    # y log(μ/(μ + θ)), plus the y log θ that the ratio leaves out if θ is the larger.
    log_share = jnp.where(big | (odds > 0), log_sigmoid(odds), log_mu - softplus(odds))
    return gammas + rest + y * (log_share + jnp.where(~big & (odds > 0), log_theta, 0)) - zero


@jax.jit
def log_inflated_zero(log_mu: Any, logit: Any) -> Array:
    """log(π + (1 − π) e^−μ) with π = σ(logit): the chance of 0 in a zero-inflated Poisson."""
    log_mu, logit = _floats(log_mu, logit)
    unlikely = (log_mu > 0) & (logit < 0)
    complement = log1mexp(jnp.where(unlikely, 1, softplus(logit) - log1mexpexp(log_mu)))
    mu = jnp.exp(jnp.where(log_mu > 30, 30.0, log_mu))  # beyond 30, e^−μ is nothing beside π
    gap = logit + mu
    total = jnp.where(gap > 0, logit, -mu) + softplus(jnp.where(gap > 0, -gap, gap))
    return jnp.where(unlikely, total - softplus(logit), complement)
