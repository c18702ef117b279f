"""Proximal Newton: each direction leads to the least point of a quadratic plus the L1 term.

The method adds the penalty itself, so what it knows of the loss carries over to another α.
"""

from typing import NamedTuple

import numpy as np

from ..backend.arrays import NO, YES, Array, Flag, Scalar, namespace
from ..backend.control import loop, pytree, select, static, when
from ..backend.linalg import cholesky, dot, matvec
from ..backend.tolerances import LEAST_CURVATURE, LEAST_RIDGE, epsilon
from ..problem.objective import Sums
from . import search
from .problem import TwiceDifferentiable
from .quadratic import Quadratic, least_point
from .search import History, Rules, Search

# An old Hessian serves while each step shrinks to this share of the last.
_PATIENCE = 0.25


class _Approximation(NamedTuple):
    point: Array  # the last one accepted
    loss: Sums  # there, without the penalty
    quadratic: Quadratic  # about the Hessian, with the L2 term
    l2: Array  # as it stands in the quadratic
    unit: Array  # a positive scale for each coordinate's curvature
    stale: Flag
    aimed: Flag  # false between accepting a point and choosing a direction there


@pytree
class Proximal:
    """With `secant`, an old Hessian gets BFGS updates, at the cost of a new factor for each."""

    rules: Rules
    l1: Array
    l2: Array
    least_curvature: Scalar  # a scale to judge by, where the rows may have none left
    secant: bool = static(default=True)

    def start(self, point: Array, history: History | None, n_iter: Array) -> Search:
        """A search from `point`, with no Hessian yet."""
        xp, zero = namespace(point), np.zeros(point.shape, point.dtype)
        quadratic = Quadratic.of(xp.eye(len(point), dtype=point.dtype))
        loss = Sums(zero.sum(), zero)
        memory = _Approximation(point, loss, quadratic, zero, zero + 1, YES, YES)
        return search.begin(point, memory, history, n_iter)

    def resume(self, ended: Search, n_iter: Array) -> Search:
        """Carry on a search under another penalty. Its first step needs no pass over the rows."""
        memory = ended.memory
        if (change := self.l2 - memory.l2).any():
            quadratic = Quadratic.of(memory.quadratic.matrix + np.diag(change))
            memory = memory._replace(quadratic=quadratic, l2=self.l2)
        return self._step(search.begin(memory.point, memory, None, n_iter), memory.loss)

    def accepts(self, state: Search, sums: Sums) -> Flag:
        return search.falls_enough(state, sums)

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        point, memory = state.point, state.memory
        loss = Sums(sums.value - self._penalty(point), sums.gradient - self.l2 * point)
        quadratic = memory.quadratic
        if self.secant:
            quadratic = _bfgs(quadratic, point - before.point, state.gradient - before.gradient)
        stale = memory.stale | (before.length < 1)
        memory = memory._replace(point=point, loss=loss, quadratic=quadratic, stale=stale)
        return state._replace(memory=memory._replace(aimed=NO))

    def advance(self, problem: TwiceDifferentiable, state: Search) -> Search:
        def direct(state: Search) -> Search:
            stale = state.memory.stale
            return self._aim(
                when(stale, lambda s: self._renewed(s, problem.hessian(s.point)), state)
            )

        state = when(state.memory.aimed, lambda s: self._step(s, problem.sums(s.trial)), state)
        return when(~state.memory.aimed, direct, state)

    def _penalty(self, point: Array) -> Array:
        return dot(self.l1, namespace(point).abs(point)) + dot(self.l2, point**2) / 2

    def _step(self, state: Search, loss: Sums) -> Search:
        point = state.trial
        sums = Sums(loss.value + self._penalty(point), loss.gradient + self.l2 * point)
        return search.step(self, state, sums)

    def _renewed(self, state: Search, hessian: Array) -> Search:
        """Take a new Hessian in, with the least of a few ridges that makes it positive definite."""
        xp, free = namespace(hessian), self.rules.free
        matrix = xp.where(free & free[:, None], hessian, 0) + xp.diag(self.l2)
        largest = xp.maximum(xp.abs(hessian.diagonal()).max(), self.least_curvature)
        floor = xp.where(largest > 0, LEAST_CURVATURE(hessian) * largest, 1)
        unit = xp.maximum(xp.abs(matrix.diagonal()), floor)
        # A loss may bend down along coordinates at zero, and that should not slow the others.
        ridge = xp.where((state.point == 0) & (self.l1 > 0), 30 * unit, unit)

        def fails(share: Array) -> Array:
            factor = cholesky(matrix + xp.diag(share * ridge), xp.ones_like(free))
            return ~xp.isfinite(factor.diagonal()).all() & (share < 1 / epsilon(share))

        least = xp.asarray(LEAST_RIDGE(hessian), hessian.dtype)
        share = loop(fails, lambda share: xp.minimum(share**0.5 / 3, 1) + 3 * share, least)
        quadratic = Quadratic.of(matrix + xp.diag(2 * share * ridge))
        return state._replace(
            memory=state.memory._replace(quadratic=quadratic, l2=self.l2, unit=unit)
        )

    def _aim(self, state: Search) -> Search:
        """Choose the direction, or ask for a new Hessian if the old one will not do."""
        rules, memory, point, l1 = self.rules, state.memory, state.point, self.l1
        xp, fresh = namespace(point), memory.stale  # a stale Hessian has just been replaced
        target, quadratic, exact = least_point(
            memory.quadratic, point, state.gradient, l1, rules.free
        )
        direction, signs = target - point, xp.sign(point)
        # Written so that nothing cancels for a coordinate that keeps its sign.
        slope = dot(state.gradient + l1 * signs, direction) + dot(
            l1, xp.abs(target) - signs * target
        )
        # Where the optimum is not unique, rounding alone would drive long steps.
        done = self._is_only_rounding(state, direction, slope)
        direction, slope = xp.where(done, 0, direction), xp.where(done, 0, slope)
        state = search.aim(rules, state, direction, 1 / memory.unit.max(), slope)
        broken = ~xp.isfinite(direction).all()
        again = ~fresh & (broken | (state.size > _PATIENCE * state.last_size))
        converged = done | exact & ~again & search.is_negligible(rules, state, fresh)
        memory = memory._replace(quadratic=quadratic, stale=again, aimed=~again)
        state = state._replace(memory=memory)
        return select(again, state, search.settle(rules, state, converged, broken))

    def _is_only_rounding(self, state: Search, direction: Array, slope: Array) -> Array:
        """Whether the optimality conditions hold as nearly as they can be computed."""
        point, gradient, l1, unit = state.point, state.gradient, self.l1, state.memory.unit
        xp, eps = namespace(point), epsilon(point)
        reach = xp.abs(point).max()
        excess = xp.where(point == 0, xp.abs(gradient) - l1, xp.abs(gradient + l1 * xp.sign(point)))
        # Nearly dependent columns make a point large and the slope between them small, but real.
        # Along the step, rounding in the point only counts as far as the step moves η.
        bend = xp.abs(dot(direction, matvec(state.memory.quadratic.matrix, direction)))
        of_point = reach * xp.sqrt(bend * unit.max())
        of_sums = dot(xp.abs(direction), l1 + xp.sqrt(unit * xp.abs(state.value)))
        is_real = -slope > eps * (of_point + of_sums)
        return (excess <= 4 * eps * (l1 + unit * reach)).all() & ~is_real


def _bfgs(quadratic: Quadratic, step: Array, change: Array) -> Quadratic:
    """The BFGS update, unless the step was nothing or the curvature along it is far off."""
    expected = matvec(quadratic.matrix, step)
    old, new = dot(step, expected), dot(step, change)

    def update(quadratic: Quadratic) -> Quadratic:
        gain, loss = change[:, None] * change / new, expected[:, None] * expected / old
        return Quadratic.of(quadratic.matrix + (gain - loss))

    return when((new > old / 5) & (new < old * 5), update, quadratic)
