"""Where a call's rows go: padded to share compiled code, read in place, or left where they are."""

from typing import Any

import jax
import numpy as np

from ..precision import Precision
from .intake import Data
from .matrix import Dense, aligned_zeros, share
from .rows import Rows, block_size_for

# Up to this many numbers, X is copied and padded, and a fit is one compiled program.
_SMALL = 2**20


def place(data: Data, precision: Precision) -> Rows:
    """The rows, ready to be summed. Call it inside the precision's scope."""
    X, (n, p) = data.X, data.X.shape
    vectors = [
        None if v is None else precision.cast(v) for v in (data.y, data.weights, data.offset)
    ]
    vectors.append(data.cluster)
    is_array = isinstance(X, np.ndarray | jax.Array)
    on_cpu = jax.default_backend() == "cpu"
    # A tracer does not show an automatic sharding, and a loop over blocks would gather it.
    spread = jax.device_count() > 1 if precision.traced else _is_sharded(*data.arrays)
    small = n * max(p, 8) <= _SMALL
    pad = small and not (precision.traced or spread)
    size = bucket(n) if pad else n
    if pad:
        vectors[1] = np.ones(n, precision.dtype) if vectors[1] is None else vectors[1]
        vectors = [None if v is None else _padded(v, size, v.dtype) for v in vectors]
        matrix = Dense(_padded(X, size, precision.dtype)) if is_array else None
    elif isinstance(X, np.ndarray) and on_cpu and not precision.traced and _is_readable(X):
        matrix = share(X)
    else:
        matrix = Dense(X if isinstance(X, jax.Array) else precision.cast(X)) if is_array else None
    matrix = matrix or X.placed(precision.dtype, size)
    block_size = None if spread else block_size_for(size, matrix.row_size, on_cpu)
    threaded = on_cpu and not (small or precision.traced) and block_size is not None
    rows = Rows(matrix, *vectors, block_size=block_size, threaded=threaded)
    # Large arrays are transferred once, not at each pass.
    return rows if small or precision.traced or spread else jax.device_put(rows)


def bucket(n: int) -> int:
    """The next of four sizes in each doubling, so that similar data sets share a compile."""
    step = max(1 << max(n.bit_length() - 3, 0), 64)
    return -(-n // step) * step


def _padded(array: Any, size: int, dtype: Any) -> np.ndarray:
    padded = aligned_zeros((size, *array.shape[1:]), dtype)
    padded[: len(array)] = array
    return padded


def _is_sharded(*arrays: Any) -> bool:
    return any(isinstance(a, jax.Array) and len(a.sharding.device_set) > 1 for a in arrays)


def _is_readable(X: np.ndarray) -> bool:
    return X.dtype.isnative and X.dtype.itemsize <= 8 and X.flags.aligned and X.size > 0
