"""Derivatives of an optimum, to any order, by the implicit function theorem."""

from functools import partial
from typing import Any

import jax
from jax import Array, lax

from ..backend.linalg import epsilon
from ..backend.masking import guarded, sparse_jvp
from .newton import exact_root


def optimum(problem: Any, point: Array, converged: Array, frame: Array) -> Array:
    """`stationary`, with NaN derivatives where the solver has found no optimum to appeal to."""
    return guarded(converged, stationary, problem, point, frame)


@jax.custom_jvp
def stationary(problem: Any, point: Array, frame: Array) -> Array:
    """`point`, as the function of `problem` that keeps the gradient zero along `frame`.

    A mask in place of the frame means that the Hessian is too large to form.
    """
    return point


@partial(stationary.defjvp, symbolic_zeros=True)
@jax.default_matmul_precision("highest")  # a rule is traced after the call's scope has ended
def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    problem, _, frame = primals
    # The rule calls the function itself, so that it can be differentiated again.
    point = stationary(*primals)
    frozen = lax.stop_gradient((problem, point))

    def hessian_times(vector: Array) -> Array:
        return jax.jvp(problem.gradient, (point,), (vector,))[1]

    def solve(_: Any, vector: Array) -> Array:
        return _solve(*frozen, frame, vector)

    push = sparse_jvp(lambda problem: problem.gradient(point), (problem,), tangents[:1])[1]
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
