"""`minimize` and `root`: the same solvers, on a plain function of any pytree."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..backend.control import is_traced, pytree, static
from ..backend.linalg import inverse_root, variances
from ..backend.precision import Precision, precision_of
from ..backend.tracing import Traced, trace
from ..problem.objective import Sums
from ..solvers import newton, search
from ..solvers.choice import Solver, check_solver, complaint, rules_for, trail_for, trimmed
from ..solvers.descent import Descent, GradientDescent, descend
from ..solvers.implicit import optimum
from ..solvers.lbfgs import LBFGS, Limited
from ..solvers.newton import Newton
from ..solvers.search import History, Solution
from ..status import FitWarning, Status


@pytree
class Result:
    """A minimum or a root. At a minimum, `cov` and `se` read the function as a summed NLL.

    `params` and `se` have the structure of `x0`, and `cov` is square in its flattened order.
    """

    params: Any
    value: Any
    status: Any
    n_iter: Any
    history: History | None
    cov: Any
    se: Any

    @property
    def converged(self) -> Any:
        return self.status == Status.CONVERGED


def minimize(
    fn: Callable[..., Any], x0: Any, *, args: tuple[Any, ...] = (), solver: Solver | None = None
) -> Result:
    """Minimise the scalar `fn(x, *args)` from `x0`, which is any pytree of numbers."""
    return _solve(fn, x0, args, solver, is_root=False)


def root(
    fn: Callable[..., Any], x0: Any, *, args: tuple[Any, ...] = (), solver: Solver | None = None
) -> Result:
    """Solve `fn(x, *args) = 0` from `x0`. The loss in `value` and `history` is ½‖fn‖²."""
    return _solve(fn, x0, args, solver, is_root=True)


@pytree
class _Layout:
    """A pytree as one vector."""

    structure: Any = static()
    shapes: tuple[tuple[int, ...], ...] = static()

    def ravel(self, tree: Any) -> Array:
        return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)])

    def unravel(self, point: Array) -> Any:
        pieces = jnp.split(point, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1])
        return jax.tree.unflatten(self.structure, map(jnp.reshape, pieces, self.shapes))


@pytree
class _Function:
    """A function as a solver's problem. A root is the minimum of ½‖fn‖²."""

    fn: Traced
    layout: _Layout
    is_root: bool = static()

    def output(self, point: Array) -> Array:
        return self.layout.ravel(self.fn(self.layout.unravel(point))).astype(point.dtype)

    def value(self, point: Array) -> Array:
        output = self.output(point)
        return output @ output / 2 if self.is_root else output[0]

    def gradient(self, point: Array) -> Array:
        return jax.grad(self.value)(point)

    def hessian(self, point: Array, frame: Array | None = None) -> Array:
        if self.is_root:
            # With JᵀJ for the Hessian, Newton's step is −J⁻¹f.
            jacobian = jax.jacfwd(self.output)(point)
            matrix = jacobian.T @ jacobian
        else:
            matrix = jax.hessian(self.value)(point)
        return matrix if frame is None else frame.T @ matrix @ frame

    def sums(self, point: Array, hessian: bool = False) -> Sums:
        return Sums(
            *jax.value_and_grad(self.value)(point), self.hessian(point) if hessian else None
        )


# Past this many parameters only Newton's method forms a Hessian, so the others give no `cov`.
_MOST_FOR_COV = 5000


def _solve(fn: Any, x0: Any, args: tuple[Any, ...], chosen: Solver | None, is_root: bool) -> Result:
    solver = check_solver(chosen)
    if isinstance(solver, GradientDescent) and solver.batch_size is not None:
        raise ValueError("solver: a plain function has no rows, so batch_size must be None")
    precision = precision_of(x0, args)
    start, problem, method = _prepare(precision, fn, x0, args, solver, is_root)
    if is_traced(problem, method) and not precision.traced:
        precision = precision_of(x0, args, settings=(problem, method))
        start, problem, method = _prepare(precision, fn, x0, args, solver, is_root)
    with precision.scope():
        settings = None if isinstance(solver, GradientDescent) else solver
        result = precision.deliver(_run(settings, method, problem, start))
    if precision.traced:
        return result
    status, n_iter = Status(int(result.status)), int(result.n_iter)
    if message := complaint(status, n_iter, solver):
        warnings.warn(message, FitWarning, stacklevel=3)
    return replace(result, status=status, n_iter=n_iter, history=trimmed(result.history, n_iter))


def _prepare(
    precision: Precision, fn: Any, x0: Any, args: tuple[Any, ...], solver: Solver, is_root: bool
) -> tuple[Any, _Function, Descent | None]:
    is_numbers = isinstance(x0, list) and all(isinstance(item, int | float) for item in x0)
    with precision.scope():
        start = jax.tree.map(precision.cast, np.array(x0, float) if is_numbers else x0)
        leaves, structure = jax.tree.flatten(start)
        size = sum(leaf.size for leaf in leaves)
        if not size or not (is_traced(start) or all(np.isfinite(leaf).all() for leaf in leaves)):
            raise ValueError(f"x0 must hold at least one number, and only finite ones, not {x0!r}")
        # NumPy arguments become constants that `fn` can index with traced values.
        fresh = partial(
            jax.tree.map, lambda a: jnp.array(a.view()) if isinstance(a, np.ndarray) else a
        )
        traced = trace(lambda x: fn(x, *fresh(args)), start)
        shapes = [leaf.shape for leaf in jax.tree.leaves(jax.eval_shape(traced, start))]
        if is_root and sum(map(math.prod, shapes)) != size:
            raise ValueError(f"fn must return as many numbers as x0 has ({size}), not {shapes}")
        if not is_root and shapes != [()]:
            raise ValueError(f"fn must return a scalar, not shapes {shapes}")
        layout = _Layout(structure, tuple(leaf.shape for leaf in leaves))
        method = solver.traced(start) if isinstance(solver, GradientDescent) else None
    return start, _Function(traced, layout, is_root), method


@partial(jax.jit, static_argnums=0)
def _run(
    solver: Newton | LBFGS | None, descent: Descent | None, problem: _Function, x0: Any
) -> Result:
    layout = problem.layout
    point = layout.ravel(x0)
    free = jnp.ones(len(point), bool)
    has_hessian = isinstance(solver, Newton) or len(point) <= _MOST_FOR_COV
    rules = replace(rules_for(solver, point, free), has_hessian=has_hessian)
    if solver is None:
        assert descent is not None
        solution = descend(descent, problem, layout, rules, point)
        point = solution.point
    else:
        solution = _search(solver, *lax.stop_gradient((problem, rules, point)))
        frame = jnp.eye(len(point), dtype=point.dtype) if has_hessian else jnp.ones_like(point)
        point = optimum(problem, solution.point, solution.status == Status.CONVERGED, frame)
    cov = se = None
    if has_hessian and not problem.is_root:
        factor = inverse_root(problem.hessian(point), free)
        cov, se = factor @ factor.T, layout.unravel(jnp.sqrt(variances(factor)))
    history = solution.history
    if history is not None:
        history = History(jax.vmap(layout.unravel)(history.params), history.loss)
    value = problem.value(point)
    status = jnp.where(problem.is_root & (value == 0), jnp.int32(Status.CONVERGED), solution.status)
    return Result(layout.unravel(point), value, status, solution.n_iter, history, cov, se)


def _search(solver: Newton | LBFGS, problem: _Function, rules: Any, point: Array) -> Solution:
    history = trail_for(solver, point)
    if isinstance(solver, Newton):
        method = newton.Exact(rules) if solver.exact else newton.Plain(rules)
        return search.run(method, problem, newton.start(point, rules.free, history)).solution
    limited = Limited(rules, jnp.ones_like(point), solver.memory)
    return newton.confirmed(
        problem, rules, search.run(limited, problem, limited.start(point, history))
    )
