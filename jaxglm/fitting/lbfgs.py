"""A fit by L-BFGS."""

from dataclasses import replace
from typing import ClassVar

from ..backend.arrays import YES, Array, namespace
from ..backend.control import is_traced, pytree, select, static, when
from ..matrices.rows import Source
from ..problem.objective import Objective
from ..problem.scaling import Scaling, column_sums
from ..solvers import newton, search
from ..solvers.choice import history_for, rules_for
from ..solvers.lbfgs import LBFGS, LimitedMemory
from ..status import Status
from .algorithm import Algorithm, first_attempt, plain_basis
from .attempt import Attempt
from .newton import has_failed
from .penalised.unpenalised import fit_unpenalised
from .recovery.rank import find_rank
from .recovery.rounds import in_rounds
from .responses import response_sums
from .specification import Specification
from .start import given_start, level_start


@pytree
class CheckedLBFGSFit(Algorithm):
    """Where a Hessian can be formed. One judges the result, and Newton recovers from a failure."""

    solver: LBFGS = static()

    def attempt(self, spec: Specification, rows: Source) -> Attempt:
        return _attempt(self.solver, spec, rows, None, has_hessian=True)

    def finish(self, spec: Specification, rows: Source, attempt: Attempt) -> Attempt:
        def recover(attempt: Attempt) -> Attempt:
            rank = find_rank(spec, rows, attempt.scaling)
            return in_rounds(self.solver, spec, rows, rank, attempt.invalid_unless(rank.finite))

        return when(attempt.unfinished, recover, attempt)


@pytree
class WideLBFGSFit(Algorithm):
    """Where no Hessian can be formed. Under a ridge, the few unpenalised columns are checked."""

    solver: LBFGS = static()
    is_one_program: ClassVar[bool] = False

    def attempt(self, spec: Specification, rows: Source) -> Attempt:
        if spec.strengths is None:
            return _attempt(self.solver, spec, rows, None, has_hessian=False)
        small = fit_unpenalised(spec, rows)
        # Far along the separating direction the loss is flat, so the solver leaves the point there.
        if is_traced(small) or small.is_separated:
            init = (
                small.point
                if spec.init is None
                else select(small.is_separated, small.point, spec.init)
            )
            spec = replace(spec, init=init)
        return small.marking(_attempt(self.solver, spec, rows, small.aliased, has_hessian=False))


def _attempt(
    solver: LBFGS, spec: Specification, rows: Source, aliased: Array | None, has_hessian: bool
) -> Attempt:
    responses = rows.total(response_sums, spec.likelihood)
    scaling = Scaling.fitted(spec.layout, rows.total(column_sums))
    if has_hessian:
        aliased = spec.layout.spread(find_rank(spec, rows, scaling).aliased, False)
    free = spec.free if aliased is None else spec.free & ~aliased
    point = level_start(spec, rows, responses) if spec.init is None else given_start(spec, scaling)
    point = namespace(point, free).where(free, point, 0)
    rules = rules_for(solver, point, free)._replace(scaling=scaling)
    objective = Objective(rows.centred_once(scaling.centres), spec.loss(scaling, responses.weight))
    method = LimitedMemory(rules, objective.diagonal_guess(point) ** -0.5, solver.memory)
    ended = search.run(method, objective, method.start(point, history_for(solver, point)))
    solution = newton.confirmed(objective, rules, ended) if has_hessian else ended.solution
    failed = (
        has_failed(solution, solver.max_iter) if has_hessian else ended.status == Status.DIVERGED
    )
    basis = plain_basis(free, point.dtype, has_hessian)
    attempt = first_attempt(spec, responses, scaling, free, solution, basis, failed)
    return attempt._replace(ill_conditioned=YES)
