"""L-BFGS: optax's two-loop recursion under the shared line search. It forms no Hessian."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..backend.control import pytree, select, static
from ..problem.objective import Sums
from ..status import Status
from . import search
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


class _Memory(NamedTuple):
    pairs: Any
    flattest: Array  # the largest inverse curvature met along any step, in scaled coordinates
    quiet: Array  # how many steps in a row have been within tolerance


@pytree
class Limited:
    """L-BFGS in coordinates divided by `scale`, which should be about diag(H)^−½."""

    rules: Rules
    scale: Array
    pairs: int = static()

    @jax.jit
    def start(self, point: Array, history: History | None) -> Search:
        memory = _Memory(self._recursion().init(point), jnp.zeros((), point.dtype), jnp.int32(0))
        return search.begin(point, memory, history)

    def accepts(self, state: Search, sums: Sums) -> Array:
        return search.falls_enough(state, sums)

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        recursion, (pairs, flattest, quiet) = self._recursion(), state.memory
        step, change = state.point - before.point, state.gradient - before.gradient
        bend = step @ change
        # Without positive curvature the pairs could point uphill, so they are forgotten.
        pairs = select(bend > 0, pairs, recursion.init(step))
        scaled, pairs = recursion.update(
            state.gradient * self.scale, pairs, state.point / self.scale
        )
        stride = jnp.linalg.norm(step / self.scale) / jnp.linalg.norm(scaled)
        boost = jnp.where((bend > 0) | ~(stride > 0) | jnp.isinf(stride), 1, 2 * stride)
        direction = jnp.where(state.gradient.any(), -boost * scaled * self.scale, 0)
        variance = jnp.where(bend > 0, step @ step / bend, 0)
        flattest = jnp.maximum(
            flattest, jnp.where(bend > 0, jnp.sum((step / self.scale) ** 2) / bend, 0)
        )
        aim = partial(search.aim, self.rules, replace(state, least_variance=variance))
        # The pairs forget flat directions, so the gradient must be small even for the flattest.
        slope = state.gradient @ direction
        doubt = aim(-_CAUTION * flattest * self.scale**2 * state.gradient, variance, slope).size
        state = aim(direction, variance)
        quiet = jnp.where(state.size <= self.rules.tol, quiet + 1, 0)
        sure = (quiet > 0) & (bend > 0) & (doubt <= self.rules.tol)
        state = replace(state, memory=_Memory(pairs, flattest, quiet))
        return search.settle(
            self.rules, state, sure | (quiet >= _QUIET_STEPS) | ~state.gradient.any()
        )

    def advance(self, problem: Any, state: Search) -> Search:
        return _step(self, state, problem.sums(state.trial))

    def _recursion(self) -> Any:
        import optax

        return optax.scale_by_lbfgs(self.pairs)


@jax.jit
def _step(method: Limited, state: Search, sums: Sums) -> Search:
    state = search.step(method, state, sums)
    # A step within tolerance that cannot be taken has met rounding.
    rounding = (state.status == Status.STALLED) & (state.memory.quiet > 0) & ~state.blocked
    return replace(state, status=jnp.where(rounding, jnp.int32(Status.CONVERGED), state.status))
