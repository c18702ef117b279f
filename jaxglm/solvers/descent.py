"""Batch, mini-batch and stochastic gradient descent, on optax."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..backend.arrays import NO, YES, Array, PyTree, Scalar, counter, namespace, to_numpy
from ..backend.control import is_traced, pytree, scan, select, static, when
from ..backend.masking import detached
from ..backend.programs import compiled, is_data
from ..backend.tracing import Traced, trace
from ..problem.objective import Objective, Sums
from ..status import Status, first_status
from . import newton
from .problem import Problem
from .search import History, Rules, Solution
from .settings import check_count
from .shuffling import epoch_order

# Rows are fetched this many at a time, since small batches would each wait on memory.
_FETCH = 2048
_UNROLLED_ROWS = 8


@dataclass(frozen=True)
class GradientDescent:
    """A fixed number of epochs of descent, in the user's own coordinates.

    A step uses the mean gradient of its batch, and a short last batch is used too.

    Args:
        rate: A number, a schedule `fn(step)`, or any optax optimiser.
        batch_size: None for batch descent, and 1 for stochastic descent.
        epochs: The number of passes over the rows.
        shuffle: Whether each epoch takes the rows in a new order.
        key: A JAX key, or a seed, for the shuffles.
        history: Record the parameters and the loss after each epoch.
    """

    rate: PyTree
    _: KW_ONLY
    batch_size: int | None = None
    epochs: int = 100
    shuffle: bool = True
    key: PyTree = 0
    history: bool = False

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs, least=0)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        rate = self.rate
        if callable(rate) or hasattr(rate, "init") or is_traced(rate):
            return
        if np.ndim(rate) or np.asarray(rate).dtype.kind not in "iuf" or not 0 < rate < math.inf:
            raise ValueError(
                f"rate must be a positive number, a schedule or an optax optimiser, not {rate!r}"
            )

    def traced(self, params: PyTree) -> "Descent":
        """The solver as a pytree, for parameters of this structure."""
        import optax

        rate = self.rate
        if hasattr(rate, "init"):
            optimiser = optax.with_extra_args_support(rate)
        elif callable(rate):
            optimiser = optax.sgd(rate)
        else:
            # An array, so that another rate is another argument, not another program.
            dtype = jax.tree.leaves(params)[0].dtype
            rates = rate.astype(dtype)[None] if is_traced(rate) else np.array([rate], dtype)
            optimiser = optax.sgd(lambda _: jnp.asarray(rates)[0])

        def update(gradient: PyTree, state: PyTree, params: PyTree, value: Array) -> PyTree:
            return optimiser.update(gradient, state, params, value=value, grad=gradient)

        value = jax.ShapeDtypeStruct((), jax.tree.leaves(params)[0].dtype)
        key = jax.random.key(self.key) if isinstance(self.key, int | np.integer) else self.key
        return Descent(
            trace(optimiser.init, params),
            trace(update, params, jax.eval_shape(optimiser.init, params), params, value),
            key,
            self.batch_size,
            self.epochs,
            self.shuffle,
            self.history,
        )


@pytree
class Descent:
    """`GradientDescent`, with its optimiser traced."""

    init: Traced
    update: Traced
    key: Array
    batch_size: int | None = static()
    epochs: int = static()
    shuffle: bool = static()
    history: bool = static()


class Packing(Protocol):
    """Turns a point into the optimiser's pytree and back."""

    def unravel(self, point: Array) -> PyTree: ...

    def ravel(self, tree: PyTree) -> Array: ...


class _State(NamedTuple):
    point: Array
    optimiser: PyTree
    moved: Array  # whether any batch of this epoch had a gradient


@pytree
class Stepper:
    """What each step of a descent needs.

    With `until_still`, an epoch in which no batch has a gradient is convergence, as for the
    perceptron.
    """

    solver: Descent
    packing: Packing
    free: Array
    until_still: bool = static(default=False)

    def step(self, state: _State, sums: Sums) -> _State:
        gradient, unravel = jnp.where(self.free, sums.gradient, 0), self.packing.unravel
        changes, optimiser = self.solver.update(
            unravel(gradient), state.optimiser, unravel(state.point), sums.value
        )
        moved = state.moved | gradient.any() if self.until_still else state.moved
        return _State(state.point + self.packing.ravel(changes), optimiser, moved)


def descend(stepper: Stepper, problem: Problem, point: Array) -> Solution:
    """Run the epochs. Only a stepper that runs `until_still` can converge."""
    run = compiled(_epochs) if is_data(problem) else _epochs
    return to_numpy(run(stepper, problem, point))


def judged(
    problem: Problem, rules: Rules, start: Array, solution: Solution, has_hessian: bool
) -> Solution:
    """The end of a descent from `start`. It has converged only if a Newton step confirms that."""
    problem, rules, start, point = detached((problem, rules, start, solution.point))
    first, last = problem.sums(start), problem.sums(point)
    xp = namespace(last.value)
    before, after = (xp.abs(xp.where(rules.free, s.gradient, 0)).max() for s in (first, last))
    # Noise alone can leave the loss a little higher than it began.
    grew = (last.value > first.value + xp.abs(first.value)) & ~(after < before)
    diverged = grew | ~xp.isfinite(last.value + after)
    is_near = ~diverged & (after <= xp.maximum(rules.tol**0.5 * before, rules.tol))
    sound = has_hessian and when(
        is_near, lambda _: newton.confirms(problem, rules, point, first.value), is_near
    )
    cases = (sound, Status.CONVERGED), (diverged, Status.DIVERGED)
    return solution._replace(status=first_status(*cases, otherwise=Status.MAX_ITER))


def _epochs(stepper: Stepper, problem: PyTree, point: Array) -> Solution:
    """One compiled loop, or for rows that stay on the host a loop in Python."""
    solver = stepper.solver

    def sweep(state: _State, key: Array) -> _State:
        state = state._replace(moved=NO if stepper.until_still else YES)
        if solver.batch_size is None or solver.batch_size >= len(problem.rows):
            return to_numpy(compiled(Stepper.step)(stepper, state, problem.sums(state.point)))
        rows, loss = problem
        count = len(rows) if rows.weights is None else (rows.weights != 0).sum()
        order = to_numpy(epoch_order(len(rows), rows.weights, key if solver.shuffle else None))
        for part, positions in rows.portions(order, solver.batch_size):
            # The next portion is gathered while this one runs, but none beyond that.
            part, state = Objective(part, loss), jax.block_until_ready(state)
            state = _in_batches(stepper, part, state, positions, loss.total_weight / count)
        return to_numpy(state)

    def epoch(state: _State, key: Array) -> tuple[_State, PyTree]:
        going = state.moved
        state = when(going if stepper.until_still else True, partial(sweep, key=key), state)
        return state, (going, record(state.point))

    def record(point: Array) -> History | None:
        return History(point, problem.sums(point).value) if solver.history else None

    if not solver.epochs:
        history = jax.tree.map(lambda leaf: leaf[None], record(point))
        return Solution(point, counter(Status.MAX_ITER), counter(), history)
    state = _State(point, solver.init(stepper.packing.unravel(point)), YES)
    state, (ran, history) = scan(epoch, state, jax.random.split(solver.key, solver.epochs))
    xp = namespace(state.point)
    history = jax.tree.map(lambda a, b: xp.concatenate([a[None], b]), record(point), history)
    cases = (~xp.isfinite(state.point).all(), Status.DIVERGED), (state.moved, Status.MAX_ITER)
    status = first_status(*cases, otherwise=Status.CONVERGED)
    return Solution(state.point, status, ran.sum(dtype=np.int32), history)


@compiled
def _in_batches(
    stepper: Stepper, problem: PyTree, state: _State, order: Array, mean_weight: Scalar
) -> _State:
    """A step for each batch of the rows in this order, as one loop over groups of batches."""
    (rows, loss), size = problem, stepper.solver.batch_size or len(order)

    def one(state: _State, batch: PyTree) -> tuple[_State, None]:
        count = len(batch) if batch.weights is None else (batch.weights != 0).sum()
        mean = Objective(batch, loss._replace(total_weight=mean_weight * jnp.maximum(count, 1)))
        return select(count > 0, stepper.step(state, mean.sums(state.point)), state), None

    def through(state: _State, positions: Array) -> tuple[_State, None]:
        batches = replace(jax.vmap(rows.take)(positions), block_size=size)
        # A step on a row or two is shorter than a turn of XLA's loop.
        return lax.scan(one, state, batches, unroll=max(_UNROLLED_ROWS // size, 1))

    group = max(_FETCH // size, 1)
    grouped, whole = len(order) // (group * size) * group * size, len(order) // size * size
    if grouped:
        state, _ = lax.scan(through, state, order[:grouped].reshape(-1, group, size))
    for rest in (order[grouped:whole].reshape(-1, size), order[None, whole:]):
        if rest.size:
            state, _ = through(state, rest)
    return state
