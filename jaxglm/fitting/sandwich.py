"""The middle of a sandwich covariance: the variance of the score, summed by row or by cluster.

Both results are RᵀMR, for the root R of the inverse information.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..backend.linalg import epsilon
from ..matrices.rows import Rows
from ..problem.information import Information, local_covariance, row_score
from ..problem.objective import Terms, weighted
from ..problem.scaling import Basis

# Directions that share a pass over the rows. Each holds a few vectors as long as y.
_DIRECTIONS = 16


def row_meat(
    block: Rows,
    terms: Terms,
    point: Array,
    root: Array,
    information: Information,
    power: int | None,
    frame: Array | None,
) -> Array:
    """Σ ssᵀ, each row over (1 − leverage) to a power, if one is given."""
    centred, scores = weighted(row_score, block, terms, point)
    squares = scores[:, None] * scores
    if power is not None:
        curvature = weighted(information, block, terms, point)[1]
        slack = 1 - curvature * local_covariance(centred, terms.basis, root, root)
        # A row that is fitted exactly has a residual of 0 over 0.
        squares /= jnp.where(slack > epsilon(slack) ** 0.7, slack, jnp.nan) ** power
    return terms.basis.quadratic(centred, squares, frame)


@jax.jit
def cluster_meat(rows: Rows, terms: Terms, point: Array, root: Array) -> Array:
    """G/(G − 1) Σ SSᵀ over each cluster's summed score S.

    It is applied to a few directions at a time, so no table of clusters by parameters is formed.
    """
    assert rows.cluster is not None
    n, codes = len(rows), rows.cluster
    scores = rows.collect(_scores, terms, point)
    counts = jnp.ones(n, bool) if rows.weights is None else rows.weights != 0
    groups = jnp.zeros(n, bool).at[codes].max(counts).sum(dtype=point.dtype)

    def apply(direction: Array) -> Array:
        along = jnp.sum(scores * rows.collect(_pushed, terms.basis, direction), axis=0)
        return rows.total(_pulled, terms, point, jax.ops.segment_sum(along, codes, n))

    product = lax.map(apply, root.T, batch_size=_DIRECTIONS) @ root
    return (product + product.T) / 2 * jnp.where(groups > 1, groups / (groups - 1), jnp.nan)


def _scores(block: Rows, terms: Terms, point: Array) -> Array:
    return weighted(row_score, block, terms, point)[1]


def _pushed(block: Rows, basis: Basis, direction: Array) -> Array:
    return basis.push(basis.adopt(block), direction)


def _pulled(block: Rows, terms: Terms, point: Array, by_cluster: Array) -> Array:
    centred, scores = weighted(row_score, block, terms, point)
    return terms.basis.pull(centred, scores * by_cluster[block.cluster])
