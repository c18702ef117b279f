"""Recovery from separation and from the edges of the domain.

Newton's method runs in rounds. After each, the fit may set escaping directions aside, look
deeper into flat ones, or raise or ease a barrier, and then it goes again.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...backend.arrays import NO, YES, Array, Flag, counter, namespace
from ...backend.control import loop, select, when
from ...backend.tolerances import FLAT, UNSETTLED, epsilon
from ...matrices.rows import Source
from ...problem.objective import Barrier, Objective
from ...solvers import newton, search
from ...solvers.curvature import Curvature
from ...solvers.lbfgs import LBFGS
from ...solvers.newton import Newton
from ...solvers.search import Rules, Search, Solution
from ...status import Status
from ..attempt import Attempt
from ..specification import Specification
from . import boundary
from .origin import Origin, concluded, set_out
from .rank import Rank
from .separation import Escape, find_escape, has_faded, is_sound, limit_of

# A trial this short that still leaves the domain has met an edge.
WALL = 1e-3


class _Round(NamedTuple):
    solution: Solution
    escape: Escape
    flat: Array  # the share of its first curvature at which a direction counts as flat
    barrier: Barrier | None  # None where there are several predictors
    easings: Array  # left to do, or −1 before there is a barrier
    again: Flag


def in_rounds(
    solver: Newton | LBFGS, spec: Specification, rows: Source, rank: Rank, attempt: Attempt
) -> Attempt:
    """Take over from the attempt, if it is unfinished."""
    loss = spec.loss(attempt.scaling, attempt.responses.weight)

    def recover(attempt: Attempt) -> Attempt:
        objective = Objective(rows.centred_once(attempt.scaling.centres), loss)
        attempt, rules, origin, point = set_out(solver, spec, objective, rank, attempt)
        state = _first_round(objective, origin, attempt.solution._replace(point=point))
        state = loop(lambda state: state.again, partial(_go_round, objective, rules, origin), state)
        return _judged(
            objective, origin, state, concluded(attempt, state.solution, state.escape.basis)
        )

    return when(attempt.unfinished, recover, attempt)


def _judged(objective: Objective, origin: Origin, state: _Round, attempt: Attempt) -> Attempt:
    """Tell an interior optimum from one on an edge, or at infinity."""
    point, ended = state.solution.point, state.solution.status == Status.CONVERGED

    def mark_edge(attempt: Attempt) -> Attempt:
        held = boundary.is_held(objective, point, state.escape.basis)
        return attempt.with_status((held, Status.BOUNDARY))

    def set_limit(attempt: Attempt) -> Attempt:
        walled = objective.with_loss(barrier=state.barrier)
        limit, separation = limit_of(walled, origin, point, state.escape)
        cases = (separation, Status.SEPARATED), (True, Status.BOUNDARY)
        return attempt._replace(limit=limit).with_status(*cases)

    if state.barrier is not None:
        attempt = when(ended & (state.easings >= 0), mark_edge, attempt)
    return when(ended & state.escape.lost.any(), set_limit, attempt)


def _first_round(objective: Objective, origin: Origin, solution: Solution) -> _Round:
    point = origin.point
    zero = np.zeros(origin.root.shape, point.dtype)
    barrier = boundary.no_barrier(point) if objective.loss.scaling.layout.predictors == 1 else None
    flat = np.array(FLAT(point), point.dtype)
    return _Round(solution, Escape(zero, origin.root, zero[0]), flat, barrier, counter(-1), YES)


def _go_round(objective: Objective, rules: Rules, origin: Origin, state: _Round) -> _Round:
    ended = _search(objective.with_loss(barrier=state.barrier), rules, origin, state)
    # The last step of a search is taken unseen, and beside an edge it could cross.
    unseen = (state.easings >= 0) & (ended.status == Status.CONVERGED)
    point = select(unseen, ended.point - ended.length * ended.direction, ended.point)
    escape = state.escape._replace(basis=ended.memory.root)
    state = state._replace(solution=ended.solution._replace(point=point), escape=escape, again=NO)

    def set_aside(state: _Round) -> _Round:
        found, escape = find_escape(objective, origin, point, ended.direction, state.escape)
        # Further along, the rows that escape leave no trace in the other estimates.
        further = point + escape.direction
        solution = state.solution._replace(
            point=select(is_sound(objective, further), further, point)
        )
        return select(found, state._replace(solution=solution, escape=escape, again=YES), state)

    def raise_barrier(state: _Round) -> _Round:
        fresh = _first_round(objective, origin, state.solution._replace(point=origin.point))
        barrier = boundary.find_barrier(objective, origin.point)
        return fresh._replace(barrier=barrier, easings=counter(boundary.easings(point)))

    unsettled = (ended.status != Status.CONVERGED) | (ended.size > UNSETTLED(point))
    # After the last easing, the edge may prove to be only where the NLL overflows.
    suspect = unsettled | has_faded(origin, escape.basis) | (state.easings == 0)
    state, walled = _next_round(when(suspect, set_aside, state), ended)
    return state if state.barrier is None else when(walled, raise_barrier, state)


def _search(objective: Objective, rules: Rules, origin: Origin, state: _Round) -> Search:
    point, _, n_iter, history = state.solution
    if state.barrier is not None:
        rules = rules._replace(wall=namespace(state.easings).where(state.easings < 0, WALL, 0))
    curvature = Curvature.unknown(point, rules.free)._replace(root=state.escape.basis)
    method = newton.Whitened(rules, origin.anchor, state.flat)
    return search.run(method, objective, search.begin(point, curvature, history, n_iter))


def _next_round(state: _Round, ended: Search) -> tuple[_Round, Array]:
    """Go again if there is more to try, and say whether an edge is in the way."""
    stalled = (ended.status == Status.STALLED) & ~state.again
    walled = stalled & ended.blocked & (state.easings < 0)
    deepen = stalled & ~walled & (state.flat > epsilon(state.flat))
    ease = (ended.status == Status.CONVERGED) & ~state.again & (state.easings > 0)
    state = state._replace(
        flat=select(deepen, state.flat**2, state.flat),
        barrier=state.barrier and select(ease, boundary.eased(state.barrier), state.barrier),
        easings=state.easings - ease,
        again=state.again | deepen | ease,
    )
    return state, walled
