"""Working sets: solve on the columns that seem to matter, then check all the others."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...backend.arrays import Array, Flag, counter, namespace, with_entries
from ...backend.control import is_traced, loop
from ...problem.objective import Objective
from ...solvers import search
from ...solvers.proximal import Proximal
from ...solvers.quadratic import violates
from ...solvers.search import Search, Solution
from ...status import RUNNING, Status, first_status

# Up to this many coefficients, all columns are in the working set.
_FEW = 256
# A set has room to grow, so that it and its Hessian serve for many values of α.
_SIZES = (64, 256, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8000)
_MOST_TRACED = 2048


class Part(NamedTuple):
    """A working set, and how its last search ended."""

    objective: Objective
    places: Array | None  # of its coordinates in a whole point, or None if it has them all
    ended: Search | None = None


class Progress(NamedTuple):
    """A solution so far. Under another penalty it is a warm start."""

    solution: Solution
    gradient: Array  # of the loss there; needed only where some columns are left out
    part: Part | None = None


def solve(method: Proximal, objective: Objective, progress: Progress) -> Progress:
    """Minimise over all columns. The objective has no penalty, since that is the method's."""
    solution = progress.solution._replace(status=counter(RUNNING), n_iter=counter())
    part, progress = progress.part, Progress(solution, progress.gradient)
    if len(solution.point) <= _FEW or solution.history:
        part = part or Part(_centred_once(objective), None)
        ended = _run(method, part, solution)
        return Progress(ended.solution, progress.gradient, part._replace(ended=ended))

    def with_new_part(progress: Progress) -> Progress:
        return _round(method, objective, progress, _choose(method, objective, progress))

    if part is not None and not _wanting(method, progress, part.places):
        progress = _round(method, objective, progress, part)
    return loop(lambda progress: progress.solution.status == RUNNING, with_new_part, progress)


def _choose(method: Proximal, objective: Objective, progress: Progress) -> Part:
    """The columns in use, and those nearest to being so."""
    (rows, loss), point = objective, progress.solution.point
    xp, k = namespace(point, progress.gradient), loss.scaling.layout.predictors
    in_use = (point != 0) | (method.l1 == 0)
    urges = xp.where(in_use, xp.inf, xp.abs(progress.gradient) / method.l1)
    urges = loss.scaling.layout.table(xp.where(method.rules.free, urges, -1))[1:].max(axis=1)
    if is_traced(urges):
        size = min(_MOST_TRACED // k, 4 * len(rows) + _FEW)
    else:
        used = np.isinf(urges).sum()
        need = k * min((urges > 1).sum() * 1.1, used * 2 + 32)
        size = next((size for size in _SIZES if size >= need + k), _SIZES[-1]) // k
        if used >= size:
            raise ValueError(
                f"penalty: over {_SIZES[-1]:,} coefficients would be in use, and their Hessian is "
                "too large; raise alpha"
            )
    columns = xp.sort(xp.argsort(-urges, stable=True)[:size])
    scaling, places = loss.scaling.select(columns)
    rows = rows if size >= rows.columns else rows.select(columns)
    return Part(_centred_once(Objective(rows, loss._replace(scaling=scaling))), places)


def _centred_once(objective: Objective) -> Objective:
    return objective._replace(rows=objective.rows.centred_once(objective.loss.scaling.centres))


def _round(method: Proximal, objective: Objective, progress: Progress, part: Part) -> Progress:
    assert part.places is not None
    before, places, xp = progress.solution, part.places, namespace(part.places)
    free, l1, l2, start = (
        xp.take(vector, places)
        for vector in (method.rules.free, method.l1, method.l2, before.point)
    )
    rules = method.rules._replace(free=free, scaling=part.objective.loss.scaling)
    narrow = replace(method, rules=rules, l1=l1, l2=l2, secant=len(places) <= 2 * _FEW)
    ended = _run(narrow, part, before._replace(point=start))
    point = with_entries(xp.zeros_like(before.point), places, ended.point)
    after = Progress(ended.solution._replace(point=point), objective.sums(point).gradient)
    # Go on if the working set has converged but another column is wanted. A round that takes no
    # step counts as one, so that a set which cannot grow comes to an end.
    more = (ended.status == Status.CONVERGED) & _wanting(method, after, places)
    n_iter = xp.maximum(ended.n_iter, before.n_iter + more)
    cases = (more & (n_iter < method.rules.max_iter), RUNNING), (more, Status.MAX_ITER)
    solution = Solution(point, first_status(*cases, otherwise=ended.status), n_iter)
    # A compiled loop needs a state of one shape, and has no use for the part.
    return Progress(
        solution, after.gradient, None if is_traced(point) else part._replace(ended=ended)
    )


def _run(method: Proximal, part: Part, solution: Solution) -> Search:
    """Search a working set, from where its last search ended or else from `solution`."""
    if part.ended is None:
        state = method.start(solution.point, solution.history, solution.n_iter)
    else:
        state = method.resume(part.ended, solution.n_iter)
    return search.run(method, part.objective, state)


def _wanting(method: Proximal, progress: Progress, places: Array | None) -> Flag:
    """Whether some coordinate outside the working set breaks the optimality conditions."""
    wrong = violates(progress.gradient, method.l1) | (progress.solution.point != 0)
    return with_entries(wrong & method.rules.free, places, False).any()
