"""A fit with an L1 penalty: the unpenalised columns first, then proximal Newton from there."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...backend.control import pytree, when
from ...backend.linalg import epsilon
from ...problem.objective import Objective, Terms
from ...problem.scaling import column_sums
from ...solvers.choice import rules_for, trail_for
from ...solvers.proximal import Proximal
from ...solvers.search import Solution
from ...status import Status
from ..ordinary import set_up
from ..specification import Attempt, Census, Job, Limit, census_of, free_coordinates, terms_of
from ..start import level_start
from .unpenalised import Bare, fit_bare, with_limit
from .working_set import Progress, solve

_PATIENCE = 0.25


@pytree
class Ground:
    """What fits to the same rows share, if their penalties differ only by a factor."""

    census: Census
    terms: Terms  # without the penalty
    bare: Bare
    start: Array
    is_valid: Array


def lasso_attempt(job: Job, rows: Any) -> Attempt:
    """Fit a job that has an L1 strength. No second attempt is needed."""
    ground, progress = break_ground(job, rows)
    return lasso_from(job, rows, ground, progress)[0]


def break_ground(job: Job, rows: Any) -> tuple[Ground, Progress]:
    """Check the rows, and find a start."""
    census, sums = rows.total(census_of, job.likelihood), rows.total(column_sums)
    terms = replace(set_up(job, census, *sums)[0], l1=None, l2=None)
    level = level_start(job, rows, census, terms.basis)
    ground, solution = _ground(job, census, terms, fit_bare(job, rows), level, sums[0])
    return ground, Progress(solution, Objective(rows, terms).sums(ground.start).gradient)


def lasso_from(job: Job, rows: Any, ground: Ground, progress: Progress) -> tuple[Attempt, Progress]:
    """Fit from a start, which may be the solution for another α."""
    objective, method = Objective(rows, ground.terms), _method(job, ground)
    progress = solve(method, objective, progress)
    solution, gone = progress.solution, None
    if job.likelihood.form.extras:
        curvatures = [objective.diagonal_guess(point) for point in (ground.start, solution.point)]
        gone = _faded_extras(ground.terms, *curvatures)
        held = replace(method, rules=replace(method.rules, free=method.rules.free & ~gone))
        rest = replace(progress, part=None)
        solution = when(gone.any(), lambda _: solve(held, objective, rest).solution, solution)
    return with_limit(_attempt(job, ground, method, solution, gone), ground.bare), progress


@jax.jit
def _ground(
    job: Job, census: Census, terms: Terms, bare: Bare, level: Array, moments: Array
) -> tuple[Ground, Solution]:
    basis = terms.basis
    # An extra that is infinite without the penalised columns may well be finite with them.
    sound = bare.is_separated | (bare.status == Status.CONVERGED)
    start = jnp.where(sound, basis.from_user(bare.point), level)
    if job.init is not None:
        start = jnp.where(bare.is_separated, start, basis.from_user(job.init))
    start = jnp.where(free_coordinates(job, basis) & ~bare.aliased, start, 0)
    is_valid = census.is_valid & jnp.isfinite(moments).all()
    assert job.settings.solver is not None
    solution = Solution(start, jnp.int32(0), jnp.int32(0), trail_for(job.settings.solver, start))
    return Ground(census, terms, bare, start, is_valid), solution


@jax.jit
def _method(job: Job, ground: Ground) -> Proximal:
    basis, zero = ground.terms.basis, jnp.zeros_like(ground.start)
    terms = terms_of(job, basis, ground.census.weight)
    free = free_coordinates(job, basis) & ~ground.bare.aliased
    rules = replace(rules_for(job.settings.solver, zero, free), view=basis)
    rules = replace(rules, max_iter=jnp.where(ground.is_valid, rules.max_iter, 0))
    l1, l2 = (zero if strength is None else strength for strength in (terms.l1, terms.l2))
    least_curvature = ground.bare.is_separated.astype(zero.dtype)
    return Proximal(rules, l1, l2, _PATIENCE, least_curvature, secant=True)


@jax.jit
def _faded_extras(terms: Terms, before: Array, after: Array) -> Array:
    """The extras that have run off to where the loss no longer depends on them."""
    is_extra = jnp.arange(len(before)) >= terms.basis.n_coefs
    return is_extra & (after < epsilon(after) ** 0.55 * before)


@jax.jit
def _attempt(
    job: Job, ground: Ground, method: Proximal, solution: Solution, gone: Array | None
) -> Attempt:
    terms = terms_of(job, ground.terms.basis, ground.census.weight)
    point, status, free = solution.point, solution.status, method.rules.free
    limit = Limit.none(point)
    if gone is not None:
        gone &= status == Status.CONVERGED
        limit = Limit(gone, jnp.where(gone, point - ground.start, 0))
        status = jnp.where(gone.any(), jnp.int32(Status.BOUNDARY), status)
    if job.settings.symmetric:
        point = _least_shift(terms, method, point)
    # The search diverges only where its start has no finite loss.
    is_valid = ground.is_valid & (status != Status.DIVERGED)
    status = jnp.where(is_valid, status, jnp.int32(Status.INVALID_INPUT))
    no = jnp.asarray(False)
    return Attempt(
        census=ground.census,
        terms=terms,
        free=free,
        aliased=ground.bare.aliased,
        solution=replace(solution, point=point, status=status),
        frame=(free & ((point != 0) | (method.l1 == 0))).astype(point.dtype),
        limit=limit,
        troubled=no,
        delicate=no,
    )


def _least_shift(terms: Terms, method: Proximal, point: Array) -> Array:
    """Of the optima of a symmetric model, the shortest, whatever the order of the classes.

    A common shift of a column's coefficients leaves the loss alone, and with an even number of
    them the L1 term too, while zero stays between the middle two.
    """
    table, extras = terms.basis.split(point)
    k, ordered = terms.basis.predictors, jnp.sort(table, axis=1)
    shift = jnp.clip(table.mean(axis=1), ordered[:, (k - 1) // 2], ordered[:, k // 2])
    tied = terms.basis.split((method.l1 > 0) & (method.l2 == 0))[0]
    return jnp.concatenate([(table - tied * shift[:, None]).ravel(), extras])
