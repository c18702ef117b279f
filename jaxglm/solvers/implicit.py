"""Derivatives of an optimum, to any order, by the implicit function theorem."""

from functools import partial

import jax
from jax import lax

from ..backend.arrays import Array, PyTree
from ..backend.masking import guarded, sparse_jvp
from ..backend.tolerances import SOLVE_ERROR
from .newton import exact_root
from .problem import TwiceDifferentiable


def optimum(problem: TwiceDifferentiable, point: Array, converged: Array, basis: Array) -> Array:
    """`stationary`, with NaN derivatives where the solver has found no optimum to appeal to."""
    return guarded(converged, stationary, problem, point, basis)


@jax.custom_jvp
def stationary(problem: TwiceDifferentiable, point: Array, basis: Array) -> Array:
    """`point`, as the function of `problem` that keeps the gradient zero along `basis`.

    A mask in place of the basis means that the Hessian is too large to form.
    """
    return point


@partial(stationary.defjvp, symbolic_zeros=True)
@jax.default_matmul_precision("highest")  # a rule is traced after the call's scope has ended
def _(primals: tuple[PyTree, ...], tangents: tuple[PyTree, ...]) -> tuple[Array, Array]:
    problem, _, basis = primals
    # The rule calls the function itself, so that it can be differentiated again.
    point = stationary(*primals)
    frozen = lax.stop_gradient((problem, point))

    def hessian_times(vector: Array) -> Array:
        return jax.jvp(problem.gradient, (point,), (vector,))[1]

    def solve(_: PyTree, vector: Array) -> Array:
        return _solve(*frozen, basis, vector)

    push = sparse_jvp(lambda problem: problem.gradient(point), (problem,), tangents[:1])[1]
    return point, -lax.custom_linear_solve(hessian_times, push, solve, symmetric=True)


def _solve(problem: TwiceDifferentiable, point: Array, basis: Array, vector: Array) -> Array:
    if basis.ndim == 2:
        root = exact_root(problem, point, basis)
        return root @ (vector @ root)
    _, times = jax.linearize(
        lambda moved: basis * problem.gradient(point + basis * moved), 0 * point
    )
    return jax.scipy.sparse.linalg.cg(times, basis * vector, tol=SOLVE_ERROR(point))[0]
