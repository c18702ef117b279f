"""Firth's estimates: the root of the score after its first-order bias is taken out.

With C(u, u₀) the NLL at u averaged over responses drawn at u₀, a row's score gains half the
trace of its covariance times ∂²/∂u₀² ∂C/∂u. For a canonical link, the sum of these is the
gradient of −½ log det of the information. For other links it is the gradient of nothing.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..backend.control import pytree, static
from ..backend.linalg import inverse_root, moving
from ..matrices.rows import Rows
from ..models import derived
from ..models.derived import Structure
from ..problem.information import Information
from ..problem.objective import Objective, Sums, Terms, weighted
from ..solvers import newton, search
from ..solvers.search import Rules, Search
from ..status import Status
from .covariance import information_sums
from .recovery.origin import concluded, set_out
from .recovery.rank import Rank
from .specification import Attempt, Job

# Once steps are this small, secants know the adjusted score's slope better than Fisher does.
_NEAR = 0.1
# By now a small step that does not shrink is rounding.
_LATE = 100


@pytree
class Adjusted:
    """The adjusted score as a solver's problem. Its Hessian is the information, in `frame`."""

    objective: Objective
    frame: Array
    df_resid: Array
    kind: Structure = static()

    def sums(self, point: Array) -> Sums:
        rows, terms = self.objective.rows, self.objective.terms
        expected = Information(self.kind, expected=True)
        information, pearson = rows.total(information_sums, terms, point, self.frame, expected)
        root = _covariance_root(self.frame, information, pearson, self.df_resid)
        value, gradient = rows.total(_adjusted_score, terms, point, root, expected)
        return Sums(*(part / terms.total_weight for part in (value, gradient, information)))


def adjusted(job: Job, objective: Objective, attempt: Attempt) -> Adjusted:
    """The problem, within the directions of the attempt's frame."""
    assert job.settings.kind is not None
    df_resid = attempt.census.count - attempt.free.sum()
    return Adjusted(objective, attempt.frame, df_resid, job.settings.kind)


def firth_attempt(job: Job, rows: Any, rank: Rank, attempt: Attempt) -> Attempt:
    """Fisher scoring, which BFGS updates finish. It begins at the plain estimates if any exist."""
    attempt, rules, origin = set_out(job, rows, rank, attempt)
    first = attempt.solution
    point = jnp.where(first.status == Status.CONVERGED, first.point, origin.point)
    problem = adjusted(job, Objective(rows, attempt.terms), replace(attempt, frame=origin.root))
    state = newton.start(point, rules.free, jax.tree.map(lambda a: a * jnp.nan, first.history))
    state = search.run(_Scoring(rules, origin.root), problem, state)
    return concluded(attempt, state.solution, origin.root)


def differentiable(problem: Adjusted, point: Array) -> Array:
    """`point`, as the function of `problem` that keeps the adjusted score zero."""
    frame = problem.frame

    def equations(move: Array) -> Array:
        score = problem.sums(point + frame @ move).gradient @ frame
        return jnp.where(moving(frame), score, move)

    def tangent_solve(times: Any, vector: Array) -> Array:
        slopes = lax.map(times, jnp.eye(len(vector), dtype=vector.dtype)).T
        return jnp.linalg.solve(slopes, vector)

    return point + frame @ lax.custom_root(equations, 0 * point, lambda _, z: z, tangent_solve)


@pytree
class _Scoring:
    rules: Rules
    frame: Array

    def accepts(self, state: Search, sums: Sums) -> Array:
        # There is no loss to compare, so a step is too long when the score turns against it.
        return sums.gradient @ state.direction <= -0.5 * state.slope

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        fisher = self.frame @ inverse_root(sums.hessian, moving(self.frame))
        secant = newton.bfgs(before, state.gradient - before.gradient)
        root = jnp.where(before.size < _NEAR, secant, fisher)
        state = newton.aimed(self.rules, replace(state, memory=replace(state.memory, root=root)))
        converged = search.is_negligible(self.rules, state, 1.0 * (state.n_iter > _LATE))
        return search.settle(self.rules, state, converged)

    def advance(self, problem: Adjusted, state: Search) -> Search:
        return search.step(self, state, problem.sums(state.trial))


@jax.jit
def _covariance_root(frame: Array, information: Array, pearson: Any, df_resid: Array) -> Array:
    root = frame @ inverse_root(information, moving(frame))
    return root if pearson is None else root * jnp.sqrt(pearson / df_resid)


def _adjusted_score(
    block: Rows, terms: Terms, point: Array, root: Array, expected: Information
) -> tuple[Array, Array]:
    def row(terms: Terms, u: Array, y: Array) -> tuple[Array, Array, Array]:
        expected_score = jax.grad(partial(derived.expected_nll, terms.likelihood, expected.kind))
        skew = jax.jacfwd(jax.jacfwd(expected_score, argnums=1), argnums=1)(u, u)
        return *jax.value_and_grad(terms.likelihood.nll)(u, y), skew

    block, (losses, scores, skew) = weighted(row, block, terms, point)
    spread = jax.vmap(partial(terms.basis.push, block), in_axes=1)(root)
    covariance = jnp.sum(spread[:, :, None] * spread[:, None], axis=0)
    return losses.sum(), terms.basis.pull(
        block, scores + jnp.sum(skew * covariance, axis=(1, 2)) / 2
    )
