"""The coordinates that solvers work in: centred, scaled columns after a column of ones.

A *point* is a flat vector: a (1 + columns, predictors) table of coefficients, then the extras.
The intercept is always there. A fit without one holds it at zero.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..backend.control import pytree, static
from ..backend.linalg import epsilon
from ..matrices.dense import Centred, Dense
from ..matrices.rows import Rows

# A framed product holds about this many entries of XF at a time.
_IMAGES = 2**22


@pytree
class Basis:
    """Column j enters as (x − center[j]) × scale[1 + j]. Scale only touches small arrays."""

    center: Array
    scale: Array
    predictors: int = static()

    @classmethod
    def plain(cls, columns: int, predictors: int, dtype: Any) -> "Basis":
        """The user's own coordinates."""
        return cls(jnp.zeros(columns, dtype), jnp.ones(columns + 1, dtype), predictors)

    @classmethod
    def fitted(cls, moments: Array, count: Array, predictors: int, centre: bool) -> "Basis":
        """A basis that suits columns with these sums, which may come from a sample."""
        mean, square, size = moments / jnp.maximum(count, 1)
        # Centring a column with one far outlier would round its other values away, and such
        # a column's mean is small beside its spread.
        centred = (2 * mean**2 > square) & centre
        deviation = jnp.sqrt(jnp.maximum(square - mean**2, epsilon(mean) * square))
        # Σx²/Σ|x| is a typical nonzero value, so a rare dummy keeps its scale of one.
        spread = jnp.where(centred, deviation, square / size)
        scale = jnp.where((spread > 0) & jnp.isfinite(spread), 1 / spread, 1)
        return cls(
            jnp.where(centred, mean, 0), jnp.pad(scale, (1, 0), constant_values=1), predictors
        )

    @property
    def n_coefs(self) -> int:
        return len(self.scale) * self.predictors

    def split(self, point: Array) -> tuple[Array, Array]:
        """The table of coefficients, and the extras."""
        return point[: self.n_coefs].reshape(-1, self.predictors), point[self.n_coefs :]

    def spread(self, by_column: Array, extras: Any) -> Array:
        """A point from one value for each column, and values for the extras."""
        return jnp.concatenate([jnp.repeat(by_column, self.predictors), extras])

    def to_user(self, point: Array) -> Array:
        """The same fit in the user's coordinates. This map is linear."""
        table, extras = self.split(point)
        table = table * self.scale[:, None]
        shift = jnp.sum(self.center[:, None] * table[1:], axis=0)
        return jnp.concatenate([table[0] - shift, table[1:].ravel(), extras])

    def from_user(self, point: Array) -> Array:
        """The inverse of `to_user`."""
        table, extras = self.split(point)
        table = table.at[0].add(self.center @ table[1:])
        return jnp.concatenate([(table / self.scale[:, None]).ravel(), extras])

    def adopt(self, block: Rows, keep: Array | None = None) -> Rows:
        """The block centred, with its rows of weight zero blanked. The methods below take this."""
        keep = block.weights != 0 if keep is None else keep
        return replace(block, matrix=block.matrix.centred(self.center, keep))

    def settled(self, rows: Any) -> Any:
        """The rows, for many passes in this basis. A single dense block is kept centred."""
        if not (isinstance(rows, Rows) and rows.n_blocks == 1 and isinstance(rows.matrix, Dense)):
            return rows
        return replace(rows, matrix=Centred(self.adopt(rows.whole()).matrix.values.T))

    def push(self, block: Rows, point: Array) -> Array:
        """Each row's local parameters, (size, rows), without the offset. This map is linear."""
        table, extras = self.split(point)
        table = table * self.scale[:, None]
        eta = block.matrix.matmul(table[1:].T) + table[0, :, None]
        return jnp.concatenate(
            [eta, jnp.broadcast_to(extras[:, None], (len(extras), len(block.y)))]
        )

    def local(self, block: Rows, point: Array) -> Array:
        """Each row's local parameters, with the offset."""
        u = self.push(block, point)
        if block.offset is None:
            return u
        return u + jnp.pad(block.offset.T, ((0, len(u) - self.predictors), (0, 0)))

    def pull(self, block: Rows, scores: Array) -> Array:
        """The transpose of `push`: Xᵀs."""
        k, sums = self.predictors, scores.sum(axis=1)
        table = jnp.vstack([sums[:k], block.matrix.rmatmul(scores[:k]).T])
        return jnp.concatenate([(table * self.scale[:, None]).ravel(), sums[k:]])

    def quadratic(
        self, block: Rows, weights: Array, frame: Any = None, rough: bool = False
    ) -> Array:
        """XᵀWX from each row's (size, size) weights, or FᵀXᵀWXF for a frame F.

        The framed product forms XF first, so it loses cond(X) where a Gram matrix loses the
        square. A pair (L, R) for the frame gives LᵀXᵀWXR. A `rough` one multiplies in float32.
        """
        if frame is not None:

            def apply(direction: Array) -> Array:
                return self.pull(block, jnp.sum(weights * self.push(block, direction), axis=1))

            left, right = frame if isinstance(frame, tuple) else (frame, frame)
            at_once = max(_IMAGES // len(block.y), 1)
            product = lax.map(apply, left.T, batch_size=at_once) @ right
            return (product + product.T) / 2 if left is right else product
        k = self.predictors
        coefs = self._coefficient_quadratic(block, weights[:k, :k], rough)
        if len(weights) == k:
            return coefs
        extras = jax.vmap(lambda row: self.pull(block, row))(weights[k:])
        return jnp.vstack([jnp.hstack([coefs, extras[:, : self.n_coefs].T]), extras])

    def _coefficient_quadratic(self, block: Rows, weights: Array, rough: bool) -> Array:
        def gram(w: Array) -> Array:
            edge = block.matrix.rmatmul(w[None])
            body = block.matrix.gram(w.astype(jnp.float32) if rough else w).astype(w.dtype)
            return jnp.block([[w.sum(), edge], [edge.T, body]]) * self.scale * self.scale[:, None]

        k = self.predictors
        if k == 1:
            return gram(weights[0, 0])
        # W is symmetric, so one Gram matrix serves each pair of predictors.
        upper, pair = np.triu_indices(k), np.empty((k, k), int)
        pair[upper] = pair[upper[::-1]] = np.arange(len(upper[0]))
        grams = lax.map(gram, weights[upper])[pair]
        return grams.transpose(2, 0, 3, 1).reshape(self.n_coefs, self.n_coefs)


def column_sums(block: Rows) -> tuple[Array, Array, Array]:
    """What `Basis.fitted` needs from one block, and the block's weight."""
    keep = block.weights != 0
    origin = jnp.zeros(block.matrix.shape[1], block.y.dtype)
    moments = block.matrix.centred(origin, keep).moments()
    return moments, keep.sum(dtype=origin.dtype), block.weights.sum()
