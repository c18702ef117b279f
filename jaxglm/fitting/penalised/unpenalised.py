"""The fit of the unpenalised columns alone.

A penalised coefficient is always finite, so only these columns can be aliased or separated, and
they are so in the whole fit exactly if they are in this small one.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...backend.control import pytree, select, when
from ...matrices.rows import Rows
from ...matrices.subset import select_basis, select_columns
from ...problem.penalties import Strengths
from ...problem.scaling import Basis
from ...solvers.newton import Newton
from ...status import Status
from ..ordinary import first_attempt
from ..recovery.rounds import second_attempt
from ..specification import Attempt, Job, Limit, unpenalised

# A stream cannot hand out some of its columns, so all are fitted if there are no more than this.
_MOST_STREAMED = 2000


@pytree
class Bare:
    """The small fit, in the user's coordinates of the whole one."""

    point: Array
    aliased: Array
    separated: Array
    direction: Array
    status: Array

    @property
    def is_separated(self) -> Array:
        return self.status == Status.SEPARATED


def fit_bare(job: Job, rows: Any) -> Bare:
    """Fit the intercept, the extras and the unpenalised columns, with every safeguard."""
    assert job.strengths is not None
    form, in_memory = job.likelihood.form, isinstance(rows, Rows)
    count = job.strengths.bare if in_memory else rows.columns
    if count + job.settings.intercept + form.extras == 0 or (
        not in_memory and count > _MOST_STREAMED
    ):
        return _nothing(job, rows.columns)
    small, columns = _small_job(job, rows.columns, count)
    few = select_columns(rows, columns) if in_memory else rows
    attempt = (_at_once if in_memory and not few.threaded else first_attempt)(small, few)
    attempt = when(attempt.troubled, partial(second_attempt, small, few), attempt)
    return _widened(small, attempt, columns, rows.columns)


def screened_attempt(job: Job, rows: Any) -> Attempt:
    """`first_attempt` for a ridge fit that is too wide to have a Hessian to warn it."""
    bare = fit_bare(job, rows)
    # Far along the separating direction the loss is flat, so the solver leaves the point there.
    if job.settings.traced or bare.is_separated:
        init = bare.point if job.init is None else select(bare.is_separated, bare.point, job.init)
        job = replace(job, init=init)
    k = job.likelihood.form.predictors
    return with_limit(first_attempt(job, rows, bare.aliased[: (rows.columns + 1) * k : k]), bare)


@jax.jit
def with_limit(attempt: Attempt, bare: Bare) -> Attempt:
    """The attempt, marked as separated if the small fit is."""
    limited = bare.is_separated & (attempt.solution.status == Status.CONVERGED)
    direction = attempt.terms.basis.from_user(bare.direction)
    limit = Limit(
        jnp.where(limited, bare.separated, attempt.limit.separated),
        jnp.where(limited, direction, attempt.limit.direction),
    )
    status = jnp.where(limited, jnp.int32(Status.SEPARATED), attempt.solution.status)
    return replace(attempt, solution=replace(attempt.solution, status=status), limit=limit)


_at_once = jax.jit(first_attempt)


def _plain(job: Job, columns: int) -> Basis:
    return Basis.plain(columns, job.likelihood.form.predictors, job.likelihood.dtype)


@partial(jax.jit, static_argnums=1)
def _nothing(job: Job, width: int) -> Bare:
    basis = _plain(job, width)
    zero = basis.spread(0 * basis.scale, job.likelihood.extra_start)
    return Bare(zero, zero != zero, zero != zero, 0 * zero, jnp.int32(Status.MAX_ITER))


@partial(jax.jit, static_argnums=(1, 2))
def _small_job(job: Job, width: int, count: int) -> tuple[Job, Array]:
    """The job for `count` columns. Penalised ones that fill up the count are held by a ridge."""
    penalised = ~unpenalised(job, _plain(job, width))[1:]
    columns = jnp.sort(jnp.argsort(penalised, stable=True)[:count])
    strengths = Strengths(None, penalised[columns].astype(job.likelihood.dtype), count)
    settings = replace(job.settings, solver=Newton(), has_hessian=True)
    return replace(job, strengths=strengths, init=None, settings=settings), columns


@partial(jax.jit, static_argnums=3)
def _widened(small: Job, attempt: Attempt, columns: Array, width: int) -> Bare:
    basis, extras, wide = attempt.terms.basis, small.likelihood.form.extras, _plain(small, width)
    places = select_basis(wide, columns, extras)[1]
    kept = basis.spread(unpenalised(small, basis), jnp.ones(extras, bool))

    def widen(values: Array) -> Array:
        return jnp.zeros(wide.n_coefs + extras, values.dtype).at[places].set(values)

    return Bare(
        point=widen(basis.to_user(attempt.solution.point * kept)),
        aliased=widen(attempt.aliased),
        separated=widen(attempt.limit.separated & kept),
        direction=widen(basis.to_user(attempt.limit.direction * kept)),
        status=attempt.solution.status,
    )
