"""What the special functions are built with.

On a CPU, XLA gives a loop to each division, exp or log that has several readers, and a loop
takes about 12 ms to compile. It copies cheaper operations into every reader. So a long formula
here reads each division once, and ends in a division or in `kept`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

Function = Callable[..., Array]
Factors = Array | tuple[Array, ...]


def floats(*values: ArrayLike) -> list[Array]:
    """The values as arrays of one float type."""
    dtype = jnp.result_type(float, *values)
    return [jnp.asarray(value, dtype) for value in values]


def total(terms: Sequence[Array]) -> Array:
    """The sum of the terms, without the 0 that `sum` starts from."""
    return reduce(operator.add, terms)


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """c₀ + c₁x + c₂x² + …, with the coefficients as literals."""
    result = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        result = (result + coefficient) * x
    return result + coefficients[0]


def with_partials(*partials: Callable[..., Factors]) -> Callable[[Function], Function]:
    """Give a function its partial derivatives, one for each argument and with its signature.

    JAX then never differentiates the body, where an idle branch may overflow or be NaN. It does
    differentiate the partials, for higher orders. One is traced only if its argument varies.
    A partial that may overflow can give its factors, so that a tangent of 0 still gives 0.
    """

    def decorate(body: Function) -> Function:
        function = jax.custom_jvp(jax.jit(body))  # jit, so that all its callers share one trace

        def rule(args: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
            value = function(*args)
            changes = [
                math.prod(jax.tree.leaves(partial(*args)), start=tangent)
                for partial, tangent in zip(partials, tangents, strict=True)
                if not isinstance(tangent, SymbolicZero)
            ]
            return value, jnp.broadcast_to(total(changes), value.shape)

        function.defjvp(rule, symbolic_zeros=True)
        return function

    return decorate


def kept(value: Array) -> Array:
    """The value, which XLA will compute once and not copy into each of its readers."""
    return value / jnp.where(value == value, 1, value)  # XLA would drop a literal 1
