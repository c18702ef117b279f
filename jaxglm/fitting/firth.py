"""Firth's estimates: the root of the score after its first-order bias is taken out.

With C(u, u₀) the NLL at u averaged over responses drawn at u₀, a row's score gains half the
trace of its covariance times ∂²/∂u₀² ∂C/∂u. For a canonical link, the sum of these is the
gradient of −½ log det of the information. For other links it is the gradient of nothing.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..backend.arrays import Array, Flag, namespace
from ..backend.control import pytree, select, static, when
from ..backend.linalg import dot, inverse_root, moving
from ..matrices.rows import Block, Rows, Source
from ..models import derived
from ..models.likelihood import Likelihood
from ..problem.information import Information, information_sums
from ..problem.objective import Loss, Objective, Sums
from ..solvers import newton, search
from ..solvers.choice import history_for
from ..solvers.newton import Newton
from ..solvers.search import Rules, Search
from ..status import Status
from .algorithm import Algorithm
from .attempt import Attempt
from .newton import NewtonFit
from .recovery.origin import concluded, set_out
from .recovery.rank import find_rank
from .specification import Specification

# Once steps are this small, secants know the adjusted score's slope better than Fisher does.
_NEAR = 0.1
# By now a small step that does not shrink is rounding.
_LATE = 100


@pytree
class FirthFit(Algorithm):
    """Fisher scoring, which BFGS updates finish. It begins at the plain estimates if any exist."""

    solver: Newton = static()

    def attempt(self, spec: Specification, rows: Source) -> Attempt:
        plain = NewtonFit(self.solver).attempt(spec, rows)
        rank = find_rank(spec, rows, plain.scaling)

        def adjust(plain: Attempt) -> Attempt:
            objective = Objective(rows, spec.loss(plain.scaling, plain.responses.weight))
            attempt, rules, origin, _ = set_out(self.solver, spec, objective, rank, plain)
            point = select(
                plain.solution.status == Status.CONVERGED, plain.solution.point, origin.point
            )
            problem = _Adjusted.of(objective, attempt._replace(basis=origin.root))
            state = newton.start(point, rules.free, history_for(self.solver, point))
            ended = search.run(_Scoring(rules, origin.root), problem, state)
            return concluded(attempt, ended.solution, origin.root)

        valid = rank.finite & plain.responses.is_valid
        return when(valid, adjust, plain.invalid_unless(valid))

    def differentiable(self, spec: Specification, rows: Rows, attempt: Attempt) -> Attempt:
        objective = Objective(rows, spec.loss(attempt.scaling, rows.row_weights.sum()))
        problem, point, basis = (
            _Adjusted.of(objective, attempt),
            attempt.solution.point,
            attempt.basis,
        )

        def equations(move: Array) -> Array:
            return jnp.where(
                moving(basis), problem.sums(point + basis @ move).gradient @ basis, move
            )

        def tangent_solve(times: Callable[[Array], Array], vector: Array) -> Array:
            slopes = lax.map(times, jnp.eye(len(vector), dtype=vector.dtype)).T
            return jnp.linalg.solve(slopes, vector)

        move = lax.custom_root(equations, 0 * point, lambda _, zero: zero, tangent_solve)
        return attempt.with_solution(point=point + basis @ move)


class _Adjusted(NamedTuple):
    """The adjusted score as a solver's problem. Its Hessian is the information, in `basis`."""

    objective: Objective
    basis: Array
    df_resid: Array

    @classmethod
    def of(cls, objective: Objective, attempt: Attempt) -> "_Adjusted":
        df_resid = attempt.responses.n_obs - attempt.free.sum()
        return cls(objective, attempt.basis, df_resid.astype(attempt.basis.dtype))

    def sums(self, point: Array) -> Sums:
        (rows, loss), basis = self.objective, self.basis
        information, pearson = rows.total(information_sums, loss, point, Information(True), basis)
        root = basis @ inverse_root(information, moving(basis))
        root = root if pearson is None else root * namespace(root).sqrt(pearson / self.df_resid)
        value, gradient = rows.total(_adjusted_score, loss, point, root)
        return Sums(*(part / loss.total_weight for part in (value, gradient, information)))


@pytree
class _Scoring:
    rules: Rules
    basis: Array

    def accepts(self, state: Search, sums: Sums) -> Flag:
        # There is no loss to compare, so a step is too long when the score turns against it.
        return dot(sums.gradient, state.direction) <= -0.5 * state.slope

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        fisher = self.basis @ inverse_root(sums.hessian, moving(self.basis))
        change = state.gradient - before.gradient
        secant = state.memory.updated(before.length, before.gradient, change)
        curvature = secant._replace(root=select(before.size < _NEAR, secant.root, fisher))
        state = newton.aimed(self.rules, state._replace(memory=curvature), curvature)
        converged = search.is_negligible(self.rules, state, state.n_iter > _LATE)
        return search.settle(self.rules, state, converged)

    def advance(self, problem: _Adjusted, state: Search) -> Search:
        return search.step(self, state, problem.sums(state.trial))


def _skew(likelihood: Likelihood, u: Array) -> Array:
    expected_score = jax.grad(partial(derived.expected_nll, likelihood))
    return jax.jacfwd(jax.jacfwd(expected_score, argnums=1), argnums=1)(u, u)


def _adjusted_score(block: Block, loss: Loss, point: Array, root: Array) -> tuple[Array, Array]:
    local = loss.local(block, point)
    values, scores, _ = loss.derivatives(block, local, 1)
    skew = loss.likelihood.over_rows(_skew, local.u, keep=local.keep) * block.weights
    covariance = loss.scaling.local_covariance(local.design, root, root, len(block.weights))
    adjusted = scores + (skew * covariance).sum(axis=(1, 2)) / 2
    return values.sum(), loss.scaling.pull(local.design, adjusted)
