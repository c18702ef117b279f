"""The first attempt at a fit, which is the last for ordinary data.

It looks for no dependent column, separation or edge. A well-conditioned Hessian rules out
the first, and convergence the others. Without those it only says that it is in trouble.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..control import pytree, static
from ..design.basis import Basis, column_sums
from ..linalg import epsilon
from ..objective import Objective, Terms
from ..solvers import newton, search
from ..solvers.choice import rules_for, trail_for
from ..solvers.descent import descend
from ..solvers.lbfgs import LBFGS, Limited
from ..solvers.newton import Newton
from ..solvers.search import Rules, Search, Solution
from ..status import Status
from .job import Attempt, Census, Job, Limit, census_of, free_coordinates, terms_of
from .rank import find_rank
from .start import level_start

# Ordinary data needs far fewer iterations than this.
_PATIENT_ITERATIONS = 60
# A trial this short that still leaves the domain has met an edge.
WALL = 1e-3


class Plan(NamedTuple):
    """How to get curvature: from a sample of this size if any, and how long to make it last."""

    sample: int | None
    patience: float | None


def plan_for(rows: Any, columns: int, predictors: int) -> Plan:
    """Weigh the cost of a Hessian against that of the gradients which it would save."""
    cost = 1.5 + (columns + 1) * (predictors + 1) / 28  # in gradient passes
    # At a steady rate r, six more digits take 6 / −log₁₀ r passes.
    patience = max(0.3, 10 ** (-6 / (cost + 4)))
    size = max(len(rows) / (4 + cost), 30 * (columns + 1) * predictors**0.5, 2000)
    if rows.can_sample and 3 * size <= len(rows):
        return Plan(int(size) // 256 * 256, patience)
    return Plan(None, patience if cost > 8 else None)


def first_attempt(job: Job, rows: Any, aliased: Array | None = None) -> Attempt:
    """Run the job's solver. Newton's leaves out the `aliased` columns, if they are known."""
    solver, form = job.settings.solver, job.likelihood.form
    census = rows.total(census_of, job.likelihood)
    if solver is None:
        return _descend(job, rows, census)
    plan = Plan(None, None)
    if isinstance(solver, Newton) and not solver.exact:
        plan = plan_for(rows, rows.columns, form.predictors)
    few = rows if plan.sample is None else rows.sample(plan.sample)
    terms, pilot_terms = set_up(job, census, *few.total(column_sums))
    if isinstance(solver, LBFGS) or solver.exact:
        aliased = find_rank(job, rows, terms.basis).aliased if job.settings.has_hessian else None
    level = None if _has_start(job) else level_start(job, few, census, terms.basis)
    rules, point, aliased = _rules_and_point(job, terms.basis, level, aliased)
    objective = Objective(rows, terms)
    if isinstance(solver, LBFGS):
        return _attempt(
            job, census, terms, rules, aliased, *_limited(solver, objective, rules, point)
        )
    if plan.sample is not None:
        state = _from_pilot(job, Objective(few, pilot_terms), rules, point, plan)
    else:
        state = _begin(job, rules, point)
    state = search.run(_method(solver, rules, plan), objective, state)
    return _attempt(job, census, terms, rules, aliased, state.solution, state.memory.root)


def _has_start(job: Job) -> bool:
    solver = job.settings.solver
    return job.init is not None or (isinstance(solver, Newton) and solver.exact)


def _method(solver: Newton, rules: Rules, plan: Plan) -> newton.Plain:
    if solver.exact:
        return newton.Exact(rules)
    rules = replace(rules, max_iter=min(solver.max_iter, _PATIENT_ITERATIONS), wall=WALL)
    return (
        newton.Plain(rules, True)
        if plan.patience is None
        else newton.Lazy(rules, True, plan.patience)
    )


@jax.jit
def set_up(
    job: Job, census: Census, moments: Array, count: Array, weight: Array
) -> tuple[Terms, Terms]:
    """The terms for all rows, and for the rows that these sums are of."""
    basis = Basis.fitted(moments, count, job.likelihood.form.predictors, job.settings.intercept)
    return terms_of(job, basis, census.weight), replace(terms_of(job, basis, weight), rough=True)


@jax.jit
def _rules_and_point(
    job: Job, basis: Basis, level: Array | None, aliased_columns: Array | None
) -> tuple[Rules, Array, Array]:
    free = free_coordinates(job, basis)
    aliased = jnp.zeros_like(free)
    if aliased_columns is not None:
        aliased = basis.spread(aliased_columns, aliased[basis.n_coefs :])
    if level is None:
        zero = basis.spread(jnp.zeros_like(basis.scale), job.likelihood.extra_start)
        level = zero if job.init is None else basis.from_user(job.init)
    free &= ~aliased
    rules = rules_for(job.settings.solver, level, free)
    rules = replace(rules, view=basis, has_hessian=job.settings.has_hessian)
    return rules, jnp.where(free, level, 0), aliased


@jax.jit
def _begin(job: Job, rules: Rules, point: Array) -> Search:
    assert job.settings.solver is not None
    return newton.start(point, rules.free, trail_for(job.settings.solver, point))


def _from_pilot(job: Job, pilot: Objective, rules: Rules, point: Array, plan: Plan) -> Search:
    """Begin at a loose fit to the sample, with the sample's Hessian if that is sound."""
    terms, method, state = _pilot(pilot.terms, rules, point, len(pilot.rows), plan.patience)
    state = search.run(method, Objective(pilot.rows, terms), state)
    point = state.point if job.init is None else point
    return _handed_over(
        job, rules, point, pilot.with_terms(l2=terms.l2).hessian(point), pilot.terms, terms
    )


@jax.jit
def _pilot(
    terms: Terms, rules: Rules, point: Array, size: int, patience: float
) -> tuple[Terms, newton.Lazy, Search]:
    # A ridge worth a fraction of a row keeps a column that is rare in the sample finite.
    table, extras = terms.basis.split(jnp.ones_like(point))
    ridge = jnp.concatenate([table.at[0].set(0).ravel(), 0 * extras]) * 0.1 / size
    terms = replace(terms, l2=ridge if terms.l2 is None else terms.l2 + ridge)
    rules = replace(rules, max_iter=20, tol=0.02, view=None, wall=WALL)
    return terms, newton.Lazy(rules, False, patience), newton.start(point, rules.free)


@jax.jit
def _handed_over(
    job: Job, rules: Rules, point: Array, hessian: Array, plain: Terms, ridged: Terms
) -> Search:
    state = _begin(job, rules, point)
    hessian -= jnp.diag(ridged.l2 if plain.l2 is None else ridged.l2 - plain.l2)
    memory = state.memory.renewed(hessian, rules.free)
    # Full rank on the sample proves full rank, if it stands clear of float32's rounding.
    sound = memory.definite & (memory.inflation < epsilon(jnp.zeros((), jnp.float32)) ** -0.6)
    return replace(
        state, memory=jax.tree.map(lambda a, b: jnp.where(sound, a, b), memory, state.memory)
    )


def _limited(
    solver: LBFGS, objective: Objective, rules: Rules, point: Array
) -> tuple[Solution, Array]:
    method = Limited(rules, objective.diagonal_guess(point) ** -0.5, solver.memory)
    state = search.run(method, objective, method.start(point, trail_for(solver, point)))
    return newton.confirmed(objective, rules, state), _plain_frame(rules, point)


def _plain_frame(rules: Rules, point: Array) -> Array:
    mask = rules.free.astype(point.dtype)
    return jnp.diag(mask) if rules.has_hessian else mask


@pytree
class _Table:
    """What an optax optimiser sees: `params` in the user's shape, then any extras."""

    predictors: int = static()
    skipped: int = static()
    n_coefs: int = static()

    def unravel(self, point: Array) -> Any:
        params = point[self.skipped : self.n_coefs]
        params = params if self.predictors == 1 else params.reshape(-1, self.predictors)
        return params if len(point) == self.n_coefs else (params, point[self.n_coefs :])

    def ravel(self, tree: Any) -> Array:
        flat = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])
        return jnp.pad(flat, (self.skipped, 0))


def descent_layout(predictors: int, columns: int, intercept: bool) -> _Table:
    """How descent shows a point to its optimiser."""
    return _Table(predictors, 0 if intercept else predictors, (columns + 1) * predictors)


def _descend(job: Job, rows: Any, census: Census) -> Attempt:
    form = job.likelihood.form
    basis = Basis.plain(rows.columns, form.predictors, job.likelihood.dtype)
    terms = terms_of(job, basis, census.weight)
    rules, point, aliased = _rules_and_point(job, basis, None, None)
    layout = descent_layout(form.predictors, rows.columns, job.settings.intercept)
    solution = descend(
        job.descent, Objective(rows, terms), layout, rules, point, not form.is_likelihood
    )
    return _attempt(job, census, terms, rules, aliased, solution, _plain_frame(rules, point))


@jax.jit
def _attempt(
    job: Job,
    census: Census,
    terms: Terms,
    rules: Rules,
    aliased: Array,
    solution: Solution,
    frame: Array,
) -> Attempt:
    solver = job.settings.solver
    troubled = solution.status != Status.CONVERGED
    if solver is not None:
        troubled &= (solution.status != Status.MAX_ITER) | (solution.n_iter < solver.max_iter)
    status = jnp.where(census.is_valid, solution.status, jnp.int32(Status.INVALID_INPUT))
    if not is_safeguarded(job):
        troubled &= solution.status == Status.DIVERGED  # perhaps only because X is not finite
    return Attempt(
        census=census,
        terms=terms,
        free=rules.free,
        aliased=aliased,
        solution=replace(solution, status=status),
        frame=frame,
        limit=Limit.none(solution.point),
        troubled=troubled & census.is_valid,
        delicate=jnp.asarray(solver is not None and not is_default(job)),
    )


def is_default(job: Job) -> bool:
    """Whether the solver is the safeguarded Newton."""
    return isinstance(job.settings.solver, Newton) and not job.settings.solver.exact


def is_safeguarded(job: Job) -> bool:
    """Whether the careful stages may take over. Other solvers' iterates are what was asked for."""
    return is_default(job) or (isinstance(job.settings.solver, LBFGS) and job.settings.has_hessian)
