"""Where a call's rows go: they stay NumPy arrays, or become the arguments of a compiled program."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Array, PyTree
from ..backend.control import is_traced
from ..backend.meshes import spread_of
from ..backend.precision import Precision
from ..matrices.dense import Dense
from ..matrices.host_rows import HostRows, host_block_size
from ..matrices.matrix import Matrix
from ..matrices.rows import Rows
from ..matrices.sparse import Sparse
from ..matrices.traced_dense import TracedDense
from ..matrices.traced_rows import TracedRows, traced_block_size
from .intake import Data, DesignMatrix

# Up to this many numbers, X is copied column by column, so that its layout cannot move a digit.
_SMALL = 2**16


def place(data: Data, precision: Precision, local_size: int) -> Rows:
    """The rows, for a model with so many local parameters. Call it inside the precision's scope."""
    vectors = [None if v is None else precision.cast(v).T for v in data.arrays[1:]]
    y, weights, offset, cluster = *vectors, _compact(data.cluster, precision)
    return rows_of(data.X, precision, local_size, y, weights, offset, cluster)


def rows_of(X: DesignMatrix, precision: Precision, local_size: int, *vectors: PyTree) -> Rows:
    """`place`, for y, the weights, the offset and the clusters as `Rows` holds them."""
    matrix = _matrix(X, precision)
    if precision.on_host:
        return replace(HostRows(matrix, *vectors), block_size=host_block_size(matrix, local_size))
    rows = TracedRows(matrix.on_device(precision.dtype), *vectors)
    if precision.spread is not None:
        return jax.tree.map(precision.spread.inward, rows)  # one block, which XLA splits
    # A tracer does not show an Auto sharding, and a loop over blocks would gather the rows.
    if not (isinstance(X, Sparse) or (precision.traced and jax.device_count() > 1)):
        platform = jax.default_backend() if precision.device is None else precision.device.platform
        size = traced_block_size(len(rows), rows.row_size, platform == "cpu")
        rows = replace(rows, block_size=size)
    return rows if precision.traced else jax.device_put(rows)  # once, not at each pass


def own_share(data: Data) -> Data | None:
    """The rows that this process holds, labelled by position, if other processes hold some."""
    arrays = [a for a in data.arrays if isinstance(a, jax.Array) and not a.is_fully_addressable]
    if (spread := spread_of(arrays, traced=False)) is None or spread.rows is None:
        return None

    def shards(array: Array) -> dict[int, Array]:
        pieces = jnp.asarray(spread.inward(array)).addressable_shards
        return {piece.index[0].start or 0: piece.data for piece in pieces}

    X, y, weights, offset = jax.tree.map(
        lambda array: np.concatenate(list(shards(array).values())), data.arrays
    )
    labels = np.concatenate([at + np.arange(len(part)) for at, part in shards(data.y).items()])
    return replace(data, X=X, y=y, weights=weights, offset=offset, row_labels=labels)


def _compact(cluster: Array | None, precision: Precision) -> Array | None:
    """Cluster codes that are all below the number of rows, as any but traced ones already are."""
    if cluster is None or not is_traced(cluster):
        return cluster
    return jnp.unique(precision.adopt(cluster), size=len(cluster), return_inverse=True)[1]


def _matrix(X: DesignMatrix, precision: Precision) -> Matrix:
    if isinstance(X, Sparse):
        return X
    if isinstance(X, jax.Array):
        return TracedDense(precision.adopt(X))
    is_copied = precision.on_host and X.size <= _SMALL
    return Dense(np.asfortranarray(X, float) if is_copied else np.asarray(X))
