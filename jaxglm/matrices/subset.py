"""Some of the columns of a matrix."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..backend.control import pytree
from ..problem.scaling import Basis
from .dense import Dense, Matrix, Transposed
from .rows import Rows, block_size_for

# Up to this many numbers, a pass is too short to be worth sharing among threads.
_SMALL = 2**21
# Up to this width, it is cheaper to cut a Gram matrix out of the whole one than to make rows dense.
_NARROW = 2000


@pytree
class Subset:
    """A view of a sparse or categorical `Matrix`, or of one of its blocks."""

    whole: Any
    columns: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.whole.shape[0], len(self.columns)

    @property
    def row_size(self) -> int:
        return self.whole.row_size

    def window(self, start: Any, size: int) -> "Subset":
        return replace(self, whole=self.whole.window(start, size))

    def take(self, rows: Array) -> "Subset":
        return replace(self, whole=self.whole.take(rows))

    def centred(self, center: Array, keep: Array) -> "Subset":
        return replace(self, whole=self.whole.centred(self._widened(center), keep))

    def matmul(self, coefs: Array) -> Array:
        return self.whole.matmul(self._widened(coefs))

    def rmatmul(self, vectors: Array) -> Array:
        return self.whole.rmatmul(vectors)[:, self.columns]

    def gram(self, weights: Array) -> Array:
        if self.whole.shape[1] <= _NARROW:
            return self.whole.gram(weights)[self.columns][:, self.columns]
        units = jnp.eye(len(self.columns), dtype=weights.dtype)
        return jax.lax.map(lambda unit: self.rmatmul(self.matmul(unit[None]) * weights)[0], units)

    def moments(self) -> Array:
        return self.whole.moments()[:, self.columns]

    def _widened(self, values: Array) -> Array:
        zeros = jnp.zeros((*values.shape[:-1], self.whole.shape[1]), values.dtype)
        return zeros.at[..., self.columns].set(values)


def select_columns(rows: Rows, columns: Array) -> Rows:
    """The rows with only these columns. Dense ones are copied, to be read faster."""
    if len(columns) == 0:
        matrix = Dense(jnp.zeros((len(rows), 0), rows.y.dtype))
    elif isinstance(_whole.eval_shape(rows.matrix), Dense | Transposed):
        matrix = _gathered(rows.matrix, columns)
    else:
        return replace(rows, matrix=Subset(rows.matrix, columns))
    size = rows.block_size and block_size_for(
        len(rows), len(columns), jax.default_backend() == "cpu"
    )
    threaded = rows.threaded and size is not None and len(rows) * len(columns) > _SMALL
    return replace(rows, matrix=matrix, block_size=size, threaded=threaded)


def select_basis(basis: Basis, columns: Array, extras: int) -> tuple[Basis, Array]:
    """The basis for these columns, and where its coordinates lie in a whole point."""
    kept, k = jnp.pad(columns + 1, (1, 0)), basis.predictors
    places = [(kept[:, None] * k + jnp.arange(k)).ravel(), basis.n_coefs + jnp.arange(extras)]
    narrow = replace(basis, center=basis.center[columns], scale=basis.scale[kept])
    return narrow, jnp.concatenate(places)


@jax.jit
def _whole(matrix: Matrix) -> Any:
    return matrix.window(0, matrix.shape[0])


@jax.jit
def _gathered(matrix: Matrix, columns: Array) -> Dense:
    block = _whole(matrix)
    values = block.values if isinstance(block, Dense) else block.values.T
    return Dense(jnp.take(values, columns, axis=1, mode="clip"))
