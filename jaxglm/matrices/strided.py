"""Any view of a NumPy matrix, read in place, so that a slice of a mapped file is never loaded."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.stride_tricks import as_strided

from ..backend.control import pytree, static
from .dense import Dense, Shared, share


@pytree
class Strided:
    """A `Matrix` whose values are runs of words, at even steps through some memory."""

    words: Shared  # one long row
    origin: int = static()
    steps: tuple[int, int] = static()
    shape: tuple[int, int] = static()
    dtype: np.dtype = static()

    @property
    def row_size(self) -> int:
        return self.shape[1]

    def window(self, start: Any, size: int) -> Dense:
        return self.take(start + jnp.arange(size))

    def take(self, rows: Array) -> Dense:
        (n, p), width = self.shape, self.dtype.itemsize // self.words.flat.dtype.itemsize
        starts = self.origin + jnp.clip(rows, 0, n - 1).astype(int) * self.steps[0]
        if self.steps[1] == width:
            runs = self.words._runs(starts, p * width)
        else:
            runs = self.words._runs(
                jnp.ravel(starts[:, None] + jnp.arange(p) * self.steps[1]), width
            )
        runs = runs.reshape((len(rows), p) if width == 1 else (len(rows), p, width))
        runs = runs if self.dtype.isnative else jnp.flip(runs, axis=-1)
        return Dense(lax.bitcast_convert_type(runs, self.dtype.newbyteorder("=")))


def in_place(X: np.ndarray) -> Shared | Strided:
    """Give JAX a matrix without copying it, whatever its strides, alignment and byte order."""
    if X.flags.forc and X.flags.aligned and X.dtype.isnative:
        return share(X)
    X = X.view(np.uint8) if X.dtype == bool else X
    word = math.gcd(X.itemsize, X.ctypes.data, *X.strides) if X.dtype.isnative else 1
    reaches = [(length - 1) * stride for length, stride in zip(X.shape, X.strides, strict=True)]
    lowest = X[tuple(slice(-1, None) if reach < 0 else slice(1) for reach in reaches)]
    length = (sum(map(abs, reaches)) + X.itemsize) // word
    words = as_strided(lowest.view(f"u{word}"), (1, length), (0, word), writeable=False)
    origin = -sum(min(reach, 0) for reach in reaches) // word
    steps = X.strides[0] // word, X.strides[1] // word
    return Strided(share(words), origin, steps, (X.shape[0], X.shape[1]), X.dtype)
