"""L-BFGS: optax's two-loop recursion under the shared line search. It forms no Hessian."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..control import pytree, select, static
from ..objective import Sums
from . import search
from .search import History, Rules, Search
from .settings import check_count, check_tolerance

# One short step may only mean that the curvature is misjudged.
_QUIET_STEPS = 3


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
    memory: int = 15
    history: bool = False

    def __post_init__(self) -> None:
        check_count("max_iter", self.max_iter, least=0)
        check_count("memory", self.memory)
        check_tolerance(self.tol)


@pytree
class Limited:
    """L-BFGS in coordinates divided by `scale`, which should be about diag(H)^−½."""

    rules: Rules
    scale: Array
    pairs: int = static()

    @jax.jit
    def start(self, point: Array, history: History | None) -> Search:
        return search.begin(point, (self._recursion().init(point), jnp.int32(0)), history)

    def accepts(self, state: Search, sums: Sums) -> Array:
        return search.falls_enough(state, sums)

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        recursion, (pairs, quiet) = self._recursion(), state.memory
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
        state = search.aim(self.rules, replace(state, least_variance=variance), direction, variance)
        quiet = jnp.where(state.size <= self.rules.tol, quiet + 1, 0)
        converged = (quiet >= _QUIET_STEPS) | (state.size <= 1e-3 * self.rules.tol) & (bend > 0)
        state = replace(state, memory=(pairs, quiet))
        return search.settle(self.rules, state, converged | ~state.gradient.any())

    def advance(self, problem: Any, state: Search) -> Search:
        return search.step(self, state, problem.sums(state.trial))

    def _recursion(self) -> Any:
        import optax

        return optax.scale_by_lbfgs(self.pairs)
