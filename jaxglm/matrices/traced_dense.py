"""A JAX array as a design matrix."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..backend.arrays import Array, PyTree
from ..backend.control import pytree
from ..backend.linalg import times
from .matrix import Centres, Design, WithIntercept

# Up to this many columns, a fused loop makes a Gram matrix faster than a matrix product does.
_NARROW = 9


@pytree
class TracedDense:
    """A `Matrix` for compiled programs."""

    values: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    @property
    def row_size(self) -> int:
        return self.shape[1]

    def window(self, start: PyTree, size: int) -> "TracedDense":
        if size == self.shape[0]:
            return self
        return TracedDense(lax.dynamic_slice_in_dim(self.values, start, size))

    def take(self, rows: Array) -> "TracedDense":
        return TracedDense(jnp.take(self.values, rows, axis=0, mode="clip"))

    def select(self, columns: Array) -> "TracedDense":
        if not len(columns):
            return TracedDense(np.zeros((self.shape[0], 0), self.values.dtype))
        return TracedDense(jnp.take(self.values, columns, axis=1, mode="clip"))

    def moments(self, keep: Array, centres: Array | None = None) -> Array:
        x = jnp.where(keep[:, None], self.values if centres is None else self.values - centres, 0)
        return jnp.stack([x.sum(0), (x * x).sum(0), jnp.abs(x).sum(0)])

    def design(self, centres: Centres, keep: Array) -> Design:
        return WithIntercept(TracedDense(jnp.where(keep[:, None], self.values - centres.values, 0)))

    def centred_once(self, centres: Centres, keep: Array) -> "TracedDense":
        columns = jnp.pad((self.values - centres.values).T, ((1, 0), (0, 0)), constant_values=1)
        return _TracedCentred(self.values, _ByColumn(jnp.where(keep, columns, 0)))

    def on_device(self, dtype: PyTree) -> "TracedDense":
        return TracedDense(self.values.astype(dtype))

    def matmul(self, coefs: Array) -> Array:
        if coefs.size == coefs.shape[-1] > 0:
            return times(self.values, coefs.ravel()).reshape(*coefs.shape[:-1], -1)
        return jnp.matmul(coefs, self.values.T)

    def rmatmul(self, vectors: Array) -> Array:
        if vectors.size == vectors.shape[-1]:
            return times(vectors.ravel(), self.values).reshape(*vectors.shape[:-1], self.shape[1])
        return jnp.matmul(vectors, self.values)

    def gram(self, weights: Array, rough: bool = False) -> Array:
        values = self.values.astype(jnp.float32 if rough else weights.dtype)
        grams = for_each(lambda w: (values.T * w.astype(values.dtype)) @ values, weights)
        return grams.astype(weights.dtype)


@pytree
class _ByColumn:
    """A `Design` stored as (columns, rows), so that work on rows is contiguous."""

    columns: Array

    def matmul(self, coefs: Array) -> Array:
        return TracedDense(self.columns).rmatmul(coefs)

    def rmatmul(self, vectors: Array) -> Array:
        return TracedDense(self.columns).matmul(vectors)

    def gram(self, weights: Array, rough: bool = False) -> Array:
        x = self.columns
        if len(x) <= _NARROW:
            return for_each(lambda w: jnp.sum(x[:, None] * (x * w), axis=2), weights)
        return for_each(lambda w: (x * w) @ x.T, weights)


@pytree
class _TracedCentred(TracedDense):
    """One block with a centred copy, so that no pass has to centre it again."""

    copy: _ByColumn

    def design(self, centres: Centres, keep: Array) -> Design:
        return self.copy


def for_each(fn: Callable[[Array], Array], vectors: Array) -> Array:
    """`fn` of one vector of a batch at a time, so that memory does not grow with their number."""
    flat = vectors.reshape(math.prod(vectors.shape[:-1]), vectors.shape[-1])
    results = fn(flat[0])[None] if len(flat) == 1 else lax.map(fn, flat)
    return results.reshape(vectors.shape[:-1] + results.shape[1:])
