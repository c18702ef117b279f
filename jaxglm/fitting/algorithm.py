"""What the driver asks of each way to fit. `options.choose` picks one, once."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from ..backend.arrays import YES, Array, Flag, namespace
from ..backend.control import when
from ..backend.masking import detached
from ..matrices.rows import Rows, Source
from ..problem.objective import Objective
from ..problem.scaling import Scaling, column_sums
from ..solvers.implicit import stationary
from ..solvers.search import Solution
from ..status import Status
from .attempt import Attempt, Limit
from .responses import ResponseSums
from .specification import Specification


class Algorithm(ABC):
    """A pytree that holds a solver's settings."""

    # Whether `attempt` can be one compiled program, since it chooses no size as it goes.
    is_one_program: ClassVar[bool] = True

    @abstractmethod
    def attempt(self, spec: Specification, rows: Source) -> Attempt:
        """The first attempt, which is the last for ordinary data."""

    def finish(self, spec: Specification, rows: Source, attempt: Attempt) -> Attempt:
        """Deal with an attempt that may be `unfinished`. At the least, see if X is to blame."""
        sums_are_finite = lambda _: detached(rows).total(column_sums).is_finite  # noqa: E731
        return attempt.invalid_unless(when(attempt.unfinished, sums_are_finite, YES))

    def usual_order(self, spec: Specification) -> int:
        """About how large the matrices are that it factorises."""
        return spec.layout.size

    def solve(self, spec: Specification, rows: Source) -> Attempt:
        return self.finish(spec, rows, self.attempt(spec, rows))

    def has_derivative(self, attempt: Attempt) -> Flag:
        return attempt.solution.status == Status.CONVERGED

    def differentiable(self, spec: Specification, rows: Rows, attempt: Attempt) -> Attempt:
        """The same attempt, with its point as a function of the specification and the rows."""
        objective = Objective(rows, spec.loss(attempt.scaling, rows.row_weights.sum()))
        return attempt.with_solution(
            point=stationary(objective, attempt.solution.point, attempt.basis)
        )


def first_attempt(
    spec: Specification,
    responses: ResponseSums,
    scaling: Scaling,
    free: Array,
    solution: Solution,
    basis: Array,
    unfinished: Flag,
) -> Attempt:
    """A solver's result as an attempt. Whatever is not `free`, but could have been, is aliased."""
    limit, aliased = Limit.none(solution.point), spec.free & ~free
    attempt = Attempt(responses, scaling, free, aliased, solution, basis, limit, unfinished)
    return attempt.invalid_unless(responses.is_valid)


def plain_basis(free: Array, dtype: np.dtype, has_hessian: bool) -> Array:
    """`Attempt.basis` for a solver that has no root of its own."""
    mask = free.astype(dtype)
    return namespace(free).diag(mask) if has_hessian else mask
