"""How far a fit has come."""

from typing import NamedTuple

import numpy as np

from ..backend.arrays import NO, Array, Flag, PyTree
from ..problem.scaling import Scaling
from ..solvers.search import Solution
from ..status import Status, first_status
from .responses import ResponseSums


class Limit(NamedTuple):
    """The coordinates that have no finite estimate, and a direction in which they diverge."""

    separated: Array  # in the user's coordinates
    direction: Array  # in the scaled ones

    @classmethod
    def none(cls, point: Array) -> "Limit":
        return cls(np.zeros(point.shape, bool), np.zeros(point.shape, point.dtype))


class Attempt(NamedTuple):
    """A solution, with what is needed to report it or to improve on it."""

    responses: ResponseSums
    scaling: Scaling
    free: Array  # the coordinates that are estimated
    aliased: Array
    solution: Solution
    basis: Array  # about the root of the inverse Hessian; only a mask where none is formed
    limit: Limit
    unfinished: Flag = NO  # whether the solver failed in a way that recovery may explain
    ill_conditioned: Array = NO  # whether sums of curvature need the basis to keep digits

    def with_status(self, *cases: tuple[Flag, Status]) -> "Attempt":
        """With the status of the first case whose flag holds, if any does."""
        return self.with_solution(status=first_status(*cases, otherwise=self.solution.status))

    def with_solution(self, **changes: PyTree) -> "Attempt":
        return self._replace(solution=self.solution._replace(**changes))

    def invalid_unless(self, valid: Array | np.bool_) -> "Attempt":
        """Bad input ends a fit, and no recovery follows."""
        attempt = self.with_status((~valid, Status.INVALID_INPUT))
        return attempt._replace(unfinished=self.unfinished & valid)
