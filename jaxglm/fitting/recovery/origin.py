"""Where the careful stages set out from: a sound start, and a frame that suits the columns."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...backend.control import pytree
from ...backend.linalg import downhill_root, epsilon, moving
from ...problem.objective import Objective
from ...solvers.choice import rules_for
from ...solvers.search import Rules, Solution
from ...status import Status
from ..specification import Attempt, Job, unpenalised
from ..start import level_start, thorough_start
from .rank import Rank


@pytree
class Origin:
    """A start, and the Hessian there as a root R and as R⁻¹."""

    point: Array
    root: Array
    anchor: Array


def set_out(job: Job, rows: Any, rank: Rank, attempt: Attempt) -> tuple[Attempt, Rules, Origin]:
    """The attempt without its aliased columns, the rules for what is left, and the origin."""
    objective = Objective(rows, attempt.terms)
    attempt, rules, columns, frame = _restricted(job, rank, attempt)
    level = level_start(job, rows, attempt.census, attempt.terms.basis)
    start = thorough_start(objective, attempt.census, level, columns, rules.free)
    return attempt, rules, _origin(start, frame, objective.hessian(start, frame))


@jax.jit
def concluded(attempt: Attempt, solution: Solution, frame: Array) -> Attempt:
    """The attempt, ended by a search from the origin."""
    # Such a search diverges only where no start has a finite loss.
    no_start = solution.status == Status.DIVERGED
    status = jnp.where(no_start, jnp.int32(Status.INVALID_INPUT), solution.status)
    solution, no = replace(solution, status=status), jnp.asarray(False)
    return replace(attempt, solution=solution, frame=frame, troubled=no, delicate=~no)


@jax.jit
def _restricted(job: Job, rank: Rank, attempt: Attempt) -> tuple[Attempt, Rules, Array, Array]:
    """The attempt without its aliased columns, its rules, and frames for columns and points."""
    basis, point = attempt.terms.basis, attempt.solution.point
    aliased = basis.spread(rank.aliased, jnp.zeros(job.likelihood.form.extras, bool))
    free = attempt.free & ~aliased
    columns = rank.root.at[0].multiply(job.settings.intercept)
    table = jnp.kron(
        columns * attempt.census.count**0.5 + jnp.diag(~unpenalised(job, basis)),
        jnp.eye(basis.predictors, dtype=point.dtype),
    )
    frame = jnp.eye(len(point), dtype=point.dtype).at[: len(table), : len(table)].set(table)
    rules = replace(rules_for(job.settings.solver, point, free), view=basis)
    return (
        replace(attempt, free=free, aliased=aliased),
        rules,
        columns,
        frame * free * free[:, None],
    )


@jax.jit
def _origin(point: Array, frame: Array, hessian: Array) -> Origin:
    free = moving(frame)
    # A direction with no curvature at the start gets a little, to be measured against.
    floor = epsilon(point) ** 0.9 * jnp.abs(jnp.diagonal(hessian))
    floor = jnp.where(floor > 0, floor, epsilon(point) ** 0.5 * jnp.abs(hessian).max())
    root = frame @ downhill_root(hessian + jnp.diag(floor), free)[0]
    return Origin(point, root, jnp.linalg.inv(root + jnp.diag(~free)) * free)
