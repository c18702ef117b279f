"""Split a derivative into the terms that a person could drop from it.

By the chain rule a derivative is a sum over paths through the function's operations. Holding
one intermediate value constant removes the paths through it, and those make up one term.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from ..backend.arrays import Array
from .jaxprs import bind, interpret
from .matching import Explanation, coefficients, number
from .report import Finding
from .trial import Sample


def pieces(fn: Callable[..., Array], order: int, *arguments: np.ndarray) -> np.ndarray:
    """Terms of `fn`'s derivative in its first argument, as (terms, points, entries).

    `arguments` have a first axis for the points. For order 0 the terms are `fn`'s own values.
    """
    closed = jax.make_jaxpr(jax.grad(fn) if order == 2 else fn)(*(a[0] for a in arguments))

    def run(held: Array, *inputs: Array) -> tuple[Array, Array]:
        seen: list[Array] = []

        def hold(value: Array) -> Array:
            if not jnp.issubdtype(jnp.result_type(value), jnp.floating):
                return value
            seen.append(jnp.sum(value))
            return jnp.where(held == len(seen) - 1, lax.stop_gradient(value), value)

        def apply(eqn: core.JaxprEqn, values: list[Array]) -> list[Array]:
            return [hold(value) for value in bind(eqn, values)]

        return interpret(closed.jaxpr, closed.consts, inputs, apply)[0], jnp.array(seen)

    count = sum(len(eqn.outvars) for eqn in closed.jaxpr.eqns)

    def split(*inputs: Array) -> Array:
        if order == 0:
            values = run(jnp.array(-1), *inputs)[1]
            return jnp.concatenate([values, -values])[:, None]
        slope = jax.jacfwd(lambda *a: run(*a)[0], argnums=1)
        slopes = jax.vmap(lambda held: slope(held, *inputs).ravel())(jnp.arange(-1, count))
        return slopes[0] - slopes[1:]

    return np.asarray(jax.jit(jax.vmap(split, out_axes=1))(*arguments))


def altered_term(table: Sample, terms: np.ndarray) -> Explanation | None:
    """The term that the formula lacks or miscounts, if one explains it."""
    matches = []
    for term in terms:
        if found := coefficients(table, table.right, term):
            scale, share = found[0], 1 + found[1] / found[0]
            if abs(share - round(2 * share) / 2) < 1e-4 or abs(abs(scale) - 1) < 1e-5:
                matches.append((share, scale, term))
        elif (found := coefficients(table, term)) and coefficients(table, table.right) is None:
            matches.append((0, found[0], table.right - term))
    if not matches:
        return None
    # A wrong sign on one term is also a wrong sign on the other: prefer no factor overall.
    share, scale, term = min(matches, key=lambda m: (abs(m[1] - 1) > 1e-5, abs(m[0])))
    if abs(share) < 1e-4:
        fault = "lacks one of its terms"
    elif abs(share + 1) < 1e-4:
        fault = "has the wrong sign on one of its terms"
    else:
        fault = f"has {number(share)} times one of its terms"
    message = f"yours {fault}. Differentiate each term, and each factor of a product, in turn."
    return Explanation(Finding("missing_term", message), scale)
