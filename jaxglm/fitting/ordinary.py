"""The first attempt at a fit, which is the last for ordinary data.

It looks for no dependent column, separation or edge. A well-conditioned Hessian rules out
the first, and convergence the others. Without those it only says that it is in trouble.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..problem.objective import Objective, Terms
from ..problem.scaling import Basis, column_sums
from ..solvers import newton, search
from ..solvers.choice import rules_for, trail_for
from ..solvers.descent import Descent, descend
from ..solvers.lbfgs import LBFGS, Limited
from ..solvers.newton import Newton
from ..solvers.search import Rules, Search, Solution
from ..status import Status
from .layout import descent_layout
from .pilot import Plan, fit_pilot, plan_for
from .recovery.rank import find_rank
from .specification import Attempt, Census, Job, Limit, census_of, free_coordinates, terms_of
from .start import level_start

# Ordinary data needs far fewer iterations than this.
_PATIENT_ITERATIONS = 60
# A trial this short that still leaves the domain has met an edge.
WALL = 1e-3


def first_attempt(job: Job, rows: Any, aliased: Array | None = None) -> Attempt:
    """Run the job's solver. Newton's leaves out the `aliased` columns, if they are known."""
    solver = job.settings.solver
    census = rows.total(census_of, job.likelihood)
    if job.descent is not None:
        return _descend(job, job.descent, rows, census)
    plan = plan_for(rows, job.likelihood.form.predictors) if is_default(job) else Plan()
    few = rows if plan.sample is None else rows.sample(plan.sample)
    terms, pilot_terms = set_up(job, census, *few.total(column_sums))
    if not is_default(job) and job.settings.has_hessian:
        aliased = find_rank(job, rows, terms.basis).aliased
    level = None if _has_start(job) else level_start(job, few, census, terms.basis)
    rules, point, aliased = _rules_and_point(job, terms.basis, level, aliased)
    objective = Objective(terms.basis.settled(rows), terms)
    if isinstance(solver, LBFGS):
        solution, frame = _limited(solver, objective, rules, point)
        return _attempt(job, census, terms, rules, aliased, solution, frame)
    pilot = None
    if plan.sample is not None and job.init is None:
        pilot = fit_pilot(Objective(few, pilot_terms), rules, point, plan)
    method, state = _begin(job, plan.lazy, rules, point, pilot, plan.patience, plan.stride)
    state = search.run(method, objective, state)
    return _attempt(job, census, terms, rules, aliased, state.solution, state.memory.root)


def _has_start(job: Job) -> bool:
    solver = job.settings.solver
    return job.init is not None or (isinstance(solver, Newton) and solver.exact)


@jax.jit
def set_up(
    job: Job, census: Census, moments: Array, count: Array, weight: Array
) -> tuple[Terms, Terms]:
    """The terms for all rows, and for the rows that these sums are of."""
    basis = Basis.fitted(moments, count, job.likelihood.form.predictors, job.settings.intercept)
    return terms_of(job, basis, census.weight), terms_of(job, basis, weight)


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
    if is_default(job):
        rules = replace(rules, max_iter=min(rules.max_iter, _PATIENT_ITERATIONS), wall=WALL)
    return rules, jnp.where(free, level, 0), aliased


@partial(jax.jit, static_argnums=1)
def _begin(
    job: Job,
    lazy: bool,
    rules: Rules,
    point: Array,
    pilot: Search | None,
    patience: float,
    stride: int,
) -> tuple[newton.Plain, Search]:
    solver = job.settings.solver
    assert isinstance(solver, Newton)
    point = point if pilot is None else pilot.point
    state = newton.start(point, rules.free, trail_for(solver, point))
    if not lazy:
        return newton.Exact(rules) if solver.exact else newton.Plain(rules, True), state
    memory = replace(state.memory, stride=jnp.int32(stride))
    if pilot is not None:
        # The pilot's curvature is good for one step, and the next Hessian is at a better point.
        memory = replace(memory, root=pilot.memory.root, definite=pilot.status == Status.CONVERGED)
    return newton.Lazy(rules, True, patience), replace(state, memory=memory)


def _limited(
    solver: LBFGS, objective: Objective, rules: Rules, point: Array
) -> tuple[Solution, Array]:
    method = Limited(rules, objective.diagonal_guess(point) ** -0.5, solver.memory)
    state = search.run(method, objective, method.start(point, trail_for(solver, point)))
    return newton.confirmed(objective, rules, state), _plain_frame(rules, point)


def _plain_frame(rules: Rules, point: Array) -> Array:
    mask = rules.free.astype(point.dtype)
    return jnp.diag(mask) if rules.has_hessian else mask


def _descend(job: Job, descent: Descent, rows: Any, census: Census) -> Attempt:
    form = job.likelihood.form
    basis = Basis.plain(rows.columns, form.predictors, job.likelihood.dtype)
    terms = terms_of(job, basis, census.weight)
    rules, point, aliased = _rules_and_point(job, basis, None, None)
    layout = descent_layout(form.predictors, rows.columns, job.settings.intercept)
    solution = descend(
        descent, Objective(rows, terms), layout, rules, point, not form.is_likelihood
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
        troubled=(troubled | job.settings.firth) & census.is_valid,
        delicate=jnp.asarray(solver is not None and not is_default(job)),
    )


def is_default(job: Job) -> bool:
    """Whether the solver is the safeguarded Newton."""
    return isinstance(job.settings.solver, Newton) and not job.settings.solver.exact


def is_safeguarded(job: Job) -> bool:
    """Whether the careful stages may take over. Other solvers' iterates are what was asked for."""
    return is_default(job) or (isinstance(job.settings.solver, LBFGS) and job.settings.has_hessian)
