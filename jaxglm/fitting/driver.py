"""A fit as a chain of pure stages: attempt, take more care if need be, and report."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..backend.control import is_traced, least_in_batch, pytree, when
from ..backend.masking import guarded
from ..matrices.rows import Rows, in_short_blocks
from ..problem.objective import Objective
from ..problem.scaling import Basis
from ..solvers.implicit import stationary
from ..solvers.search import History
from ..status import Status
from . import firth
from .attempts import attempt_for, has_own_stages
from .batched.groups import grouped
from .covariance import covariance, meat
from .ordinary import first_attempt
from .recovery.rounds import second_attempt
from .specification import Attempt, Job, terms_of, unpenalised


@pytree
class Estimate:
    """A fit's numbers, flat and in the user's coordinates, with a row for the intercept."""

    finite: Array  # the estimates, or a point far along `direction` if they diverge
    direction: Array
    least_move: Array  # a change in η along `direction` that is smaller than this is rounding
    cov: Array | None
    dispersion: Array | None
    aliased: Array
    separated: Array
    status: Array
    n_iter: Array
    n_obs: Array
    n_params: Array
    history: History | None


def estimate(job: Job, rows: Any) -> tuple[Estimate, Array | None]:
    """Fit, and give η too if the rows are in memory."""
    if job.settings.traced:
        return _traced(job, rows)
    if not isinstance(rows, Rows) or has_own_stages(job) or rows.threaded:
        attempt = attempt_for(job, rows)
    else:
        # One dispatch, on the bet that the data is ordinary.
        attempt, result = _at_once(job, rows)
        if not attempt.troubled:
            return result
    return report(job, rows, when(attempt.troubled, partial(second_attempt, job, rows), attempt))


def report(job: Job, rows: Any, attempt: Attempt) -> tuple[Estimate, Array | None]:
    """The estimate, and η too if the rows are in memory."""
    result = summarise(job, rows, attempt)
    if not isinstance(rows, Rows):
        return result, None
    return result, in_short_blocks(rows).collect(
        eta_of, attempt.terms.basis, attempt.solution.point
    )


def summarise(job: Job, rows: Any, attempt: Attempt) -> Estimate:
    """Add the covariance, and go back to the user's coordinates."""
    settings, point = job.settings, attempt.solution.point
    n_params, df_resid = _degrees(attempt)
    root = middle = dispersion = None
    if settings.cov is not None:
        assert settings.kind is not None
        objective, delicate = Objective(rows, attempt.terms), attempt.delicate
        if is_traced(delicate):
            # The delicate sums suit every member of a batch. A choice for each would run both
            # kinds, and JAX could not reverse its derivative.
            delicate = ~least_in_batch(~delicate)
        root, dispersion = covariance(
            objective, point, attempt.frame, delicate, df_resid, settings.cov, settings.kind
        )
        n_obs = attempt.census.count
        middle = meat(objective, point, root, n_obs, df_resid, settings.cov, settings.kind)
    return _in_user_coordinates(job, attempt, root, middle, dispersion, n_params)


@jax.jit
def _at_once(job: Job, rows: Rows) -> tuple[Attempt, tuple[Estimate, Array | None]]:
    attempt = first_attempt(job, rows)
    return attempt, report(job, rows, attempt)


@jax.jit
def _traced(job: Job, rows: Rows) -> tuple[Estimate, Array]:
    attempt = _solved_in_groups(*lax.stop_gradient((job, rows)))
    status = attempt.solution.status
    if job.descent is None:
        return guarded(status == Status.CONVERGED, _at_optimum, attempt, job, rows)
    # Descent has no optimum to appeal to, so it is differentiated through its steps. The run
    # above only tells whether that is safe, and is dropped unless a derivative is taken.
    sound = (status != Status.INVALID_INPUT) & (status != Status.DIVERGED)
    return guarded(sound, lambda job, rows: _with_eta(job, rows, solved(job, rows)), job, rows)


def solved(job: Job, rows: Rows) -> Attempt:
    """Both attempts, for traced rows."""
    first = attempt_for(job, rows)
    if job.strengths is not None and job.strengths.l1 is not None:
        return first  # it is never troubled
    care = partial(second_attempt, *lax.stop_gradient((job, rows)))
    last = when(first.troubled, care, lax.stop_gradient(first))
    if job.descent:
        return replace(first, solution=replace(first.solution, status=last.solution.status))
    # The basis is the same, but under vmap the first is known to be shared if X is.
    return replace(last, terms=first.terms)


_solved_in_groups = grouped(solved)


def _at_optimum(attempt: Attempt, job: Job, rows: Rows) -> tuple[Estimate, Array]:
    terms = terms_of(job, attempt.terms.basis, jnp.asarray(rows.whole().weights).sum())
    objective, point = Objective(rows, terms), attempt.solution.point
    if job.settings.firth:
        point = firth.differentiable(firth.adjusted(job, objective, attempt), point)
    else:
        point = stationary(objective, point, attempt.frame)
    solution = replace(attempt.solution, point=point)
    return _with_eta(job, rows, replace(attempt, terms=terms, solution=solution))


def _with_eta(job: Job, rows: Rows, attempt: Attempt) -> tuple[Estimate, Array]:
    """`report`, for traced rows."""
    eta = rows.collect(_masked_eta, attempt.terms.basis, attempt.solution.point)
    invalid = attempt.solution.status == Status.INVALID_INPUT
    return summarise(job, rows, attempt), eta + jnp.where(invalid, jnp.nan, 0)


def eta_of(block: Rows, basis: Basis, point: Array, keep: Array | None = None) -> Array:
    """A block's η. Rows of weight zero get theirs as well, unless they hold NaN."""
    keep = jnp.ones(len(block.y), bool) if keep is None else keep
    return basis.local(basis.adopt(block, keep), point)[: basis.predictors]


def _masked_eta(block: Rows, basis: Basis, point: Array) -> Array:
    """`eta_of`, with the rows that hold NaN kept out of its derivatives."""
    eta = lax.stop_gradient(eta_of(block, basis, point))
    finite = jnp.isfinite(eta).all(axis=0)
    return jnp.where(finite, eta_of(block, basis, point, finite), eta)


@jax.jit
def _degrees(attempt: Attempt) -> tuple[Array, Array]:
    n_params = attempt.free.sum()
    return n_params, attempt.census.count - n_params


@jax.jit
def _in_user_coordinates(
    job: Job,
    attempt: Attempt,
    root: Array | None,
    middle: Array | None,
    dispersion: Array | None,
    n_params: Array,
) -> Estimate:
    basis, solution, limit = attempt.terms.basis, attempt.solution, attempt.limit
    invalid = solution.status == Status.INVALID_INPUT
    separated = limit.separated

    def shown(point: Array) -> Array:
        point = basis.to_user(point)
        if not job.settings.symmetric:
            return point
        table, extras = basis.split(point)
        table -= table.mean(axis=1, keepdims=True) * unpenalised(job, basis)[:, None]
        return jnp.concatenate([table.ravel(), extras])

    if job.settings.symmetric:
        table, extras = basis.split(separated)
        separated = basis.spread(table.any(axis=1), extras)
    cov = None
    if root is not None:
        root = jax.vmap(basis.to_user, in_axes=1, out_axes=1)(root)
        unknown = attempt.aliased | separated | invalid
        cov = (root if middle is None else root @ middle) @ root.T
        cov = jnp.where(unknown | unknown[:, None], jnp.nan, cov)
    history = solution.history
    return Estimate(
        finite=shown(solution.point) + jnp.where(invalid, jnp.nan, 0),
        direction=jnp.where(separated, shown(limit.direction), 0),
        least_move=jnp.finfo(limit.direction.dtype).eps ** 0.5 * jnp.abs(limit.direction).max(),
        cov=cov,
        dispersion=dispersion,
        aliased=attempt.aliased,
        separated=separated,
        status=solution.status,
        n_iter=solution.n_iter,
        n_obs=attempt.census.count,
        n_params=n_params,
        history=history and History(jax.vmap(shown)(history.params), history.loss),
    )
