"""What Stirling's formula lacks, S(z) = log Γ(z) − (z − ½) log z + z − ½ log 2π, for z > 0.

S is small and smooth. In its terms, the large parts of several log Γ cancel on paper.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from .tools import total

# S(z) = 1/(12z) − 1/(360z³) + 1/(1260z⁵) − …
_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
# From this z on, the series is exact in float64. A smaller z is moved up by as much.
_SHIFT = 10


@partial(jax.jit, static_argnums=0)
def stirling_error(n: int, z: Array, log_z: Array) -> Array:
    """zⁿ times the nth derivative of S. It is not to be differentiated: ask for n + 1."""
    small = z < _SHIFT
    series = _series(n, jnp.where(small, z + _SHIFT, z))
    return jnp.where(small, _shifted_down(n, z, log_z, series), series)


def _series(n: int, z: Array) -> Array:
    """zⁿ times the nth derivative of the series."""
    first, *rest = [(-1) ** n * math.perm(2 * k + n, n) * c for k, c in enumerate(_SERIES)]
    square = z * z
    tail = rest.pop() / square  # every n would share a 1/z²
    while rest:
        tail = (tail + rest.pop()) / square
    return first / z + tail / z  # a last division with two readers would get its own loop


def _shifted_down(n: int, z: Array, log_z: Array, at_end: Array) -> Array:
    """`stirling_error` at z, from its value at z + 10.

    S(z) − S(z + 10) is the error of the trapezoid rule for ∫ log, from z in ten unit steps.
    """
    inner, end = [z + step for step in range(1, _SHIFT)], z + _SHIFT
    if n == 0:
        log_ratio = jnp.log(1 + z / _SHIFT) + math.log(_SHIFT) - log_z
        product = math.prod(inner) / end ** (_SHIFT - 1)
        return at_end + (z + 0.5) * log_ratio - _SHIFT - jnp.log(product)
    factor, reciprocals = (-1) ** n * math.factorial(n - 1), total([1 / x**n for x in inner])
    # The end points of the trapezoid rule, less the integral, gathered by end point.
    lower = 0.5 - z * (jnp.log(end) - log_z if n == 1 else 1 / (n - 1))
    upper = 0.5 if n == 1 else 0.5 + end / (n - 1)
    return factor * lower + z**n * (factor * reciprocals + (factor * upper + at_end) / end**n)
