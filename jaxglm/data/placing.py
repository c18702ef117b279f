"""Where a call's rows go: padded to share compiled code, read in place, or left where they are."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.control import is_traced
from ..backend.meshes import Spread, spread_of
from ..backend.precision import Precision
from ..matrices.dense import Dense, aligned_zeros
from ..matrices.rows import Rows, block_size_for
from ..matrices.strided import in_place
from .intake import Data

# Up to this many numbers, X is copied and padded, and a fit is one compiled program.
_SMALL = 2**20


def place(data: Data, precision: Precision) -> Rows:
    """The rows, ready to be summed. Call it inside the precision's scope."""
    X, (n, p) = data.X, data.X.shape
    vectors: list[Any] = [
        None if v is None else precision.cast(v) for v in (data.y, data.weights, data.offset)
    ]
    vectors.append(_compact(data.cluster, precision))
    if precision.spread is not None:
        return _on_mesh(precision.spread, _matrix(X, precision, n), vectors)
    on_cpu = _platform(precision) == "cpu"
    small = n * max(p, 8) <= _SMALL
    size = bucket(n) if small and not precision.traced else n
    if small and not precision.traced:
        vectors[1] = np.ones(n, precision.dtype) if vectors[1] is None else vectors[1]
        vectors = [None if v is None else _padded(v, size, v.dtype) for v in vectors]
        X = _padded(X, size, precision.dtype) if isinstance(X, np.ndarray | jax.Array) else X
    is_shared = isinstance(X, np.ndarray) and on_cpu and not (small or precision.traced)
    matrix: Any = (
        in_place(X) if is_shared and X.size and X.itemsize <= 8 else _matrix(X, precision, size)
    )
    # A tracer does not show an Auto sharding, and a loop over blocks would gather the rows.
    may_be_sharded = precision.traced and jax.device_count() > 1
    # Reading a column-major block is one run for each column, and runs must be long to be fast.
    least = getattr(matrix, "least_block", 1024 if getattr(matrix, "by_column", False) else 1)
    block_size = None if may_be_sharded else block_size_for(size, matrix.row_size, on_cpu, least)
    threaded = on_cpu and not (small or precision.traced) and block_size is not None
    y, weights, offset, cluster = vectors
    rows = Rows(matrix, y, weights, offset, cluster, block_size=block_size, threaded=threaded)
    # Large arrays are transferred once, not at each pass.
    return rows if small or precision.traced else jax.device_put(rows)


def own_share(data: Data) -> Data | None:
    """The rows that this process holds, labelled by position, if other processes hold some."""
    arrays = [a for a in data.arrays if isinstance(a, jax.Array) and not a.is_fully_addressable]
    if (spread := spread_of(arrays, traced=False)) is None or spread.rows is None:
        return None

    def shards(array: Any) -> dict[int, Any]:
        return {s.index[0].start or 0: s.data for s in spread.inward(array).addressable_shards}

    X, y, weights, offset = jax.tree.map(
        lambda array: np.concatenate(list(shards(array).values())), data.arrays
    )
    labels = np.concatenate([at + np.arange(len(part)) for at, part in shards(data.y).items()])
    return replace(data, X=X, y=y, weights=weights, offset=offset, row_labels=labels)


def bucket(n: int) -> int:
    """The next of four sizes in each doubling, so that similar data sets share a compile."""
    step = max(1 << max(n.bit_length() - 3, 0), 64)
    return max(-(-n // step), 1) * step


def _compact(cluster: Any, precision: Precision) -> Any:
    """Cluster codes that are all below the number of rows, as any but traced ones already are."""
    if not is_traced(cluster):
        return cluster
    return jnp.unique(precision.adopt(cluster), size=len(cluster), return_inverse=True)[1]


def _matrix(X: Any, precision: Precision, size: int) -> Any:
    if isinstance(X, jax.Array):
        return Dense(precision.adopt(X))
    return (
        Dense(precision.cast(X)) if isinstance(X, np.ndarray) else X.placed(precision.dtype, size)
    )


def _on_mesh(spread: Spread, matrix: Any, vectors: list[Any]) -> Rows:
    """All rows as one block, which XLA splits as they are split."""
    y, weights, offset, cluster = jax.tree.map(spread.inward, vectors)
    if weights is None:
        weights = jnp.ones_like(y if y.ndim == 1 else y[:, 0])
    matrix = Dense(spread.inward(matrix.values)) if isinstance(matrix, Dense) else matrix
    return Rows(matrix, y, weights, offset, cluster)


def _platform(precision: Precision) -> str:
    return jax.default_backend() if precision.device is None else precision.device.platform


def _padded(array: Any, size: int, dtype: Any) -> np.ndarray:
    padded = aligned_zeros((size, *array.shape[1:]), dtype)
    padded[: len(array)] = array
    return padded
