"""`minimize` and `root`: the same solvers, on a plain function of any pytree."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Array, PyTree
from ..backend.control import is_traced, pytree, static
from ..backend.linalg import inverse_root, variances
from ..backend.masking import detached
from ..backend.precision import Precision, precision_of
from ..backend.programs import compiled
from ..backend.tracing import Traced, trace
from ..fitting.algorithm import plain_basis
from ..problem.objective import Sums
from ..solvers import newton, search
from ..solvers.choice import Solver, check_solver, complaint, history_for, rules_for, trimmed
from ..solvers.descent import Descent, GradientDescent, Stepper, descend, judged
from ..solvers.implicit import optimum
from ..solvers.lbfgs import LBFGS, LimitedMemory
from ..solvers.newton import Newton
from ..solvers.search import History, Solution
from ..status import FitWarning, Status, first_status


@pytree
class Result:
    """A minimum or a root. At a minimum, `cov` and `se` read the function as a summed NLL.

    `params` and `se` have the structure of `x0`, and `cov` is square in its flattened order.
    """

    params: PyTree
    value: PyTree
    status: PyTree
    n_iter: PyTree
    history: History | None
    cov: PyTree
    se: PyTree

    @property
    def converged(self) -> PyTree:
        return self.status == Status.CONVERGED


def minimize(
    fn: Callable[..., PyTree],
    x0: PyTree,
    *,
    args: tuple[PyTree, ...] = (),
    solver: Solver | None = None,
) -> Result:
    """Minimise the scalar `fn(x, *args)` from `x0`, which is any pytree of numbers."""
    return _solve(fn, x0, args, solver, is_root=False)


def root(
    fn: Callable[..., PyTree],
    x0: PyTree,
    *,
    args: tuple[PyTree, ...] = (),
    solver: Solver | None = None,
) -> Result:
    """Solve `fn(x, *args) = 0` from `x0`. The loss in `value` and `history` is ½‖fn‖²."""
    return _solve(fn, x0, args, solver, is_root=True)


@pytree
class _Packing:
    """A pytree as one vector."""

    structure: PyTree = static()
    shapes: tuple[tuple[int, ...], ...] = static()

    def ravel(self, tree: PyTree) -> Array:
        return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)])

    def unravel(self, point: Array) -> PyTree:
        pieces = jnp.split(point, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1])
        return jax.tree.unflatten(self.structure, map(jnp.reshape, pieces, self.shapes))


@pytree
class _Function:
    """A function as a solver's problem. A root is the minimum of ½‖fn‖²."""

    fn: Traced
    packing: _Packing
    is_root: bool = static()

    def output(self, point: Array) -> Array:
        return self.packing.ravel(self.fn(self.packing.unravel(point))).astype(point.dtype)

    def value(self, point: Array) -> Array:
        output = self.output(point)
        return output @ output / 2 if self.is_root else output[0]

    def gradient(self, point: Array) -> Array:
        return jax.grad(self.value)(point)

    def hessian(self, point: Array, basis: Array | None = None) -> Array:
        if self.is_root:
            # With JᵀJ for the Hessian, Newton's step is −J⁻¹f.
            jacobian = jax.jacfwd(self.output)(point)
            matrix = jacobian.T @ jacobian
        else:
            matrix = jax.hessian(self.value)(point)
        return matrix if basis is None else basis.T @ matrix @ basis

    def sums(self, point: Array, hessian: bool = False, basis: Array | None = None) -> Sums:
        value, gradient = jax.value_and_grad(self.value)(point)
        return Sums(value, gradient, self.hessian(point, basis) if hessian else None)


# Past this many parameters only Newton's method forms a Hessian, so the others give no `cov`.
_MOST_FOR_COV = 5000


def _solve(
    fn: PyTree, x0: PyTree, args: tuple[PyTree, ...], chosen: Solver | None, is_root: bool
) -> Result:
    solver = check_solver(chosen)
    if isinstance(solver, GradientDescent) and solver.batch_size is not None:
        raise ValueError("solver: a plain function has no rows, so batch_size must be None")
    precision = precision_of(x0, args)
    start, problem, method = _prepare(precision, fn, x0, args, solver, is_root)
    if is_traced(problem, method) and not precision.traced:
        precision = precision_of(x0, args, settings=(problem, method))
        start, problem, method = _prepare(precision, fn, x0, args, solver, is_root)
    with precision.scope():
        result = precision.deliver(_run(method, problem, start))
    if precision.traced:
        return result
    status, n_iter = Status(int(result.status)), int(result.n_iter)
    if message := complaint(status, n_iter, solver):
        warnings.warn(message, FitWarning, stacklevel=3)
    return replace(result, status=status, n_iter=n_iter, history=trimmed(result.history, n_iter))


def _prepare(
    precision: Precision,
    fn: PyTree,
    x0: PyTree,
    args: tuple[PyTree, ...],
    solver: Solver,
    is_root: bool,
) -> tuple[PyTree, _Function, Newton | LBFGS | Descent]:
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
        traced = trace(lambda x: fn(x, *fresh(args)), start, lift_numbers=True)
        shapes = [leaf.shape for leaf in jax.tree.leaves(jax.eval_shape(traced, start))]
        if is_root and sum(map(math.prod, shapes)) != size:
            raise ValueError(f"fn must return as many numbers as x0 has ({size}), not {shapes}")
        if not is_root and shapes != [()]:
            raise ValueError(f"fn must return a scalar, not shapes {shapes}")
        packing = _Packing(structure, tuple(leaf.shape for leaf in leaves))
        method = solver.traced(start) if isinstance(solver, GradientDescent) else solver
    return start, _Function(traced, packing, is_root), method


@compiled
def _run(solver: Newton | LBFGS | Descent, problem: _Function, x0: PyTree) -> Result:
    packing = problem.packing
    point = packing.ravel(x0)
    free = np.ones(len(point), bool)
    has_hessian = isinstance(solver, Newton) or len(point) <= _MOST_FOR_COV
    if isinstance(solver, Descent):
        solution = descend(Stepper(solver, packing, free), problem, point)
        solution = judged(problem, rules_for(None, point, free), point, solution, has_hessian)
        point = solution.point
    else:
        solution = _search(solver, *detached((problem, point)), has_hessian)
        basis = plain_basis(free, point.dtype, has_hessian)
        point = optimum(problem, solution.point, solution.status == Status.CONVERGED, basis)
    cov = se = None
    if has_hessian and not problem.is_root:
        factor = inverse_root(problem.hessian(point), free)
        cov, se = factor @ factor.T, packing.unravel(jnp.sqrt(variances(factor)))
    history = solution.history
    if history is not None:
        history = History(jax.vmap(packing.unravel)(history.params), history.loss)
    value = problem.value(point)
    status = first_status(
        (problem.is_root & (value == 0), Status.CONVERGED), otherwise=solution.status
    )
    return Result(packing.unravel(point), value, status, solution.n_iter, history, cov, se)


def _search(
    solver: Newton | LBFGS, problem: _Function, point: Array, has_hessian: bool
) -> Solution:
    rules, history = rules_for(solver, point, np.ones(len(point), bool)), history_for(solver, point)
    if isinstance(solver, Newton):
        method = newton.Textbook(rules) if solver.exact else newton.Damped(rules)
        return search.run(method, problem, newton.start(point, rules.free, history)).solution
    limited = LimitedMemory(rules, jnp.ones_like(point), solver.memory)
    ended = search.run(limited, problem, limited.start(point, history))
    return newton.confirmed(problem, rules, ended) if has_hessian else ended.solution
