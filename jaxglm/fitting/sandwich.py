"""The middle of a sandwich covariance: the variance of the score, summed by row or by cluster.

Both results are RᵀMR, for the root R of the inverse information.
"""

from dataclasses import dataclass
from functools import partial

import jax

from ..backend.arrays import Array, PyTree, namespace, sum_by
from ..backend.tolerances import EXACT_FIT
from ..matrices.rows import Block
from ..problem.cancellation import in_basis
from ..problem.information import Information
from ..problem.objective import Loss, Objective
from ..problem.scaling import Scaling, in_groups

LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Correction:
    power: int | None  # of 1 − leverage, by which a row's squared score is divided


def row_meat(objective: Objective, point: Array, root: Array, cov: str) -> Array:
    """Σ ssᵀ over the rows, with the correction for leverage that `cov` asks for."""
    (rows, loss), correction = objective, _Correction(LEVERAGE_POWERS.get(cov))
    return in_basis(rows, root, partial(rows.total, _squares, loss, point, root, correction))


def cluster_meat(objective: Objective, point: Array, root: Array) -> Array:
    """G/(G − 1) Σ SSᵀ over each cluster's summed score S.

    It is applied to a few directions at a time, so no table of clusters by parameters is formed.
    """
    (rows, loss), n = objective, len(objective.rows)
    scores, codes, counts = rows.collect(_scores, loss, point)
    xp = namespace(scores)
    groups = (sum_by(codes, counts, n) > 0).sum(dtype=point.dtype)

    def apply(directions: Array) -> Array:
        along = (scores * rows.collect(_pushed, loss.scaling, directions)).sum(axis=-2)
        return rows.total(_pulled, loss, point, sum_by(codes, along, n))

    # Each pass over the rows is dear, so it takes more directions than a block's product would.
    product = in_groups(apply, root.T, scores.size // 8) @ root
    return (product + product.T) / 2 * xp.where(groups > 1, groups / (groups - 1), xp.nan)


def _squares(
    block: Block, loss: Loss, point: Array, root: Array, correction: _Correction, basis: PyTree
) -> Array:
    local = loss.local(block, point)
    scores = loss.derivatives(block, local, 1).score
    squares = scores[:, None] * scores
    if correction.power is not None:
        covariance = loss.scaling.local_covariance(local.design, root, root, len(block.weights))
        slack = 1 - Information(True).of_rows(block, loss, local) * covariance
        # A row that is fitted exactly has a residual of 0 over 0.
        xp = namespace(slack)
        squares = squares / xp.where(slack > EXACT_FIT(slack), slack, xp.nan) ** correction.power
    return loss.scaling.quadratic(local.design, squares, basis)


def _scores(block: Block, loss: Loss, point: Array) -> tuple[Array, PyTree, Array]:
    scores = loss.derivatives(block, loss.local(block, point), 1).score
    return scores, block.cluster, block.keep.astype(scores.dtype)


def _pushed(block: Block, scaling: Scaling, directions: Array) -> Array:
    return scaling.push(scaling.design(block), directions)


def _pulled(block: Block, loss: Loss, point: Array, by_cluster: Array) -> Array:
    local = loss.local(block, point)
    factors = namespace(by_cluster, block.cluster).take(by_cluster, block.cluster, axis=-1)
    return loss.scaling.pull(
        local.design, loss.derivatives(block, local, 1).score * factors[:, None]
    )
