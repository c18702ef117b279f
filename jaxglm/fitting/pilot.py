"""For many rows: begin at a *pilot* fit to a sample, and take Hessians from a share of the rows.

Neither decides the answer, which comes from gradients over all rows.
"""

import math
from typing import NamedTuple

import numpy as np

from ..backend.arrays import Array
from ..matrices.rows import Source, is_compact
from ..problem.objective import Objective
from ..solvers import search
from ..solvers.curvature import Curvature
from ..solvers.quasi_newton import QuasiNewton
from ..solvers.search import Rules
from ..status import Status

# About how many digits are left to gain after the pilot.
_DIGITS = 6.5


class Plan(NamedTuple):
    """How a fit gets its curvature."""

    sample: int | None = None  # the pilot's rows, if there is one
    reuses: bool = False  # whether a Hessian serves for several steps
    patience: float = 0.3
    stride: int = 1  # the first Hessian is from one row in so many


def plan_for(rows: Source, predictors: int) -> Plan:
    """Weigh the cost of a Hessian against that of the gradients which it would save."""
    # In gradient passes. A compact row's products are scattered one by one.
    cost = 1.5 + (rows.row_size + 1) * (predictors + 1) / (7 if is_compact(rows) else 70)
    order = (rows.columns + 1) * predictors**0.5

    def passes(stride: int) -> float:
        rate = min(1.5 * math.sqrt(order * (stride - 1) / len(rows)) + 0.005, 0.9)
        return cost / stride - _DIGITS / math.log10(rate)

    # A compact row informs only a few of the columns.
    for_compact = min(96 * order, len(rows) / 4) * is_compact(rows)
    sample = int(max(len(rows) / 64, 24 * order, 1024, for_compact)) // 256 * 256
    has_pilot = rows.can_sample and 4 * sample <= len(rows)
    if not has_pilot:
        return Plan(reuses=cost > max(4, rows.reading_cost), patience=_patience(cost))
    if cost < rows.reading_cost:
        return Plan(sample, patience=_patience(cost))
    return Plan(sample, True, _patience(cost), min(range(1, rows.most_stride + 1), key=passes))


def fit_pilot(
    objective: Objective, rules: Rules, point: Array, plan: Plan
) -> tuple[Array, Curvature]:
    """A loose fit to the sample that `objective` is over, and its curvature, good for one step."""
    (rows, loss), layout = objective, objective.loss.scaling.layout
    # A ridge worth a fraction of a row keeps a column that is rare in the sample finite.
    is_slope = np.arange(layout.columns + 1) > 0
    ridge = layout.spread(is_slope.astype(point.dtype), 0) * 0.1 / len(rows)
    ridge = ridge if loss.penalty.l2 is None else loss.penalty.l2 + ridge
    loss = loss._replace(penalty=loss.penalty._replace(l2=ridge))
    method = QuasiNewton(rules._replace(max_iter=20, tol=0.03), plan.patience)
    unknown = Curvature.unknown(point, rules.free)
    objective = Objective(rows.centred_once(loss.scaling.centres), loss)
    ended = search.run(method, objective, method.start(point, unknown, 1, None))
    root, converged = ended.memory.curvature.root, ended.status == Status.CONVERGED
    return ended.point, unknown._replace(root=root, definite=converged)


def _patience(cost: float) -> float:
    """The rate of convergence past which a new Hessian is cheaper than going on."""
    return max(0.3, 10 ** (-_DIGITS / (cost + 4)))
