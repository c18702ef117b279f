"""A fit by gradient descent, in the user's own coordinates."""

from typing import cast

from ..backend.arrays import Flag, namespace
from ..backend.control import pytree, static
from ..matrices.rows import Rows, Source
from ..problem.objective import Objective
from ..problem.scaling import Scaling
from ..solvers.choice import rules_for
from ..solvers.descent import Descent, Stepper, descend, judged
from ..status import Status
from .algorithm import Algorithm, first_attempt, plain_basis
from .attempt import Attempt
from .responses import response_sums
from .specification import Specification
from .start import given_start


@pytree
class DescentFit(Algorithm):
    """It needs its rows in memory. With no optimum to appeal to, its steps are differentiated."""

    descent: Descent
    has_hessian: bool = static()

    def attempt(self, spec: Specification, rows: Source) -> Attempt:
        likelihood, free = spec.likelihood, spec.free
        responses = rows.total(response_sums, likelihood)
        scaling = Scaling.plain(spec.layout, likelihood.dtype)
        point = given_start(spec, scaling)
        point = namespace(point, free).where(free, point, 0)
        loss, until_still = spec.loss(scaling, responses.weight), not likelihood.form.is_likelihood
        stepper = Stepper(self.descent, spec.layout, free, until_still)
        solution = descend(stepper, Objective(cast(Rows, rows).on_device(), loss), point)
        if not until_still:
            rules = rules_for(None, point, free)._replace(scaling=scaling)
            solution = judged(Objective(rows, loss), rules, point, solution, self.has_hessian)
        basis = plain_basis(free, point.dtype, self.has_hessian)
        diverged = solution.status == Status.DIVERGED
        return first_attempt(spec, responses, scaling, free, solution, basis, diverged)

    def has_derivative(self, attempt: Attempt) -> Flag:
        status = attempt.solution.status
        return (status != Status.INVALID_INPUT) & (status != Status.DIVERGED)

    def differentiable(self, spec: Specification, rows: Rows, attempt: Attempt) -> Attempt:
        # The run before only tells whether this is safe, and is dropped unless that is asked.
        return self.solve(spec, rows)
