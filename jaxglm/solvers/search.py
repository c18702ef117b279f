"""The line search that Newton's method and its relatives share.

A solver never touches rows. Its state holds a trial point, and `step` takes the sums there
and returns the next state. A rejected trial is just another step.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..backend.control import loop, pytree, static
from ..backend.linalg import epsilon
from ..problem.objective import Sums
from ..status import RUNNING, Status

_ENOUGH = 0.1  # of the predicted fall; a lower bar lets a huge step land on a plateau
_SHRINK = 0.3


class History(NamedTuple):
    """The start and each iterate, with their losses. In a traced call, unused rows are NaN."""

    params: Any
    loss: Any

    @classmethod
    def blank(cls, point: Array, iterations: int) -> "History":
        losses = jnp.full(iterations + 1, jnp.nan, point.dtype)
        return cls(losses[:, None] * point, losses)

    def record(self, index: Array, point: Array, loss: Array) -> "History":
        return History(self.params.at[index].set(point), self.loss.at[index].set(loss))


@pytree
class Solution:
    """Where a solver ended."""

    point: Array
    status: Array
    n_iter: Array
    history: History | None = None


@pytree
class Rules:
    """When a search stops."""

    max_iter: Any
    tol: Any  # on the error left, relative to the largest coordinate
    free: Array  # the coordinates that may move
    view: Any = None  # a `Basis`, in whose user coordinates the tolerance must hold as well
    wall: Any = 0.0  # give up if so short a step still leaves the domain
    has_hessian: bool = static(default=True)  # false where one is too large to form


@pytree
class Search:
    """The state of a line search."""

    point: Array
    value: Array
    gradient: Array
    direction: Array
    last_direction: Array
    slope: Array  # the change that the whole direction predicts
    length: Array
    trial: Array
    size: Array  # of the direction, relative to the point
    last_size: Array
    start_value: Array
    least_variance: Array
    n_iter: Array
    status: Array
    running: Array
    blocked: Array  # whether a trial has left the domain
    memory: Any
    history: History | None

    @property
    def solution(self) -> Solution:
        return Solution(self.point, self.status, self.n_iter, self.history)


class Method(Protocol):
    """A way to choose directions."""

    @property
    def rules(self) -> Rules: ...

    def accepts(self, state: Search, sums: Sums) -> Array:
        """Whether a trial with finite sums becomes the next point."""

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        """Choose the direction at a point just accepted, by way of `aim` and `settle`."""

    def advance(self, problem: Any, state: Search) -> Search:
        """Ask the problem for what this method needs, and `step`."""


def default_tolerance(like: Any) -> float:
    """Enough for 1e-8 in float64, and within reach of float32."""
    return max(4e-9, 100 * epsilon(like))


@jax.jit
def begin(point: Array, memory: Any, history: History | None = None, n_iter: Any = 0) -> Search:
    """A search whose first trial is `point`."""
    zero, infinite = jnp.zeros((), point.dtype), jnp.full((), jnp.inf, point.dtype)
    still = jnp.zeros_like(point)
    return Search(
        point=point,
        value=infinite,
        gradient=still,
        direction=still,
        last_direction=still,
        slope=zero,
        length=zero + 1,
        trial=point,
        size=infinite,
        last_size=infinite,
        start_value=infinite,
        least_variance=infinite,
        n_iter=jnp.asarray(n_iter - 1, jnp.int32),
        status=jnp.asarray(RUNNING, jnp.int32),
        running=jnp.asarray(True),
        blocked=jnp.asarray(False),
        memory=memory,
        history=history,
    )


def run(method: Method, problem: Any, state: Search) -> Search:
    """The one driver: advance until the search ends."""
    return loop(lambda state: state.running, lambda state: method.advance(problem, state), state)


@jax.jit
def step(method: Method, state: Search, sums: Sums) -> Search:
    """Move to the trial and turn, or try a shorter step."""
    finite = jnp.stack([jnp.isfinite(part).all() for part in sums if part is not None]).all()
    first = jnp.isinf(state.value)

    def move() -> Search:
        moved = replace(
            state,
            point=state.trial,
            value=sums.value,
            gradient=jnp.where(method.rules.free, sums.gradient, 0),
            last_size=state.size,
            last_direction=state.direction,
            start_value=jnp.where(first, sums.value, state.start_value),
            n_iter=state.n_iter + 1,
        )
        return method.turn(state, _recorded(moved), sums)

    accepted = finite & (first | method.accepts(state, sums))
    return lax.cond(accepted, move, lambda: _retreat(method.rules, state, finite, first))


def falls_enough(state: Search, sums: Sums) -> Array:
    """Armijo's test, or the slope's where the change in value may be only rounding."""
    predicted = state.length * state.slope
    noise = epsilon(state.value) ** 0.5 * (jnp.abs(state.value) + jnp.abs(state.start_value))
    change = sums.value - state.value
    bend = (sums.gradient - state.gradient) @ state.direction
    flattens = (change <= noise) & (bend <= -2 * (1 - _ENOUGH) * state.slope)
    return jnp.where(-predicted > noise, change <= _ENOUGH * predicted, flattens)


def aim(
    rules: Rules, state: Search, direction: Array, variance: Array, slope: Array | None = None
) -> Search:
    """Set a direction and measure it. `variance` is the least diagonal entry of H⁻¹.

    No tolerance is absolute. The step is held against the point, in the solver's coordinates
    and in the user's, and the fall that it predicts is held against the value.
    """
    eps = epsilon(direction)
    slope = state.gradient @ direction if slope is None else slope
    variance = jnp.minimum(variance, state.least_variance)
    value = jnp.abs(state.value) + eps**0.5 * jnp.abs(state.start_value)
    # A point at zero has no size, so a small part of its natural scale stands in.
    floor = jnp.where(rules.free, 1e-3 * jnp.sqrt(value * variance), 0)

    def relative(step: Array, point: Array, floor: Array) -> Array:
        longest = jnp.abs(step).max()
        return jnp.where(longest == 0, 0, longest / (jnp.abs(point) + jnp.abs(floor)).max())

    size = relative(direction, state.point, floor)
    fall = jnp.sqrt(jnp.abs(slope) / (jnp.abs(state.value) + jnp.abs(state.start_value)))
    # The fall matters where a tiny step still gains much, as beside a pole.
    size = jnp.fmax(size, jnp.where(size > 100 * eps, jnp.minimum(fall, 1), 0))
    if rules.view is not None:
        size = jnp.maximum(
            size, relative(*map(rules.view.to_user, (direction, state.point, floor)))
        )
    return replace(
        state,
        direction=direction,
        slope=slope,
        length=jnp.ones_like(state.length),
        trial=state.point + direction,
        size=size,
        least_variance=variance,
    )


def is_negligible(rules: Rules, state: Search, noise: Any) -> Array:
    """Whether the error left after this step is within tolerance, or is only rounding.

    Newton's steps shrink fast near an optimum, so one that does not is rounding, if it is below
    the size that `noise` could have and turns back. Steps that keep their way are creeping.
    """
    rate = state.size / state.last_size
    shrinking = (state.size <= rules.tol ** (2 / 3)) & jnp.isfinite(state.last_size)
    left = jnp.where(shrinking, state.size * jnp.fmin(1, 2 * rate), state.size)
    turns_back = state.direction @ state.last_direction <= 0
    noise = jnp.minimum(noise, epsilon(rate) ** 0.25)
    return (left <= rules.tol) | (rate > 0.9) & (state.size <= noise) & turns_back


def settle(rules: Rules, state: Search, converged: Any, stalled: Any = False) -> Search:
    """Give the state its status. A converged search still takes its last, small step."""
    spent = state.n_iter >= rules.max_iter
    status = jnp.select(
        [stalled, converged, spent], [Status.STALLED, Status.CONVERGED, Status.MAX_ITER], RUNNING
    )
    last = (status == Status.CONVERGED) & ~spent & (state.trial != state.point).any()
    state = replace(
        state,
        point=jnp.where(last, state.trial, state.point),
        value=jnp.where(last, state.value + state.slope / 2, state.value),
        n_iter=state.n_iter + last,
    )
    return _ended(_recorded(state), status)


def _retreat(rules: Rules, state: Search, finite: Array, first: Array) -> Search:
    reach = state.length * state.size
    # A step of absurd size, from a flat Hessian, comes down by its square root.
    length = state.length * jnp.clip(100 * lax.rsqrt(reach), 1e-30, _SHRINK)
    trial = state.point + length * state.direction
    at_wall = ~finite & (jnp.maximum(state.length, reach) < rules.wall)
    stuck = ~(reach > epsilon(reach)) | (length == 0) | at_wall
    status = jnp.select([first, stuck], [Status.DIVERGED, Status.STALLED], RUNNING)
    state = replace(state, length=length, trial=trial, blocked=state.blocked | ~finite)
    return _ended(replace(state, n_iter=state.n_iter + first), status)


def _ended(state: Search, status: Array) -> Search:
    status = status.astype(jnp.int32)
    return replace(state, status=status, running=status == RUNNING)


def _recorded(state: Search) -> Search:
    if state.history is None:
        return state
    return replace(state, history=state.history.record(state.n_iter, state.point, state.value))
