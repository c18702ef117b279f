"""Where recovery sets out from: a sound start, and a basis that suits the columns."""

from typing import NamedTuple

import numpy as np

from ...backend.arrays import NO, YES, Array, namespace, with_entries
from ...backend.linalg import downhill_root, moving, solve
from ...backend.tolerances import HALF_DIGITS, TRACE
from ...problem.objective import Objective
from ...solvers.choice import rules_for
from ...solvers.lbfgs import LBFGS
from ...solvers.newton import Newton
from ...solvers.search import Rules, Solution
from ...status import Status
from ..attempt import Attempt
from ..specification import Specification
from ..start import level_start, losses_at, sloped_guesses
from .rank import Rank


class Origin(NamedTuple):
    """A start, and the Hessian there as a root R of its inverse and as R⁻¹."""

    point: Array
    root: Array
    anchor: Array


def set_out(
    solver: Newton | LBFGS, spec: Specification, objective: Objective, rank: Rank, attempt: Attempt
) -> tuple[Attempt, Rules, Origin, Array]:
    """The attempt without its aliased columns, the rules for what is left, and the origin.

    Last comes the better of the origin and the attempt's own point.
    """
    layout, responses, xp = spec.layout, attempt.responses, namespace(rank.root)
    aliased = layout.spread(rank.aliased, False)
    free = attempt.free & ~aliased
    columns = rank.root if layout.intercept else with_entries(rank.root, 0, 0)
    level = level_start(spec, objective.rows, responses)
    guesses = sloped_guesses(objective, responses, columns, level)
    points = xp.where(free, xp.concatenate([guesses, attempt.solution.point[None]]), 0)
    losses = losses_at(objective, points)
    start, best = points[losses[:-1].argmin()], points[losses.argmin()]
    basis = _basis(spec, columns * responses.n_obs.astype(columns.dtype) ** 0.5)
    basis = xp.where(free & free[:, None], basis, 0)
    origin = _origin(start, basis, objective.hessian(start, basis))
    rules = rules_for(solver, start, free)._replace(scaling=attempt.scaling)
    return attempt._replace(free=free, aliased=aliased), rules, origin, best


def concluded(attempt: Attempt, solution: Solution, basis: Array) -> Attempt:
    """The attempt, ended by a search from the origin."""
    attempt = attempt._replace(solution=solution, basis=basis, unfinished=NO, ill_conditioned=YES)
    # Such a search diverges only where no start has a finite loss.
    return attempt.with_status((solution.status == Status.DIVERGED, Status.INVALID_INPUT))


def _basis(spec: Specification, columns: Array) -> Array:
    """A basis for points, from one for the unpenalised columns."""
    xp, layout = namespace(columns), spec.layout
    table = columns + xp.diag(~spec.unpenalised)
    if layout.predictors > 1:
        table = xp.kron(table, np.eye(layout.predictors, dtype=table.dtype))
    return xp.pad(table, (0, layout.extras)) + np.diag(layout.is_extra) if layout.extras else table


def _origin(point: Array, basis: Array, hessian: Array) -> Origin:
    xp, free = namespace(hessian), moving(basis)
    # A direction with no curvature at the start gets a little, to be measured against.
    floor = TRACE(point) * xp.abs(hessian.diagonal())
    floor = xp.where(floor > 0, floor, HALF_DIGITS(point) * xp.abs(hessian).max())
    root = basis @ downhill_root(hessian + xp.diag(floor), free)[0]
    anchor = solve(root + xp.diag(~free), np.eye(len(free), dtype=root.dtype))
    return Origin(point, root, anchor * free)
