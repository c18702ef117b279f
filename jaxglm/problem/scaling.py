"""The coordinates that solvers work in, those of centred and scaled columns.

`push` takes a point to each row's local parameters, and `pull` is its transpose. So a gradient is
`pull` of the rows' scores, and a Hessian is the `quadratic` of their curvatures.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..backend.arrays import NO, Array, PyTree, join, namespace
from ..backend.control import scan
from ..backend.linalg import dot
from ..backend.tolerances import epsilon
from ..matrices.dense import pair_numbers
from ..matrices.matrix import Centres, Design
from ..matrices.rows import Block
from .layout import Layout

# Taking a centre of so many deviations out of a Gram matrix costs it under two digits.
_NEAR = 8
# Work on many directions holds about this many numbers at a time.
_IMAGES = 2**21


class ColumnSums(NamedTuple):
    """Sums over the rows that count."""

    moments: Array  # each column's Σx, Σx² and Σ|x|
    n_obs: Array
    weight: Array

    @property
    def is_finite(self) -> Array:
        return namespace(self.moments).isfinite(self.moments[2]).all()


def column_sums(block: Block) -> ColumnSums:
    """One block's part of the sums."""
    keep = block.keep
    return ColumnSums(
        block.matrix.moments(keep), keep.sum(dtype=block.y.dtype), block.weights.sum()
    )


class Scaling(NamedTuple):
    """Column j enters as (x − centres[j]) × scale[1 + j]. Scale only touches small arrays."""

    centres: Centres
    scale: Array
    layout: Layout

    @classmethod
    def plain(cls, layout: Layout, dtype: np.dtype) -> "Scaling":
        """The user's own coordinates."""
        centres = Centres(np.zeros(layout.columns, dtype), NO)
        return cls(centres, np.ones(layout.columns + 1, dtype), layout)

    @classmethod
    def fitted(cls, layout: Layout, sums: ColumnSums) -> "Scaling":
        """The scaling that suits columns with these sums, which may come from a sample."""
        xp = namespace(sums.moments)
        mean, square, size = sums.moments / xp.maximum(sums.n_obs, 1)
        # Centring a column with one far outlier would round its other values away, and such
        # a column's mean is small beside its spread.
        centred = (2 * mean**2 > square) & layout.intercept
        deviation = xp.sqrt(xp.maximum(square - mean**2, epsilon(mean) * square))
        # Σx²/Σ|x| is a typical nonzero value, so a rare dummy keeps its scale of one.
        spread = xp.where(centred, deviation, square / size)
        scale = xp.where((spread > 0) & xp.isfinite(spread), 1 / spread, 1)
        centres = xp.where(centred, mean, 0)
        are_far = (xp.abs(centres) * scale > _NEAR).any()
        return cls(Centres(centres, are_far), join(np.ones(1, scale.dtype), scale), layout)

    def select(self, columns: Array) -> tuple["Scaling", Array]:
        """The scaling of some columns, and where its coordinates lie in a whole point."""
        xp, (layout, places) = namespace(columns, self.scale), self.layout.select(columns)
        centres = self.centres._replace(values=xp.take(self.centres.values, columns))
        return Scaling(centres, xp.take(self.scale, xp.pad(columns + 1, (1, 0))), layout), places

    def to_user(self, point: Array) -> Array:
        """The same fit in the user's coordinates. This map is linear."""
        by_predictor = self.layout.table(point).mT * self.scale
        return self._with_level(point, by_predictor, -self.centres.values, 1)

    def from_user(self, point: Array) -> Array:
        """The inverse of `to_user`."""
        return self._with_level(point, self.layout.table(point).mT, self.centres.values, self.scale)

    def design(self, block: Block, keep: Array | None = None) -> Design:
        """The block's centred columns. Only the rows kept, by default those that count, serve."""
        return block.matrix.design(self.centres, block.keep if keep is None else keep)

    def push(self, design: Design, point: Array, offset: Array | None = None) -> Array:
        """Each row's local parameters, (..., size, rows). Without an offset this map is linear."""
        eta = design.matmul(self.layout.table(point).mT * self.scale)
        eta = eta if offset is None else eta + offset
        if not self.layout.extras:
            return eta
        xp, extras = namespace(eta), self.layout.extras_of(point)
        return xp.concatenate(
            [eta, xp.broadcast_to(extras[..., None], extras.shape + eta.shape[-1:])], axis=-2
        )

    def pull(self, design: Design, scores: Array) -> Array:
        """The transpose of `push`: Xᵀs."""
        k, extras = self.layout.predictors, self.layout.extras
        table = (design.rmatmul(scores[..., :k, :] if extras else scores) * self.scale).mT
        coefs = table.reshape(*table.shape[:-2], self.layout.n_coefs)
        return join(coefs, scores[..., k:, :].sum(axis=-1)) if extras else coefs

    def quadratic(self, design: Design, weights: Array, basis: PyTree = None) -> Array:
        """XᵀWX from each row's (size, size) weights, or BᵀXᵀWXB for a basis B.

        With a basis, XB is formed first. That loses cond(X) where a Gram matrix loses the square.
        A pair (L, R) for the basis gives LᵀXᵀWXR.
        """
        if basis is None:
            return self.gram(design, weights)
        left, right = basis if isinstance(basis, tuple) else (basis, basis)

        def apply(directions: Array) -> Array:
            return self.pull(design, _row_products(weights, self.push(design, directions)))

        product = in_groups(apply, left.T, weights[0].size) @ right
        return (product + product.T) / 2 if left is right else product

    def gram(self, design: Design, weights: Array, rough: bool = False) -> Array:
        """XᵀWX. A `rough` one may multiply in float32."""
        k, n_coefs, xp = self.layout.predictors, self.layout.n_coefs, namespace(weights)
        scales = self.scale * self.scale[:, None]
        if k == 1:
            coefs = design.gram(weights[..., 0, 0, :], rough) * scales
        else:
            # W is symmetric, so one Gram matrix serves each pair of predictors.
            grams = design.gram(weights[..., *np.triu_indices(k), :], rough) * scales
            by_pair = xp.moveaxis(grams[..., pair_numbers(k), :, :], (-2, -1), (-4, -2))
            coefs = by_pair.reshape(*weights.shape[:-3], n_coefs, n_coefs)
        if not self.layout.extras:
            return coefs
        extras = self.pull(design, weights[..., k:, :, :])
        return xp.concatenate([join(coefs, extras[..., :n_coefs].mT), extras], axis=-2)

    def local_covariance(self, design: Design, left: Array, right: Array, rows: int) -> Array:
        """Each row's (size, size) covariance, rows last, where the point's is `left @ right.T`."""
        size = self.layout.predictors + self.layout.extras

        def add(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
            first = self.push(design, pair[0])
            second = first if left is right else self.push(design, pair[1])
            return total + (first[:, :, None] * second[:, None]).sum(axis=0), None

        pairs = _grouped(left.T, rows * size**2), _grouped(right.T, rows * size**2)
        zero: Array = np.zeros((size, size, rows), left.dtype)
        return scan(add, zero, pairs)[0]

    def _with_level(self, point: Array, by_predictor: Array, shift: Array, over: PyTree) -> Array:
        slopes = by_predictor[..., 1:]
        level = by_predictor[..., :1] + dot(slopes, shift)[..., None]
        return self.layout.with_table(point, (join(level, slopes) / over).mT)


def in_groups(fn: Callable[[Array], Array], directions: Array, numbers_each: int) -> Array:
    """`fn` of a batch of directions, taken a few at a time so that memory stays bounded."""
    _, parts = scan(lambda _, some: (None, fn(some)), None, _grouped(directions, numbers_each))
    return parts.reshape(-1, *parts.shape[2:])[: len(directions)]


def _grouped(directions: Array, numbers_each: int) -> Array:
    """Equal groups, of which the last is filled up with zeros."""
    groups = min(-(-len(directions) * max(numbers_each, 1) // _IMAGES), len(directions))
    if spare := -len(directions) % groups:
        directions = namespace(directions).pad(directions, ((0, spare), (0, 0)))
    return directions.reshape(groups, -1, directions.shape[-1])


def _row_products(matrices: Array, vectors: Array) -> Array:
    """Each row's matrix times its vector, with the rows last."""
    if namespace(matrices, vectors) is np:
        return np.einsum("ijn,...jn->...in", matrices, vectors)
    return (matrices * vectors[..., None, :, :]).sum(axis=-2)  # XLA fuses this
