"""The default fit, by Newton's method.

The first attempt looks for no dependent column, separation or edge. A well-conditioned Hessian
rules out the first, and convergence the others. Without those it is unfinished, and recovery
takes over.
"""

from ..backend.arrays import YES, Array, Flag, namespace
from ..backend.control import is_traced, pytree, static, when
from ..matrices.rows import Source
from ..problem.objective import Objective
from ..problem.scaling import Scaling, column_sums
from ..solvers import newton, search
from ..solvers.choice import history_for, rules_for
from ..solvers.curvature import Curvature
from ..solvers.newton import Newton
from ..solvers.quasi_newton import QuasiNewton
from ..solvers.search import Solution
from ..status import Status
from .algorithm import Algorithm, first_attempt
from .attempt import Attempt
from .pilot import fit_pilot, plan_for
from .recovery.rank import find_rank
from .recovery.rounds import WALL, in_rounds
from .responses import response_sums
from .specification import Specification
from .start import given_start, level_start

# Ordinary data needs far fewer iterations than this.
_MOST_BEFORE_RECOVERY = 60


@pytree
class NewtonFit(Algorithm):
    """Its first attempt also takes a batch of responses, unless it records a history."""

    solver: Newton = static()

    def attempt(self, spec: Specification, rows: Source, aliased: Array | None = None) -> Attempt:
        """Leaves out the `aliased` columns, if they are known."""
        layout, solver = spec.layout, self.solver
        responses, plan = (
            rows.total(response_sums, spec.likelihood),
            plan_for(rows, layout.predictors),
        )
        few = rows if plan.sample is None else rows.sample(plan.sample)
        scaling = Scaling.fitted(layout, sums := few.total(column_sums))
        free = spec.free if aliased is None else spec.free & ~layout.spread(aliased, False)
        point = (
            level_start(spec, few, responses) if spec.init is None else given_start(spec, scaling)
        )
        xp = namespace(point, free)
        point = xp.where(free, xp.broadcast_to(point, (*responses.faults.shape, layout.size)), 0)
        rules = rules_for(solver, point, free)._replace(scaling=scaling)
        if solver.recover:
            rules = rules._replace(max_iter=min(solver.max_iter, _MOST_BEFORE_RECOVERY), wall=WALL)
        curvature, history = Curvature.unknown(point, free), history_for(solver, point)
        if plan.sample is not None and spec.init is None:
            pilot = Objective(few, spec.loss(scaling, sums.weight))
            point, curvature = fit_pilot(pilot, rules, point, plan)
        objective = Objective(
            rows.centred_once(scaling.centres), spec.loss(scaling, responses.weight)
        )
        if plan.reuses:
            method = QuasiNewton(rules, plan.patience)
            ended = search.run(
                method, objective, method.start(point, curvature, plan.stride, history)
            )
            root = ended.memory.curvature.root
        else:
            ended = search.run(
                newton.Damped(rules, True), objective, newton.start(point, free, history)
            )
            root = ended.memory.root
        unfinished = has_failed(ended.solution, solver.max_iter)
        return first_attempt(spec, responses, scaling, free, ended.solution, root, unfinished)

    def finish(self, spec: Specification, rows: Source, attempt: Attempt) -> Attempt:
        if not self.solver.recover:
            return super().finish(spec, rows, attempt)

        def recover(attempt: Attempt) -> Attempt:
            rank = find_rank(spec, rows, attempt.scaling)
            attempt = attempt.invalid_unless(rank.finite)
            if not is_traced(rank) and attempt.unfinished and rank.aliased.any():
                attempt = self.attempt(spec, rows, rank.aliased)  # often nothing else is wrong
            return in_rounds(self.solver, spec, rows, rank, attempt)

        return when(attempt.unfinished, recover, attempt)


@pytree
class TextbookFit(Algorithm):
    """`Newton(exact=True)`. Its iterates are what was asked for, so nothing recovers from them."""

    solver: Newton = static()

    def attempt(self, spec: Specification, rows: Source) -> Attempt:
        responses = rows.total(response_sums, spec.likelihood)
        scaling = Scaling.fitted(spec.layout, rows.total(column_sums))
        free = spec.free & ~spec.layout.spread(find_rank(spec, rows, scaling).aliased, False)
        point = namespace(free).where(free, given_start(spec, scaling), 0)
        method = newton.Textbook(rules_for(self.solver, point, free)._replace(scaling=scaling))
        objective = Objective(
            rows.centred_once(scaling.centres), spec.loss(scaling, responses.weight)
        )
        ended = search.run(
            method, objective, newton.start(point, free, history_for(self.solver, point))
        )
        root, diverged = ended.memory.root, ended.status == Status.DIVERGED
        attempt = first_attempt(spec, responses, scaling, free, ended.solution, root, diverged)
        return attempt._replace(ill_conditioned=YES)


def has_failed(solution: Solution, max_iter: int) -> Flag:
    """Whether a solver ended short of the optimum, and not for want of the user's iterations."""
    spent = (solution.status == Status.MAX_ITER) & (solution.n_iter >= max_iter)
    return (solution.status != Status.CONVERGED) & ~spent
