"""Newton's method: the textbook's, and three safeguarded forms that differ in their Hessian."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backend.control import is_traced, loop, pytree, select, when
from ..backend.linalg import (
    conditioning_limit,
    downhill_root,
    epsilon,
    inverse_root,
    moving,
    restrict,
    variances,
)
from ..problem.objective import Sums
from ..status import Status
from . import search
from .search import History, Rules, Search, Solution
from .settings import check_count, check_tolerance

# At this variance inflation, float32 still leaves a Hessian two or three digits.
_ROUGH_INFLATION = 1e4


@dataclass(frozen=True)
class Newton:
    """Newton's method with a line search, the default solver.

    Args:
        max_iter: The most iterations.
        tol: The error allowed, relative to the largest parameter. The default suits the
            precision.
        exact: Take the textbook's steps, θ − H⁻¹g, with no damping or approximation.
        history: Record each iterate and its loss.
    """

    max_iter: int = 300
    tol: float | None = None
    exact: bool = False
    history: bool = False

    def __post_init__(self) -> None:
        check_count("max_iter", self.max_iter, least=0)
        check_tolerance(self.tol)


@pytree
class Curvature:
    """What a Newton search knows of the Hessian."""

    root: Array  # R, with R Rᵀ ≈ H⁻¹
    definite: Array
    inflation: Array  # the largest variance inflation factor
    start_variances: Array
    stale: Array
    stride: Array  # the next rough Hessian is from one block in so many; 0 asks for an exact one

    @classmethod
    def unknown(cls, free: Array, dtype: Any) -> "Curvature":
        no = jnp.asarray(False)
        unset = jnp.full(free.shape, jnp.inf, dtype)
        return cls(jnp.diag(free.astype(dtype)), no, jnp.ones((), dtype), unset, ~no, jnp.int32(1))

    def renewed(self, hessian: Array, free: Array, mend: bool = True) -> "Curvature":
        """From a new Hessian. One that is not positive definite gives NaN, unless it is mended."""
        root, definite = downhill_root(hessian, free, mend)
        now = variances(root)
        inflation = jnp.max(jnp.where(free, now * jnp.abs(jnp.diagonal(hessian)), 1))
        # A column with no curvature at all is as bad as a dependent one.
        inflation = jnp.where((free & (jnp.diagonal(hessian) == 0)).any(), jnp.inf, inflation)
        start = jnp.where(jnp.isinf(self.start_variances), now, self.start_variances)
        return Curvature(root, definite, inflation, start, jnp.asarray(False), self.stride)

    @property
    def is_doubtful(self) -> Array:
        """Whether the Hessian is nearly singular, or has faded as it does under separation."""
        limit = conditioning_limit(self.root)
        faded = (variances(self.root) > limit * self.start_variances).any()
        return faded | ~(self.inflation <= limit)


@pytree
class Plain:
    """A new Hessian at every point. A `wary` search stalls on a doubtful one."""

    rules: Rules
    wary: Any = False

    def accepts(self, state: Search, sums: Sums) -> Array:
        return search.falls_enough(state, sums)

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        return renew(self, state, sums.hessian)

    def advance(self, problem: Any, state: Search) -> Search:
        return search.step(self, state, problem.sums(state.trial, hessian=True))


@pytree
class Lazy(Plain):
    """BFGS updates of an old Hessian, while each step shrinks to `patience` of the last.

    Only the gradient decides the answer, so the Hessian may be old, rough or from a sample.
    """

    patience: Any = 0.3

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        root = bfgs(before, state.gradient - before.gradient)
        state = aimed(self.rules, replace(state, memory=replace(state.memory, root=root)))
        slow = (state.size > self.patience * state.last_size) | (before.length < 1)
        known = ~state.memory.stale & state.memory.definite
        converged = known & search.is_negligible(self.rules, state, 0)
        state = search.settle(self.rules, state, converged)
        return replace(state, memory=replace(state.memory, stale=state.running & (slow | ~known)))

    def advance(self, problem: Any, state: Search) -> Search:
        def roughly(state: Search) -> Search:
            hessian = problem.rough_hessian(state.point, state.memory.stride)
            return _renew_if_sound(self, state, hessian)

        def exactly(state: Search) -> Search:
            return renew(self, state, problem.hessian(state.point))

        state = search.step(self, state, problem.sums(state.trial))
        state = loop(lambda state: _wants(state)[0], roughly, state)
        return when(_wants(state)[1], exactly, state)


@pytree
class Careful(Plain):
    """Each Hessian is summed in the frame of the last, which keeps its small directions.

    `anchor` is a matrix A with AᵀA the Hessian at the start. The search stalls once the
    curvature along its step has fallen to `flat` of what it was there.
    """

    anchor: Any = None
    flat: Any = 0.0

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        frame = state.memory.root
        stretch = self.anchor @ frame
        # A floor under the curvature stops rounding from driving the flattest directions.
        floored = sums.hessian + self.flat / 30 * stretch.T @ stretch
        root, definite = downhill_root(floored, moving(frame))
        root = frame @ root
        inflation = jnp.max(variances(root) * variances(self.anchor.T))
        memory = replace(state.memory, root=root, definite=definite, inflation=inflation)
        state = aimed(self.rules, replace(state, memory=memory))
        # Nearly dependent columns make a point large, and any step small beside it.
        stride, reach = (jnp.sum((self.anchor @ v) ** 2) for v in (state.direction, state.point))
        size = jnp.fmax(state.size, jnp.sqrt(stride / (reach + jnp.abs(state.start_value))))
        state, drifting = replace(state, size=size), -state.slope < self.flat * stride
        return _settle(self.rules, state, drifting)

    def advance(self, problem: Any, state: Search) -> Search:
        return search.step(self, state, problem.sums(state.trial, True, state.memory.root))


@pytree
class Exact(Plain):
    """θ − H⁻¹g, whatever comes of it."""

    def accepts(self, state: Search, sums: Sums) -> Array:
        return jnp.asarray(True)

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        free, memory = self.rules.free, state.memory.renewed(sums.hessian, self.rules.free)
        direction = -jnp.linalg.solve(restrict(sums.hessian, free), state.gradient)
        state = search.aim(self.rules, replace(state, memory=memory), direction, _least(memory))
        return _settle(self.rules, state, False)

    def advance(self, problem: Any, state: Search) -> Search:
        return _fail_if_blocked(super().advance(problem, state))


def start(point: Array, free: Array, history: History | None = None) -> Search:
    """A Newton search from `point`, with no Hessian yet."""
    return search.begin(point, Curvature.unknown(free, point.dtype), history)


@jax.jit
def renew(method: Plain, state: Search, hessian: Array) -> Search:
    """Choose the direction again, from the Hessian at the current point."""
    memory = state.memory.renewed(hessian, method.rules.free)
    state = aimed(method.rules, replace(state, memory=memory))
    broken = ~jnp.isfinite(state.direction).all()
    return _settle(method.rules, state, broken | (method.wary & memory.is_doubtful))


def exact_root(problem: Any, point: Array, frame: Array) -> Array:
    """The root of the Hessian at `point`, within the span of `frame`."""
    return frame @ inverse_root(problem.hessian(point, frame), moving(frame))


def confirms(problem: Any, rules: Rules, point: Array, start_value: Array) -> Array:
    """Whether one Newton step shows `point` to be a minimum, to a few digits short of full."""
    sums = problem.sums(point, hessian=True)
    return _is_close(rules, start(point, rules.free), sums, start_value)


def confirmed(problem: Any, rules: Rules, state: Search) -> Solution:
    """The end of a search that formed no Hessian, judged by one where that is possible."""
    if not rules.has_hessian:
        return state.solution
    sound = confirms(problem, rules, state.point, state.start_value)
    doubted = jnp.where(state.status == Status.CONVERGED, jnp.int32(Status.STALLED), state.status)
    return replace(state.solution, status=jnp.where(sound, jnp.int32(Status.CONVERGED), doubted))


@jax.jit
def _is_close(rules: Rules, state: Search, sums: Sums, start_value: Array) -> Array:
    gradient = jnp.where(rules.free, sums.gradient, 0)
    state = replace(state, value=sums.value, gradient=gradient, start_value=start_value)
    state = aimed(rules, replace(state, memory=state.memory.renewed(sums.hessian, rules.free)))
    return state.memory.definite & (state.size <= rules.tol ** (2 / 3))


def aimed(rules: Rules, state: Search) -> Search:
    """The state with the direction that its root gives."""
    root = state.memory.root
    return search.aim(rules, state, -root @ (state.gradient @ root), _least(state.memory))


def _least(memory: Curvature) -> Array:
    diagonal = variances(memory.root)
    return jnp.min(jnp.where(diagonal > 0, diagonal, jnp.inf))


def _settle(rules: Rules, state: Search, stalled: Any) -> Search:
    # A step that vanishes where the Hessian is not positive definite has found no minimum.
    still = search.is_negligible(rules, state, 1e3 * epsilon(state.point) * state.memory.inflation)
    return search.settle(rules, state, still, stalled | (still & ~state.memory.definite))


def bfgs(before: Search, change: Array) -> Array:
    """The BFGS update of the root, given the change in gradient over the step just taken."""
    root, step = before.memory.root, before.length * before.direction
    whitened = -before.length * (before.gradient @ root)
    bend = step @ change
    update = whitened / jnp.sqrt(bend * (whitened @ whitened)) - (change @ root) / bend
    return root + jnp.outer(step, jnp.where(jnp.isfinite(update).all(), update, 0))


def _wants(state: Search) -> tuple[Array, Array]:
    """Whether a rough Hessian is due, and whether an exact one is."""
    memory = state.memory
    flags = state.running, memory.stale, memory.definite, state.n_iter, memory.stride
    # On the host these few flags are quicker to combine in NumPy.
    running, stale, definite, n_iter, stride = flags if is_traced(flags) else map(np.asarray, flags)
    due = running & stale & ((n_iter > 0) | ~definite)
    return due & (stride > 0), due & (stride == 0)


@jax.jit
def _renew_if_sound(method: Lazy, state: Search, hessian: Array) -> Search:
    """Use a rough Hessian only if it stands clear of its rounding, which also proves full rank."""
    memory = state.memory.renewed(hessian, method.rules.free, mend=False)
    sound = ~memory.is_doubtful & (memory.inflation < _ROUGH_INFLATION)
    thinned = state.memory.stride > 1
    renewed = aimed(method.rules, replace(state, memory=replace(memory, stride=jnp.int32(1))))
    refused = replace(state, memory=replace(state.memory, stride=jnp.int32(thinned)))
    return select(sound, renewed, refused)


@jax.jit
def _fail_if_blocked(state: Search) -> Search:
    status = jnp.where(state.blocked, jnp.int32(Status.DIVERGED), state.status)
    return replace(state, status=status, running=state.running & ~state.blocked)
