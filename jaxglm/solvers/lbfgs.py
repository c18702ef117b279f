"""L-BFGS under the shared line search. It forms no Hessian."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..backend.arrays import Array, Flag, counter, namespace, with_entries
from ..backend.control import pytree, select, static
from ..backend.linalg import dot, matvec, solve, vecmat
from ..problem.objective import Sums
from ..status import Status, first_status
from . import search
from .problem import Problem
from .search import History, Rules, Search
from .settings import check_count, check_tolerance

# A short step may only mean that the curvature is misjudged. So many in a row are rounding.
_QUIET_STEPS = 100
# The flattest direction may be this much flatter than any step has shown.
_CAUTION = 3


@dataclass(frozen=True)
class LBFGS:
    """Limited-memory BFGS, for problems whose Hessian is too large to form.

    Args:
        max_iter: The most iterations.
        tol: The error allowed, relative to the largest parameter.
        memory: How many past steps shape the direction.
        history: Record each iterate and its loss.
    """

    max_iter: int = 2000
    tol: float | None = None
    memory: int = 30
    history: bool = False

    def __post_init__(self) -> None:
        check_count("max_iter", self.max_iter, least=0)
        check_count("memory", self.memory)
        check_tolerance(self.tol)


class _Pairs(NamedTuple):
    """The last few steps s and changes of gradient y, in a ring."""

    steps: Array
    changes: Array
    products: Array  # sᵢᵀyⱼ where pair i is no newer than pair j, and otherwise zero
    added: Array  # how many pairs ever were

    @classmethod
    def empty(cls, room: int, like: Array) -> "_Pairs":
        vectors = np.zeros((room, len(like)), like.dtype)
        return cls(vectors, vectors, np.eye(room, dtype=like.dtype), counter())

    def adding(self, step: Array, change: Array) -> "_Pairs":
        slot = self.added % len(self.steps)
        steps = with_entries(self.steps, slot, step)
        products = with_entries(self.products, slot, 0)
        products = with_entries(products, (slice(None), slot), matvec(steps, change))
        return _Pairs(steps, with_entries(self.changes, slot, change), products, self.added + 1)

    def times(self, gradient: Array, first_guess: Array) -> Array:
        """The inverse Hessian times a vector: the two-loop recursion, as two triangular solves."""
        steps, changes, products, _ = self
        shares = solve(products, matvec(steps, gradient))
        inner = first_guess * (gradient - vecmat(shares, changes))
        rest = products.diagonal() * shares - matvec(changes, inner)
        return inner + vecmat(solve(products.T, rest), steps)


class _Recent(NamedTuple):
    pairs: _Pairs
    flattest: Array  # the largest inverse curvature met along any step, in scaled coordinates
    quiet: Array  # how many steps in a row have been within tolerance


@pytree
class LimitedMemory:
    """L-BFGS in coordinates divided by `scale`, which should be about diag(H)^−½."""

    rules: Rules
    scale: Array
    room: int = static()  # for pairs

    def start(self, point: Array, history: History | None) -> Search:
        memory = _Recent(_Pairs.empty(self.room, point), np.zeros((), point.dtype), counter())
        return search.begin(point, memory, history)

    def accepts(self, state: Search, sums: Sums) -> Flag:
        return search.falls_enough(state, sums)

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        xp, (pairs, flattest, quiet) = namespace(sums.value), state.memory
        step, gradient = state.point - before.point, state.gradient * self.scale
        scaled, change = step / self.scale, gradient - before.gradient * self.scale
        bend, steepness = dot(scaled, change), xp.sqrt(dot(gradient, gradient))
        curved, stride = bend > 0, xp.sqrt(dot(scaled, scaled))
        # Without positive curvature the pairs could point uphill, so they are forgotten, and the
        # next step is twice the last.
        pairs = select(curved, pairs.adding(scaled, change), _Pairs.empty(self.room, step))
        plain = xp.where(stride > 0, 2 * stride, xp.minimum(steepness, 1)) / steepness
        direction = pairs.times(gradient, xp.where(curved, bend / dot(change, change), plain))
        direction = xp.where(steepness > 0, -direction * self.scale, 0)
        variance = xp.where(curved, dot(step, step) / bend, 0)
        flattest = xp.maximum(flattest, xp.where(curved, stride**2 / bend, 0))
        aim = partial(search.aim, self.rules, state._replace(least_variance=variance))
        # The pairs forget flat directions, so the gradient must be small even for the flattest.
        slope = dot(state.gradient, direction)
        doubt = aim(-_CAUTION * flattest * self.scale * gradient, variance, slope).size
        state = aim(direction, variance, slope)
        quiet = xp.where(state.size <= self.rules.tol, quiet + 1, 0)
        sure = (quiet > 0) & curved & (doubt <= self.rules.tol)
        state = state._replace(memory=_Recent(pairs, flattest, quiet))
        return search.settle(self.rules, state, sure | (quiet >= _QUIET_STEPS) | (steepness == 0))

    def advance(self, problem: Problem, state: Search) -> Search:
        state = search.step(self, state, problem.sums(state.trial))
        # A step within tolerance that cannot be taken has met rounding.
        rounding = (state.status == Status.STALLED) & (state.memory.quiet > 0) & ~state.blocked
        status = first_status((rounding, Status.CONVERGED), otherwise=state.status)
        return state._replace(status=status)
