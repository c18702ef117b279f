"""Design matrices, without their column of ones.

Vectors over rows come last in every shape, so that work on them is contiguous.
"""

import math
import mmap
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.stride_tricks import as_strided

from ..backend.control import pytree, static
from ..backend.linalg import times

_CACHE_LINE = 64
# Up to this many columns, a fused loop makes a Gram matrix faster than a matrix product does.
_NARROW = 8


class Block(Protocol):
    """Some rows of a matrix, ready for arithmetic."""

    def centred(self, center: Array, keep: Array) -> "Block":
        """Each row less `center`, and zero where not `keep`, whatever the row holds."""

    def matmul(self, coefs: Array) -> Array:
        """(k, columns) to (k, rows)."""

    def rmatmul(self, vectors: Array) -> Array:
        """(k, rows) to (k, columns)."""

    def gram(self, weights: Array) -> Array:
        """XᵀWX. It may be multiplied in the float type of the weights."""

    def moments(self) -> Array:
        """Each column's Σx, Σx² and Σ|x|. Σx is given as 0 if the column cannot be centred."""


class Matrix(Protocol):
    """A pytree that hands out blocks of its rows."""

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""

    @property
    def row_size(self) -> int:
        """About how many numbers a row stores."""

    def window(self, start: Any, size: int) -> Block:
        """`size` consecutive rows."""

    def take(self, rows: Array) -> "Matrix":
        """The rows at these positions, which are distinct."""


@pytree
class Dense:
    """A two-dimensional array. It is a `Matrix` and its own `Block`."""

    values: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    @property
    def row_size(self) -> int:
        return self.shape[1]

    def window(self, start: Any, size: int) -> "Dense":
        if size == self.shape[0]:
            return self
        return Dense(lax.dynamic_slice_in_dim(self.values, start, size))

    def take(self, rows: Array) -> "Dense":
        return Dense(jnp.take(self.values, rows, axis=0, mode="clip"))

    def centred(self, center: Array, keep: Array) -> "Dense":
        return Dense(jnp.where(keep[:, None], self.values.astype(center.dtype) - center, 0))

    def matmul(self, coefs: Array) -> Array:
        if len(coefs) == 1:
            return times(self.values, coefs[0])[None]
        return coefs @ self.values.T

    def rmatmul(self, vectors: Array) -> Array:
        if len(vectors) == 1:
            return times(vectors[0], self.values)[None]
        return vectors @ self.values

    def gram(self, weights: Array) -> Array:
        values = self.values.astype(weights.dtype)
        return (values.T * weights) @ values

    def moments(self) -> Array:
        x = self.values
        return jnp.stack([x.sum(0), (x * x).sum(0), jnp.abs(x).sum(0)])


@pytree
class Transposed:
    """A `Block` stored as (columns, rows), so that column-major data is never turned over."""

    values: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[1], self.values.shape[0]

    def centred(self, center: Array, keep: Array) -> "Transposed":
        return Transposed(jnp.where(keep, self.values.astype(center.dtype) - center[:, None], 0))

    def matmul(self, coefs: Array) -> Array:
        return Dense(self.values).rmatmul(coefs)

    def rmatmul(self, vectors: Array) -> Array:
        return Dense(self.values).matmul(vectors)

    def gram(self, weights: Array) -> Array:
        values = self.values.astype(weights.dtype)
        if len(values) <= _NARROW:
            return jnp.sum(values[:, None] * (values * weights), axis=2)
        return (values * weights) @ values.T

    def moments(self) -> Array:
        return Dense(self.values.T).moments()


@pytree
class Centred(Transposed):
    """One block that was centred once and for all, so that no pass has to do it again."""

    def window(self, start: Any, size: int) -> "Centred":
        return self

    def centred(self, center: Array, keep: Array) -> "Centred":
        return self

    @property
    def row_size(self) -> int:
        return self.shape[1]


@pytree
class Shared:
    """A NumPy matrix that JAX reads in place, in either memory order and in its own type."""

    flat: Array
    lead: Any  # where the matrix starts in `flat`
    shape: tuple[int, int] = static()
    by_column: bool = static()

    @property
    def row_size(self) -> int:
        return self.shape[1]

    def window(self, start: Any, size: int) -> Block:
        n, p = self.shape
        if self.by_column:
            return Transposed(self._runs(start + n * jnp.arange(p), size))
        run = lax.dynamic_slice_in_dim(self.flat, self.lead + start * p, size * p)
        return Dense(run.reshape(size, p))

    def take(self, rows: Array) -> Dense:
        n, p = self.shape
        if self.by_column:
            positions = self.lead + rows + n * jnp.arange(p)[:, None]
            return Dense(jnp.take(self.flat, positions, mode="clip").T)
        return Dense(self._runs(rows.astype(int) * p, p))

    def _runs(self, starts: Array, size: int) -> Array:
        return jax.vmap(lambda at: lax.dynamic_slice_in_dim(self.flat, self.lead + at, size))(
            starts
        )


def share(X: np.ndarray) -> Shared:
    """Give JAX a large matrix without copying it.

    JAX copies memory that does not start on a cache line, and NumPy's seldom does. So the view
    takes in whole lines. They lie in pages that hold some of the matrix, so they are mapped, and
    the few bytes around the matrix are never used.
    """
    by_column = X.flags.f_contiguous and not X.flags.c_contiguous
    flat = X.ravel(order="F" if by_column else "C")
    address, per_line = flat.ctypes.data, _CACHE_LINE // flat.itemsize
    lead = address % _CACHE_LINE // flat.itemsize
    lines = -(-(lead + flat.size) // per_line)
    # The view is as long as the worst placed one would be, or each place would compile anew.
    if lines * per_line < flat.size + per_line - 1 and address % mmap.PAGESIZE >= _CACHE_LINE:
        lead, lines = lead + per_line, lines + 1
    first = as_strided(flat, (lead + 1,), (-flat.itemsize,), writeable=False)[lead:]
    view = as_strided(first, (lines * per_line,), (flat.itemsize,), writeable=False)
    return Shared(jax.device_put(view), lead, (X.shape[0], X.shape[1]), by_column)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that JAX reads them in place."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % _CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)
