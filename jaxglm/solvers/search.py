"""The line search that Newton's method and its relatives share.

A solver never touches rows. Its state holds a trial point, and `step` takes the sums there
and returns the next state. A rejected trial is just another step.
"""

from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ..backend.arrays import Array, Flag, PyTree, Scalar, namespace, with_entries
from ..backend.control import either, loop, select
from ..backend.linalg import dot
from ..backend.tolerances import HALF_DIGITS, LONGEST_NOISE, epsilon
from ..problem.objective import Sums
from ..problem.scaling import Scaling
from ..status import RUNNING, Status, first_status

_ENOUGH = 0.1  # of the predicted fall; a lower bar lets a huge step land on a plateau
_SHRINK = 0.3

Asked = TypeVar("Asked", contravariant=True)


class History(NamedTuple):
    """The start and each iterate, with their losses. In a traced call, unused rows are NaN."""

    params: PyTree
    loss: Array

    @classmethod
    def blank(cls, point: Array, iterations: int) -> "History":
        losses = namespace(point).full(iterations + 1, np.nan, point.dtype)
        return cls(losses[:, None] * point, losses)

    def record(self, index: Array, point: Array, loss: Array) -> "History":
        return History(
            with_entries(self.params, index, point), with_entries(self.loss, index, loss)
        )


class Solution(NamedTuple):
    """Where a solver ended."""

    point: Array
    status: Array
    n_iter: Array
    history: History | None = None


class Rules(NamedTuple):
    """When a search stops."""

    max_iter: Scalar
    tol: Scalar  # on the error left, relative to the largest coordinate
    free: Array  # the coordinates that may move
    scaling: Scaling | None = None  # the tolerance must hold in its user's coordinates as well
    wall: Scalar = 0.0  # give up if so short a step still leaves the domain


class Search(NamedTuple):
    """The state of a line search."""

    point: Array
    value: Array
    gradient: Array
    direction: Array
    last_direction: Array
    slope: Array  # the change that the whole direction predicts
    length: Array  # the share of the direction that is being tried
    size: Array  # of the direction, relative to the point
    last_size: Array
    start_value: Array
    least_variance: Array
    n_iter: Array
    status: Array
    blocked: Array  # whether a trial has left the domain
    memory: PyTree  # the method's own
    history: History | None

    @property
    def trial(self) -> Array:
        return self.point + self.length[..., None] * self.direction

    @property
    def magnitude(self) -> Array:
        """The size of the loss, to hold a change against."""
        xp = namespace(self.value, self.start_value)
        return xp.abs(self.value) + xp.abs(self.start_value)

    @property
    def running(self) -> Array:
        return self.status == RUNNING

    @property
    def solution(self) -> Solution:
        return Solution(self.point, self.status, self.n_iter, self.history)


class Method(Protocol[Asked]):
    """A way to choose directions."""

    @property
    def rules(self) -> Rules: ...

    def accepts(self, state: Search, sums: Sums) -> Flag:
        """Whether a trial with finite sums becomes the next point."""

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        """Choose the direction at a point just accepted, by way of `aim` and `settle`."""

    def advance(self, problem: Asked, state: Search) -> Search:
        """Ask the problem for what this method needs, and `step`."""


def default_tolerance(like: Array) -> float:
    """Enough for 1e-8 in float64, and within reach of float32."""
    return max(4e-9, 100 * epsilon(like))


def begin(point: Array, memory: PyTree, history: History | None, n_iter: Scalar = 0) -> Search:
    """A search whose first trial is `point`."""
    zero, still = np.zeros(point.shape[:-1], point.dtype), np.zeros(point.shape, point.dtype)
    infinite, count = zero + np.inf, np.zeros(zero.shape, np.int32)
    return Search(
        point=point,
        value=infinite,
        gradient=still,
        direction=still,
        last_direction=still,
        slope=zero,
        length=zero + 1,
        size=infinite,
        last_size=infinite,
        start_value=infinite,
        least_variance=infinite,
        n_iter=count - 1 + n_iter,
        status=count + RUNNING,
        blocked=zero != 0,
        memory=memory,
        history=history,
    )


def run(method: Method[Asked], problem: Asked, state: Search) -> Search:
    """The one loop: advance until the search ends."""
    return loop(lambda state: state.running, lambda state: method.advance(problem, state), state)


def step(method: Method[Asked], state: Search, sums: Sums) -> Search:
    """Move to the trial and turn, or try a shorter step."""
    xp, trial = namespace(sums.value, state.point), state.trial
    finite = xp.isfinite(sums.value) & xp.isfinite(sums.gradient).all(axis=-1)
    if sums.hessian is not None:
        finite &= xp.isfinite(sums.hessian).all(axis=(-2, -1))
    first = xp.isinf(state.value)

    def move() -> Search:
        moved = state._replace(
            point=trial,
            value=sums.value,
            gradient=xp.where(method.rules.free, sums.gradient, 0),
            last_size=state.size,
            last_direction=state.direction,
            start_value=select(first, sums.value, state.start_value),
            n_iter=state.n_iter + 1,
        )
        return method.turn(state, _recorded(moved), sums)

    accepted = finite & (first | method.accepts(state, sums))
    return either(accepted, move, lambda: _retreat(method.rules, state, finite, first))


def falls_enough(state: Search, sums: Sums) -> Array:
    """Armijo's test, or the slope's where the change in value may be only rounding."""
    predicted, noise = state.length * state.slope, HALF_DIGITS(state.value) * state.magnitude
    change = sums.value - state.value
    bend = dot(sums.gradient - state.gradient, state.direction)
    flattens = (change <= noise) & (bend <= -2 * (1 - _ENOUGH) * state.slope)
    return select(-predicted > noise, change <= _ENOUGH * predicted, flattens)


def aim(
    rules: Rules, state: Search, direction: Array, variance: Array, slope: Array | None = None
) -> Search:
    """Set a direction and measure it. `variance` is the least diagonal entry of H⁻¹.

    No tolerance is absolute. The step is held against the point, in the solver's coordinates
    and in the user's, and the fall that it predicts is held against the value.
    """
    xp = namespace(direction)
    slope = dot(state.gradient, direction) if slope is None else slope
    variance = xp.minimum(variance, state.least_variance)
    value, start_value = xp.abs(state.value), xp.abs(state.start_value)
    # A point at zero has no size, so a small part of its natural scale stands in.
    floor = 1e-3 * xp.sqrt((value + HALF_DIGITS(value) * start_value) * variance)
    vectors = xp.array([direction, state.point, xp.where(rules.free, floor[..., None], 0)])

    def relative(vectors: Array) -> Array:
        sizes = xp.abs(vectors)
        longest = sizes[0].max(axis=-1)
        return select(longest == 0, longest, longest / (sizes[1] + sizes[2]).max(axis=-1))

    size = relative(vectors)
    # The fall matters where a tiny step still gains much, as beside a pole.
    fall = xp.minimum(xp.sqrt(xp.abs(slope) / (value + start_value)), 1)
    size = select(size > 100 * epsilon(size), xp.fmax(size, fall), size)
    if rules.scaling is not None:
        size = xp.maximum(size, relative(rules.scaling.to_user(vectors)))
    length = np.ones(size.shape, size.dtype)
    return state._replace(
        direction=direction, slope=slope, length=length, size=size, least_variance=variance
    )


def is_negligible(rules: Rules, state: Search, noise: Scalar) -> Array:
    """Whether the error left after this step is within tolerance, or is only rounding.

    Newton's steps shrink fast near an optimum, so one that does not is rounding, if it is below
    the size that `noise` could have and turns back. Steps that keep their way are creeping.
    """
    xp, size = namespace(state.size), state.size
    rate = size / state.last_size
    shrinking = (size <= rules.tol ** (2 / 3)) & xp.isfinite(state.last_size)
    within = (size <= rules.tol) | shrinking & (2 * rate * size <= rules.tol)
    turns_back = dot(state.direction, state.last_direction) <= 0
    return within | (rate > 0.9) & (size <= noise) & (size <= LONGEST_NOISE(size)) & turns_back


def settle(rules: Rules, state: Search, converged: Flag, stalled: Flag = False) -> Search:
    """Give the state its status. A converged search still takes its last, small step."""
    spent, trial = state.n_iter >= rules.max_iter, state.trial
    status = first_status(
        (stalled, Status.STALLED), (converged, Status.CONVERGED), (spent, Status.MAX_ITER)
    )
    last = (status == int(Status.CONVERGED)) & ~spent & (trial != state.point).any(axis=-1)
    stepped = trial, state.value + state.slope / 2
    point, value = select(last, stepped, (state.point, state.value))
    n_iter = state.n_iter + last
    return _recorded(state._replace(point=point, value=value, n_iter=n_iter, status=status))


def _retreat(rules: Rules, state: Search, finite: Array, first: Array) -> Search:
    xp, reach = namespace(finite), state.length * state.size
    # A step of absurd size, from a flat Hessian, comes down by its square root.
    length = state.length * xp.clip(100 / xp.sqrt(reach), 1e-30, _SHRINK)
    at_wall = ~finite & (xp.maximum(state.length, reach) < rules.wall)
    stuck = ~(reach > epsilon(reach)) | (length == 0) | at_wall
    status = first_status((first, Status.DIVERGED), (stuck, Status.STALLED))
    blocked, n_iter = state.blocked | ~finite, state.n_iter + first
    return state._replace(length=length, blocked=blocked, n_iter=n_iter, status=status)


def _recorded(state: Search) -> Search:
    if state.history is None:
        return state
    return state._replace(history=state.history.record(state.n_iter, state.point, state.value))
