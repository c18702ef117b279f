"""Derivatives of an optimum, to any order, by the implicit function theorem."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..linalg import epsilon
from .newton import exact_root


@jax.custom_jvp
def optimum(problem: Any, point: Array, converged: Array, frame: Array) -> Array:
    """`point`, as the function of `problem` that keeps the gradient zero along `frame`.

    A mask in place of the frame means that the Hessian is too large to form. Where the solver
    has not converged there is no optimum to appeal to, and the derivative is NaN.
    """
    return point


@optimum.defjvp
def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    problem, _, converged, frame = primals
    # The rule calls the function itself, so that it can be differentiated again.
    point = optimum(*primals)
    frozen = lax.stop_gradient((problem, point))

    def hessian_times(vector: Array) -> Array:
        return jax.jvp(problem.gradient, (point,), (vector,))[1]

    def solve(_: Any, vector: Array) -> Array:
        solution = _solve(*frozen, frame, vector)
        # A zero stays zero, so a failed fit that the caller masks out harms no other.
        return jnp.where(converged, solution, jnp.where(vector.any(), jnp.nan, 0))

    push = jax.jvp(lambda problem: problem.gradient(point), (problem,), (tangents[0],))[1]
    return point, -lax.custom_linear_solve(hessian_times, push, solve, symmetric=True)


def _solve(problem: Any, point: Array, frame: Array, vector: Array) -> Array:
    if frame.ndim == 2:
        root = exact_root(problem, point, frame)
        return root @ (vector @ root)
    _, times = jax.linearize(
        lambda moved: frame * problem.gradient(point + frame * moved), 0 * point
    )
    tolerance = epsilon(point) ** 0.75
    return jax.scipy.sparse.linalg.cg(times, frame * vector, tol=tolerance)[0]
