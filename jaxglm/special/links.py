"""Inverse links and their logarithms."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .tools import floats, polynomial

Pair = tuple[Array, Array]

_ATANH = [2 / (2 * k + 3) for k in range(16)]


@jax.custom_jvp
@jax.jit
def sigmoids(x: Array) -> Pair:
    """σ(x) and σ(−x). Whatever is built on them shares the one exp(−|x|)."""
    small = jnp.exp(-abs(x))
    large = 1 / (1 + small)
    return jnp.where(x > 0, large, small * large), jnp.where(x > 0, small * large, large)


@sigmoids.defjvp
def _sigmoids_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    p, q = sigmoids(*primals)
    change = p * q * tangents[0]
    return (p, q), (change, -change)


@jax.custom_jvp
@jax.jit
def softpluses(x: Array) -> Pair:
    """softplus(x) and softplus(−x)."""
    # log(1 + e) = 2 atanh(s) with s ≤ 1/3, and that series takes half the time of XLA's log1p.
    # Its first term 2s is written as e − se, so that the rounding of s hardly shows.
    small = jnp.exp(-abs(x))
    s = small / (2 + small)
    excess = small - s * (small - s * s * polynomial(s * s, _ATANH))
    return jnp.maximum(x, 0) + excess, jnp.maximum(-x, 0) + excess


@softpluses.defjvp
def _softpluses_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    p, q = sigmoids(*primals)
    return softpluses(*primals), (p * tangents[0], -q * tangents[0])


@jax.jit
def sigmoid(x: ArrayLike) -> Array:
    """1 / (1 + e⁻ˣ)."""
    return sigmoids(*floats(x))[0]


@jax.jit
def softplus(x: ArrayLike) -> Array:
    """log(1 + eˣ)."""
    return softpluses(*floats(x))[0]


@jax.jit
def log_sigmoid(x: ArrayLike) -> Array:
    """log σ(x) = −log(1 + e⁻ˣ)."""
    return -softpluses(*floats(x))[1]


@jax.jit
def log_softplus(x: ArrayLike) -> Array:
    """log log(1 + eˣ)."""
    (x,) = floats(x)
    far = x < -5
    series = (0, -1 / 2, 5 / 24, -1 / 8, 251 / 2880, -19 / 288, 19087 / 362880, -751 / 17280)
    tail = x + polynomial(jnp.exp(jnp.where(far, x, -5.0)), series)
    return jnp.where(far, tail, jnp.log(jnp.where(far, 1, softplus(x))))


@jax.jit
def log_softmax(logits: ArrayLike) -> Array:
    """xⱼ − log Σ exp(x), along the last axis."""
    (logits,) = floats(logits)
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
def log1mexp(x: ArrayLike) -> Array:
    """log(1 − e⁻ˣ) for x ≥ 0, and NaN below."""
    return _log1mexp(*floats(x))


@jax.jit
def log1mexpexp(x: ArrayLike) -> Array:
    """log(1 − exp(−eˣ)), the log probability under the complementary log-log link."""
    (x,) = floats(x)
    far = x < -2
    t = jnp.exp(jnp.where(x > 10, 10.0, x))  # beyond 10 the result has underflowed
    small = jnp.where(far, t, 0)
    series = (0, 1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800, 1 / 479001600)
    tail = x - small / 2 + polynomial(small**2, series)
    return jnp.where(far, tail, log1mexp(jnp.where(far, 1, t)))


@jax.jit
def log_cauchy_cdf(x: ArrayLike) -> Array:
    """log(½ + arctan(x)/π)."""
    (x,) = floats(x)
    beyond = jnp.arctan2(1, jnp.where(x > 0, x, -x)) / math.pi
    return jnp.where(x > 0, jnp.log1p(-beyond), jnp.log(beyond))
