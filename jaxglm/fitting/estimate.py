"""A finished attempt as the numbers that a user sees."""

import numpy as np

from ..backend.arrays import Array, namespace
from ..backend.control import pytree
from ..backend.tolerances import HALF_DIGITS
from ..matrices.rows import Source
from ..problem.objective import Objective
from ..solvers.search import History
from ..status import Status
from .attempt import Attempt
from .covariance import covariance
from .specification import Specification


@pytree
class Estimate:
    """A fit's numbers. Its vectors are points in the user's coordinates."""

    finite: Array  # the estimates, or a point far along `direction` if they diverge
    direction: Array
    least_move: Array  # a change in η along `direction` that is smaller than this is rounding
    cov: Array | None
    dispersion: Array | None
    aliased: Array
    separated: Array
    status: Array
    n_iter: Array
    n_obs: Array
    n_params: Array
    history: History | None


def report(spec: Specification, rows: Source, attempt: Attempt) -> Estimate:
    """Add the covariance, and go back to the user's coordinates."""
    (point, status, n_iter, history), layout = attempt.solution, spec.layout
    xp, (separated, direction) = namespace(point), attempt.limit
    invalid = (status == Status.INVALID_INPUT)[..., None]

    def shown(point: Array) -> Array:
        point = attempt.scaling.to_user(point)
        if not spec.symmetric:
            return point
        table = layout.table(point)
        shifts = table.mean(axis=-1, keepdims=True) * spec.unpenalised[:, None]
        return layout.with_table(point, table - shifts)

    if spec.symmetric:
        table = layout.table(separated)
        separated = layout.with_table(separated, table | table.any(axis=-1, keepdims=True))
    cov = dispersion = None
    if spec.cov is not None:
        objective = Objective(rows, spec.loss(attempt.scaling, attempt.responses.weight))
        cov, dispersion = covariance(objective, attempt, spec.cov)
        unknown = attempt.aliased | separated | invalid
        cov = xp.where(unknown[..., None] | unknown[..., None, :], xp.nan, cov)
    return Estimate(
        finite=shown(point) + xp.where(invalid, xp.nan, np.zeros((), point.dtype)),
        direction=xp.where(separated, shown(direction), 0),
        least_move=HALF_DIGITS(direction) * xp.abs(direction).max(axis=-1),
        cov=cov,
        dispersion=dispersion,
        aliased=xp.broadcast_to(attempt.aliased, point.shape),
        separated=separated,
        status=status,
        n_iter=n_iter,
        n_obs=xp.broadcast_to(attempt.responses.n_obs, status.shape),
        n_params=xp.broadcast_to(attempt.free.sum(), status.shape),
        history=history and History(shown(history.params), history.loss),
    )
