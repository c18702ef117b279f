"""Proximal Newton: each direction leads to the least point of a quadratic plus the L1 term.

The method adds the penalty itself, so what it knows of the loss carries over to another α.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..backend.control import pytree, static, when
from ..backend.linalg import epsilon, times
from ..problem.objective import Sums
from . import search
from .quadratic import Quadratic, cholesky, least_point
from .search import History, Rules, Search


@pytree
class Memory:
    """What a proximal search knows."""

    point: Array  # the last one accepted
    loss: Sums  # there, without the penalty
    quadratic: Quadratic  # about the Hessian, with the L2 term
    l2: Array  # as it stands in the quadratic
    unit: Array  # a positive scale for each coordinate's curvature
    stale: Array
    aimed: Array  # false between accepting a point and choosing a direction there

    @classmethod
    def unknown(cls, point: Array, uses_lapack: bool) -> "Memory":
        zero, yes = jnp.zeros_like(point), jnp.asarray(True)
        quadratic = Quadratic.identity(point, uses_lapack)
        return cls(point, Sums(zero.sum(), zero), quadratic, zero, zero + 1, yes, yes)


@pytree
class Proximal:
    """An old Hessian serves while each step shrinks to `patience` of the last.

    With `secant`, it gets BFGS updates, each of which costs a new Cholesky factor.
    """

    rules: Rules
    l1: Array
    l2: Array
    patience: Any
    least_curvature: Any  # a scale to judge by, where the rows may have none left
    secant: bool = static()

    def penalty(self, point: Array) -> Array:
        return self.l1 @ jnp.abs(point) + self.l2 @ point**2 / 2

    def accepts(self, state: Search, sums: Sums) -> Array:
        return search.falls_enough(state, sums)

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        point, memory = state.point, state.memory
        loss = Sums(sums.value - self.penalty(point), sums.gradient - self.l2 * point)
        quadratic = memory.quadratic
        if self.secant:
            change = state.gradient - before.gradient
            quadratic = quadratic.about(_bfgs(quadratic.matrix, point - before.point, change))
        stale = memory.stale | (before.length < 1)
        memory = replace(memory, point=point, loss=loss, quadratic=quadratic, stale=stale)
        return replace(state, memory=replace(memory, aimed=jnp.asarray(False)))

    def advance(self, problem: Any, state: Search) -> Search:
        def direct(state: Search) -> Search:
            state = when(
                state.memory.stale, lambda s: _renewed(self, s, problem.hessian(s.point)), state
            )
            return _aim(self, state)

        state = when(state.memory.aimed, lambda s: _step(self, s, problem.sums(s.trial)), state)
        return when(~state.memory.aimed, direct, state)


@partial(jax.jit, static_argnums=3)
def start(point: Array, history: History | None, n_iter: Any, uses_lapack: bool) -> Search:
    """A search from `point`, with no Hessian yet."""
    return search.begin(point, Memory.unknown(point, uses_lapack), history, n_iter)


@jax.jit
def resume(method: Proximal, ended: Search, n_iter: Any) -> Search:
    """Carry a search on under another penalty. Its first step needs no pass over the rows."""
    memory = ended.memory
    quadratic = memory.quadratic.about(memory.quadratic.matrix + jnp.diag(method.l2 - memory.l2))
    memory = replace(memory, quadratic=quadratic, l2=method.l2)
    return _step(method, search.begin(memory.point, memory, None, n_iter), memory.loss)


@jax.jit
def _step(method: Proximal, state: Search, loss: Sums) -> Search:
    point = state.trial
    sums = Sums(loss.value + method.penalty(point), loss.gradient + method.l2 * point)
    return search.step(method, state, sums)


@jax.jit
def _renewed(method: Proximal, state: Search, hessian: Array) -> Search:
    """Take a new Hessian in, with the least of a few ridges that makes it positive definite."""
    free, eps = method.rules.free, epsilon(hessian)
    matrix = jnp.where(free & free[:, None], hessian, 0) + jnp.diag(method.l2)
    unit = jnp.abs(jnp.diagonal(matrix))
    floor = eps**0.25 * jnp.maximum(jnp.abs(jnp.diagonal(hessian)).max(), method.least_curvature)
    unit = jnp.maximum(unit, jnp.where(floor > 0, floor, 1))
    # A loss may bend down along coordinates at zero, and that should not slow the others.
    ridge = unit * jnp.where((state.point == 0) & (method.l1 > 0), 30, 1)

    def fails(share: Array) -> Array:
        factor = cholesky(matrix + jnp.diag(share * ridge))
        return ~jnp.isfinite(jnp.diagonal(factor)).all() & (share < 1 / eps)

    least = jnp.asarray(eps**0.8, hessian.dtype)
    share = lax.while_loop(fails, lambda share: jnp.minimum(share**0.5 / 3, 1) + 3 * share, least)
    quadratic = state.memory.quadratic.about(matrix + jnp.diag(2 * share * ridge))
    memory = replace(state.memory, quadratic=quadratic, l2=method.l2, unit=unit)
    return replace(state, memory=memory)


@jax.jit
def _aim(method: Proximal, state: Search) -> Search:
    """Choose the direction, or ask for a new Hessian if the old one will not do."""
    rules, memory, point, l1 = method.rules, state.memory, state.point, method.l1
    fresh = memory.stale  # a stale Hessian has just been replaced
    target, quadratic, exact = least_point(memory.quadratic, point, state.gradient, l1, rules.free)
    direction, signs = target - point, jnp.sign(point)
    # Written so that nothing cancels for a coordinate that keeps its sign.
    slope = (state.gradient + l1 * signs) @ direction + l1 @ (jnp.abs(target) - signs * target)
    # Where the optimum is not unique, rounding alone would drive long steps.
    done = _is_only_rounding(method, state, direction, slope)
    direction, slope = jnp.where(done, 0, direction), jnp.where(done, 0, slope)
    state = search.aim(rules, state, direction, 1 / memory.unit.max(), slope)
    broken = ~jnp.isfinite(direction).all()
    slow = broken | (state.size > method.patience * state.last_size)
    again = slow & ~fresh
    converged = done | exact & ~again & search.is_negligible(rules, state, fresh)
    state = replace(state, memory=replace(memory, quadratic=quadratic, stale=again, aimed=~again))
    return when(~again, lambda s: search.settle(rules, s, converged, broken), state)


def _is_only_rounding(method: Proximal, state: Search, direction: Array, slope: Array) -> Array:
    """Whether the optimality conditions hold as nearly as they can be computed."""
    point, gradient, l1, unit = state.point, state.gradient, method.l1, state.memory.unit
    reach, eps = jnp.abs(point).max(), epsilon(point)
    excess = jnp.where(point == 0, jnp.abs(gradient) - l1, jnp.abs(gradient + l1 * jnp.sign(point)))
    # Nearly dependent columns make a point large and the slope between them small, but real.
    # Along the step, rounding in the point only counts as far as the step moves η.
    bend = jnp.abs(direction @ times(state.memory.quadratic.matrix, direction))
    of_point = reach * jnp.sqrt(bend * unit.max())
    of_sums = jnp.abs(direction) @ (l1 + jnp.sqrt(unit * jnp.abs(state.value)))
    is_real = -slope > eps * (of_point + of_sums)
    return (excess <= 4 * eps * (l1 + unit * reach)).all() & ~is_real


def _bfgs(matrix: Array, step: Array, change: Array) -> Array:
    """The BFGS update, unless the step was nothing or the curvature along it is far off."""
    expected = matrix @ step
    old, new = step @ expected, step @ change
    update = jnp.outer(change, change) / new - jnp.outer(expected, expected) / old
    return matrix + jnp.where((new > old / 5) & (new < old * 5), update, 0)
