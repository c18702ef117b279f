"""The second attempt, for data that is not ordinary: dependent columns, separation and edges.

Newton's method runs in rounds. After each, the fit may set escaping directions aside, look
deeper into flat ones, or raise or ease a barrier, and then it goes again.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...backend.control import is_traced, loop, pytree, select, when
from ...backend.linalg import epsilon
from ...problem.objective import Barrier, Objective
from ...problem.scaling import column_sums
from ...solvers import newton, search
from ...solvers.search import Rules, Search, Solution
from ...status import Status
from .. import firth
from ..ordinary import WALL, first_attempt, is_default, is_safeguarded
from ..specification import Attempt, Job
from ..start import best_point
from . import boundary as edges
from .origin import Origin, concluded, set_out
from .rank import Rank, find_rank
from .separation import Escape, find_escape, has_faded, is_sound, limit_of

# A direction is flat when its curvature has fallen to this power of the rounding unit.
_FLAT = 0.72


@pytree
class _Round:
    solution: Solution
    escape: Escape
    flat: Array
    barrier: Barrier
    easings: Array  # left to do, or −1 before there is a barrier
    again: Array


def second_attempt(job: Job, rows: Any, attempt: Attempt) -> Attempt:
    """Take over from a troubled first attempt."""
    if not is_safeguarded(job):
        return _invalid_unless(jnp.isfinite(rows.total(column_sums)[0]).all(), attempt)
    rank = find_rank(job, rows, attempt.terms.basis)
    attempt = _invalid_unless(rank.finite, attempt)
    if job.settings.firth:
        return when(attempt.troubled, partial(firth.firth_attempt, job, rows, rank), attempt)
    if is_default(job) and not is_traced(rank) and attempt.troubled and rank.aliased.any():
        # Often nothing else is wrong, and the first attempt is fast and compiled already.
        attempt = first_attempt(job, rows, rank.aliased)
    return when(attempt.troubled, partial(_in_rounds, job, rows, rank), attempt)


@jax.jit
def _invalid_unless(finite: Array, attempt: Attempt) -> Attempt:
    status = jnp.where(finite, attempt.solution.status, jnp.int32(Status.INVALID_INPUT))
    solution = replace(attempt.solution, status=status)
    return replace(attempt, solution=solution, troubled=attempt.troubled & finite)


def _in_rounds(job: Job, rows: Any, rank: Rank, attempt: Attempt) -> Attempt:
    attempt, rules, origin = set_out(job, rows, rank, attempt)
    objective = Objective(rows, attempt.terms)
    point = best_point(objective, jnp.stack([origin.point, attempt.solution.point * rules.free]))
    state = _first_round(origin, replace(attempt.solution, point=point))
    state = loop(lambda state: state.again, partial(_go_round, objective, rules, origin), state)

    def set_limit(attempt: Attempt) -> Attempt:
        walled = objective.with_terms(barrier=state.barrier)
        limit, separation = limit_of(walled, origin, state.solution.point, state.escape)
        return _limited(replace(attempt, limit=limit), separation)

    def mark_edge(attempt: Attempt) -> Attempt:
        held = edges.is_held(objective, state.solution.point, state.escape.frame)
        return select(held, _limited(attempt, jnp.asarray(False)), attempt)

    attempt = concluded(attempt, state.solution, state.escape.frame)
    ended = attempt.solution.status == Status.CONVERGED
    attempt = when(ended & (state.easings >= 0), mark_edge, attempt)
    return when(ended & state.escape.lost.any(), set_limit, attempt)


def _go_round(objective: Objective, rules: Rules, origin: Origin, state: _Round) -> _Round:
    can_wall = objective.terms.basis.predictors == 1
    method, begun = _begin_round(rules, origin, state, WALL * can_wall)
    ended = search.run(method, objective.with_terms(barrier=state.barrier), begun)
    state, suspect = _after_search(origin, state, ended)

    def set_aside(state: _Round) -> _Round:
        point = state.solution.point
        found, escape = find_escape(objective, origin, point, ended.direction, state.escape)
        # Further along, the rows that escape leave no trace in the other estimates.
        further = point + escape.direction
        point = jnp.where(is_sound(objective, further), further, point)
        solution = replace(state.solution, point=point)
        return select(found, replace(state, solution=solution, escape=escape, again=found), state)

    def raise_barrier(state: _Round) -> _Round:
        fresh = _first_round(origin, replace(state.solution, point=origin.point))
        barrier = edges.find_barrier(objective, origin.point)
        return replace(fresh, barrier=barrier, easings=jnp.int32(edges.easings(origin.point)))

    state, walled = _next_round(when(suspect, set_aside, state), ended)
    return when(walled, raise_barrier, state) if can_wall else state


@jax.jit
def _first_round(origin: Origin, solution: Solution) -> _Round:
    point = origin.point
    escape = Escape(jnp.zeros_like(origin.root), origin.root, jnp.zeros_like(point))
    flat = jnp.asarray(epsilon(point) ** _FLAT, point.dtype)
    return _Round(solution, escape, flat, edges.no_barrier(point), jnp.int32(-1), jnp.asarray(True))


@jax.jit
def _begin_round(
    rules: Rules, origin: Origin, state: _Round, wall: float
) -> tuple[newton.Careful, Search]:
    point, history = state.solution.point, state.solution.history
    memory = replace(newton.Curvature.unknown(rules.free, point.dtype), root=state.escape.frame)
    rules = replace(rules, wall=jnp.where(state.easings < 0, wall, 0))
    method = newton.Careful(rules, anchor=origin.anchor, flat=state.flat)
    return method, search.begin(point, memory, history, state.solution.n_iter)


@jax.jit
def _after_search(origin: Origin, state: _Round, ended: Search) -> tuple[_Round, Array]:
    """The round's result, and whether to suspect that some direction escapes."""
    escape = state.escape._replace(frame=ended.memory.root)
    # The last step of a search is taken unseen, and beside an edge it could cross.
    point = jnp.where(state.easings >= 0, ended.trial - ended.direction * ended.length, ended.point)
    solution = replace(ended.solution, point=point)
    unsettled = (ended.status != Status.CONVERGED) | (ended.size > epsilon(point) ** 0.35)
    suspect = unsettled | has_faded(origin, escape.frame)
    suspect |= state.easings == 0  # the edge may be only where the NLL overflows
    return replace(state, solution=solution, escape=escape, again=jnp.asarray(False)), suspect


@jax.jit
def _next_round(state: _Round, ended: Search) -> tuple[_Round, Array]:
    """Go again if there is more to try, and say whether an edge is in the way."""
    stalled = (ended.status == Status.STALLED) & ~state.again
    walled = stalled & ended.blocked & (state.easings < 0)
    deepen = stalled & ~walled & (state.flat > epsilon(state.flat))
    ease = (ended.status == Status.CONVERGED) & ~state.again & (state.easings > 0)
    state = replace(
        state,
        flat=jnp.where(deepen, state.flat**2, state.flat),
        barrier=select(ease, edges.eased(state.barrier), state.barrier),
        easings=state.easings - ease,
        again=state.again | deepen | ease,
    )
    return state, walled


@jax.jit
def _limited(attempt: Attempt, separation: Array) -> Attempt:
    status = jnp.where(separation, jnp.int32(Status.SEPARATED), jnp.int32(Status.BOUNDARY))
    return replace(attempt, solution=replace(attempt.solution, status=status))
