"""Batch, mini-batch and stochastic gradient descent, on optax."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..backend.control import is_traced, pytree, select, static, when
from ..backend.tracing import Traced, trace
from ..matrices.rows import scramble
from ..problem.objective import Sums
from ..status import Status
from . import newton
from .search import History, Rules, Solution
from .settings import check_count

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

    rate: Any
    _: KW_ONLY
    batch_size: int | None = None
    epochs: int = 100
    shuffle: bool = True
    key: Any = 0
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

    def traced(self, params: Any) -> "Descent":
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

        def update(gradient: Any, state: Any, params: Any, value: Array) -> tuple[Any, Any]:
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


@pytree
class _State:
    point: Array
    optimiser: Any
    moved: Array  # whether any batch of this epoch had a gradient


def descend(
    solver: Descent,
    problem: Any,
    layout: Any,
    rules: Rules,
    point: Array,
    until_still: bool = False,
) -> Solution:
    """Run the epochs. `layout` turns a point into the optimiser's pytree and back.

    With `until_still` an epoch in which no batch has a gradient is convergence, as for the
    perceptron. Otherwise only a Newton step can confirm it.
    """
    start = problem.sums(point)
    solution = _epochs(solver, problem, layout, rules, point, start.value, until_still)
    if until_still:
        return solution
    problem, rules, start, point = _detached((problem, rules, start, solution.point))
    status, is_near = _verdict(rules, start, problem.sums(point))

    def confirmed(status: Array) -> Array:
        sound = newton.confirms(problem, rules, point, start.value)
        return jnp.where(sound, jnp.int32(Status.CONVERGED), status)

    return replace(solution, status=when(rules.has_hessian and is_near, confirmed, status))


def _detached(tree: Any) -> Any:
    return lax.stop_gradient(tree) if is_traced(tree) else tree


@partial(jax.jit, static_argnames="until_still")
def _epochs(
    solver: Descent,
    problem: Any,
    layout: Any,
    rules: Rules,
    point: Array,
    start_value: Array,
    until_still: bool,
) -> Solution:
    def take_step(state: _State, batch: Any) -> _State:
        value, gradient, _ = batch.sums(state.point)
        gradient = jnp.where(rules.free, gradient, 0)
        changes, optimiser = solver.update(
            layout.unravel(gradient), state.optimiser, layout.unravel(state.point), value
        )
        moved = state.moved | gradient.any() if until_still else state.moved
        return _State(state.point + layout.ravel(changes), optimiser, moved)

    def sweep(state: _State, key: Array) -> _State:
        state = replace(state, moved=jnp.asarray(not until_still))
        if solver.batch_size is None or solver.batch_size >= len(problem.rows):
            return take_step(state, problem)
        order = _order(problem.rows, key if solver.shuffle else None)
        return _batches(take_step, problem, state, order, solver.batch_size)

    def epoch(state: _State, key: Array) -> tuple[_State, Any]:
        going = state.moved
        state = when(going if until_still else True, partial(sweep, key=key), state)
        record = History(state.point, problem.sums(state.point).value) if solver.history else None
        return state, (going, record)

    state = _State(point, solver.init(layout.unravel(point)), jnp.asarray(True))
    state, (ran, history) = lax.scan(epoch, state, jax.random.split(solver.key, solver.epochs))
    if history is not None:
        history = jax.tree.map(
            lambda first, rest: jnp.concatenate([first[None], rest]),
            History(point, start_value),
            history,
        )
    status = jnp.where(state.moved, Status.MAX_ITER, Status.CONVERGED)
    status = jnp.where(jnp.isfinite(state.point).all(), status, Status.DIVERGED)
    return Solution(state.point, status.astype(jnp.int32), ran.sum(dtype=jnp.int32), history)


def permutation(key: Array, n: Any, size: int) -> Array:
    """0 … n − 1 in a random order, then n … size − 1.

    The order comes from a Feistel network, which is far faster than sorting random keys.
    """
    n, index = jnp.asarray(n, jnp.uint32), jnp.arange(size, dtype=jnp.uint32)
    side = jnp.sqrt(n.astype(jnp.float32)).astype(jnp.uint32) + 2
    salts = jax.random.bits(key, (8,), jnp.uint32)

    def mix(order: Array, which: Array) -> Array:
        left, right = jnp.divmod(order, side)
        for salt in salts:
            left, right = right, (left + (scramble(right ^ salt) >> 1)) % side
        return jnp.where(which, left * side + right, order)

    def outside(order: Array) -> Array:
        return (order >= n) & (index < n)

    # The network permutes a square, so an index past n is mixed again until it falls inside.
    order = mix(index, index < n)
    return lax.while_loop(lambda i: outside(i).any(), lambda i: mix(i, outside(i)), order).astype(
        int
    )


def _order(rows: Any, key: Array | None) -> Array:
    """An epoch's order of rows. Those of weight zero come last, so they thin no batch."""
    size = len(rows)
    if rows.weights is None:
        return jnp.arange(size) if key is None else permutation(key, size, size)
    keep = rows.weights != 0
    (kept,) = jnp.nonzero(keep, size=size, fill_value=jnp.argmin(keep))
    return kept if key is None else kept[permutation(key, keep.sum(), size)]


def _batches(take_step: Any, problem: Any, state: _State, order: Array, size: int) -> _State:
    """One epoch, as one compiled loop over groups of batches."""
    weights = problem.rows.weights
    mean_weight = 1 if weights is None else problem.terms.total_weight / jnp.sum(weights != 0)

    def one(state: _State, rows: Any) -> tuple[_State, None]:
        if weights is None:
            return take_step(state, problem.over(rows, len(rows))), None
        count = jnp.sum(rows.weights != 0)
        stepped = take_step(state, problem.over(rows, mean_weight * jnp.maximum(count, 1)))
        return select(count > 0, stepped, state), None

    def through(state: _State, positions: Array) -> tuple[_State, None]:
        batches = jax.vmap(lambda some: problem.rows.take(some).whole())(positions)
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


@jax.jit
def _verdict(rules: Rules, start: Sums, end: Sums) -> tuple[Array, Array]:
    """The status short of convergence, and whether the end is near enough to test for that."""
    before, after = (jnp.abs(jnp.where(rules.free, s.gradient, 0)).max() for s in (start, end))
    # Noise alone can leave the loss a little higher than it began.
    grew = (end.value > start.value + jnp.abs(start.value)) & ~(after < before)
    diverged = grew | ~jnp.isfinite(end.value + after)
    status = jnp.where(diverged, Status.DIVERGED, Status.MAX_ITER).astype(jnp.int32)
    return status, ~diverged & (after <= jnp.maximum(rules.tol**0.5 * before, rules.tol))
