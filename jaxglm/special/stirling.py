"""What Stirling's formula lacks, S(z) = log Γ(z) − (z − ½) log z + z − ½ log 2π, for z > 0.

S is small and smooth. In its terms, the large parts of several log Γ cancel on paper.
"""

import math
from functools import cache

import jax.numpy as jnp
from jax import Array

from .tools import Function, total, with_partials

# S(z) = 1/(12z) − 1/(360z³) + …, by the power of 1/z.
_SERIES = {1: 1 / 12, 3: -1 / 360, 5: 1 / 1260, 7: -1 / 1680, 9: 1 / 1188}
_SERIES |= {11: -691 / 360360, 13: 1 / 156}
# From here on the series is exact in float64. A smaller z is moved up by as much.
_SHIFT = 10


@cache
def stirling_error(order: int) -> Function:
    """zⁿ times the nth derivative of S at z, for n = `order`, as a function of log z."""

    def slope(log_z: Array) -> Array:
        following = stirling_error(order + 1)(log_z)
        return following + order * scaled_derivative(log_z) if order else following

    @with_partials(slope)
    def scaled_derivative(log_z: Array) -> Array:
        z = jnp.exp(log_z)
        small = z < _SHIFT
        shifted = jnp.where(small, z + _SHIFT, z)
        series = _series(order, shifted)
        moved = series * (z / shifted) ** order + shifted * _shift_change(order, z, log_z)
        return jnp.where(small, moved, series) / shifted

    return scaled_derivative


def _series(order: int, z: Array) -> Array:
    """zⁿ⁺¹ times the nth derivative of the series."""
    terms = [(-1) ** order * math.perm(power + order - 1, order) * c for power, c in _SERIES.items()]
    square = z * z
    result = terms.pop() / square
    while len(terms) > 1:
        result = (result + terms.pop()) / square  # a shared 1/z² would cost a loop
    return result + terms.pop()


def _shift_change(order: int, z: Array, log_z: Array) -> Array:
    """zⁿ times the nth derivative of S(z) − S(z + 10).

    That difference is the error of the trapezoid rule for ∫ log, from z in ten unit steps.
    """
    end = z + _SHIFT
    inner = [z + step for step in range(1, _SHIFT)]
    if order == 0:
        product = math.prod(inner) / end ** (_SHIFT - 1)
        return (z + 0.5) * (jnp.log(end) - log_z) - _SHIFT - jnp.log(product)
    trapezoid = total([(z / point) ** order for point in inner]) + (1 + (z / end) ** order) / 2
    if order == 1:
        return z * (jnp.log(end) - log_z) - trapezoid
    integral = z * (1 - (z / end) ** (order - 1)) / (order - 1)
    return (-1) ** order * math.factorial(order - 1) * (trapezoid - integral)
