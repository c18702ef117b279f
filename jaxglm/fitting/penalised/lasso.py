"""A fit with an L1 penalty: the unpenalised columns first, then proximal Newton from there."""

from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from ...backend.arrays import NO, Array, counter, namespace
from ...backend.control import pytree, select, static, when
from ...backend.tolerances import FADED
from ...matrices.rows import Source
from ...problem.layout import Layout
from ...problem.objective import Loss, Objective
from ...problem.scaling import Scaling, column_sums
from ...solvers.choice import history_for, rules_for
from ...solvers.newton import Newton
from ...solvers.proximal import Proximal
from ...solvers.search import Solution
from ...status import Status
from ..algorithm import Algorithm, first_attempt
from ..attempt import Attempt, Limit
from ..responses import ResponseSums, response_sums
from ..specification import Specification
from ..start import given_start, level_start
from .unpenalised import UnpenalisedFit, fit_unpenalised
from .working_set import Progress, solve


class Baseline(NamedTuple):
    """What fits to the same rows share, if their penalties differ only by a factor."""

    responses: ResponseSums
    loss: Loss  # without the penalty
    small: UnpenalisedFit
    start: Progress
    is_valid: Array


@pytree
class LassoFit(Algorithm):
    """Its first attempt is its last, since the fit of the unpenalised columns has any recovery."""

    solver: Newton = static()
    is_one_program: ClassVar[bool] = False

    def usual_order(self, spec: Specification) -> int:
        return min(spec.layout.size, 1000)  # that of the columns in use, however many there are

    def attempt(self, spec: Specification, rows: Source) -> Attempt:
        baseline = self.baseline(spec, rows)
        return self.attempt_from(spec, rows, baseline, baseline.start)[0]

    def baseline(self, spec: Specification, rows: Source) -> Baseline:
        """Check the rows, and find a start."""
        responses, sums = rows.total(response_sums, spec.likelihood), rows.total(column_sums)
        scaling = Scaling.fitted(spec.layout, sums)
        small = fit_unpenalised(spec, rows, self.solver.recover)
        # An extra that is infinite without the penalised columns may well be finite with them.
        start = when(
            ~small.is_separated & (small.status != Status.CONVERGED),
            lambda _: level_start(spec, rows, responses),
            scaling.from_user(small.point),
        )
        if spec.init is not None:
            start = select(small.is_separated, start, given_start(spec, scaling))
        start = namespace(start).where(spec.free & ~small.aliased, start, 0)
        loss = Loss(spec.likelihood, scaling, responses.weight)
        solution = Solution(start, counter(), counter(), history_for(self.solver, start))
        progress = Progress(solution, Objective(rows, loss).sums(start).gradient)
        return Baseline(responses, loss, small, progress, responses.is_valid & sums.is_finite)

    def attempt_from(
        self, spec: Specification, rows: Source, baseline: Baseline, progress: Progress
    ) -> tuple[Attempt, Progress]:
        """Fit from a start, which may be the solution for another α."""
        objective, method = Objective(rows, baseline.loss), self._method(spec, baseline)
        progress = solve(method, objective, progress)
        solution, free = progress.solution, method.rules.free
        limit = Limit.none(solution.point)
        if spec.layout.extras:
            solution, limit = _with_extras_held(method, objective, baseline, progress)
        point = (
            _least_shift(spec.layout, method, solution.point) if spec.symmetric else solution.point
        )
        in_use = (free & ((point != 0) | (method.l1 == 0))).astype(point.dtype)
        responses, scaling, solution = (
            baseline.responses,
            baseline.loss.scaling,
            solution._replace(point=point),
        )
        attempt = first_attempt(spec, responses, scaling, free, solution, in_use, NO)
        unchecked = (baseline.small.status != Status.CONVERGED) & (not self.solver.recover)
        attempt = attempt._replace(limit=limit).with_status(
            # The search diverges only where its start has no finite loss.
            (~baseline.is_valid | (solution.status == Status.DIVERGED), Status.INVALID_INPUT),
            (unchecked, Status.STALLED),
            (limit.separated.any(), Status.BOUNDARY),
        )
        return baseline.small.marking(attempt), progress

    def _method(self, spec: Specification, baseline: Baseline) -> Proximal:
        scaling, zero = baseline.loss.scaling, np.zeros(spec.layout.size, spec.likelihood.dtype)
        rules = rules_for(self.solver, zero, spec.free & ~baseline.small.aliased)
        max_iter = select(baseline.is_valid, rules.max_iter, 0)
        l1, l2 = (zero if part is None else part for part in spec.loss(scaling, 1.0).penalty)
        least_curvature = baseline.small.is_separated.astype(zero.dtype)
        return Proximal(rules._replace(scaling=scaling, max_iter=max_iter), l1, l2, least_curvature)


def _with_extras_held(
    method: Proximal, objective: Objective, baseline: Baseline, progress: Progress
) -> tuple[Solution, Limit]:
    """Finish without the extras that have run off to where the loss no longer depends on them."""
    start, solution = baseline.start.solution.point, progress.solution
    before, after = objective.diagonal_guess(start), objective.diagonal_guess(solution.point)
    gone = objective.loss.scaling.layout.is_extra & (after < FADED(after) * before)
    held = replace(method, rules=method.rules._replace(free=method.rules.free & ~gone))
    rest = progress._replace(part=None)
    solution = when(gone.any(), lambda _: solve(held, objective, rest).solution, solution)
    gone &= solution.status == Status.CONVERGED
    return solution, Limit(gone, namespace(gone).where(gone, solution.point - start, 0))


def _least_shift(layout: Layout, method: Proximal, point: Array) -> Array:
    """Of the optima of a symmetric model, the shortest, whatever the order of the classes.

    A common shift of a column's coefficients leaves the loss alone, and with an even number of
    them the L1 term too, while zero stays between the middle two.
    """
    xp, table, k = namespace(point), layout.table(point), layout.predictors
    ordered = xp.sort(table, axis=1)
    shift = xp.clip(table.mean(axis=1), ordered[:, (k - 1) // 2], ordered[:, k // 2])
    tied = layout.table((method.l1 > 0) & (method.l2 == 0))
    return layout.with_table(point, table - tied * shift[:, None])
