"""A model and its rows, joined: the value, gradient and Hessian that a solver sees.

With η = Xθ, the gradient is Xᵀs and the Hessian XᵀWX, where s and W are `jax.grad` and
`jax.hessian` of one row's NLL.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Array, PyTree, Scalar, join, namespace
from ..backend.control import is_traced, least_in_batch
from ..backend.kernels import per_row
from ..backend.masking import counted
from ..matrices.matrix import Design
from ..matrices.rows import Block, Source
from ..models.likelihood import ORDERS, Derivatives, Likelihood
from .cancellation import in_basis
from .layout import Layout
from .penalties import PenaltyTerm
from .scaling import Scaling


class Sums(NamedTuple):
    """A function and its derivatives at one point."""

    value: Array
    gradient: Array
    hessian: PyTree = None  # only where it was asked for


class Barrier(NamedTuple):
    """A term in η that keeps rows off the edges of the model's domain, felt within `width`."""

    edges: Array
    width: Array
    strength: Array

    def __call__(self, u: Array) -> Array:
        gaps = jnp.stack([u[0] - self.edges[0], self.edges[1] - u[0]]) / self.width
        t = jnp.where(gaps < 1, gaps, 1)
        # −log t, less the parabola that makes it vanish to second order at t = 1.
        return self.strength * jnp.sum(2 * t - t**2 / 2 - 1.5 - jnp.log(t))


class Local(NamedTuple):
    """A block at a point."""

    design: Design
    u: Array  # each row's local parameters, with the offset
    keep: Array  # the rows to evaluate


class Loss(NamedTuple):
    """Everything in an objective but the rows."""

    likelihood: Likelihood
    scaling: Scaling
    total_weight: Scalar = 1.0
    penalty: PenaltyTerm = PenaltyTerm()
    barrier: Barrier | None = None

    @classmethod
    def plain(cls, likelihood: Likelihood, columns: int) -> "Loss":
        """The summed NLL, in the user's own coordinates."""
        return cls(likelihood, Scaling.plain(Layout.of(likelihood.form, columns), likelihood.dtype))

    def local(self, block: Block, point: Array, keep: Array | None = None) -> Local:
        """The block at a point, for the rows that count unless others are given."""
        keep = counted(block.weights, sound_rows, block, self, point) if keep is None else keep
        design = self.scaling.design(block, keep)
        return Local(design, self.scaling.push(design, point, block.offset), keep)

    def derivatives(self, block: Block, local: Local, order: int) -> Derivatives:
        """Each row's loss and its derivatives up to an order, times the row's weight."""
        parts = self.likelihood.derivatives(local.u, block.y, order, local.keep)[: order + 1]
        if self.barrier is not None and (is_traced(self.barrier) or self.barrier.strength):
            added = per_row(ORDERS[2], self.barrier, (local.u,), (1,), local.keep)
            parts = tuple(part + more for part, more in zip(parts, added, strict=False))
        return Derivatives(*(part * block.weights for part in parts))


class Objective(NamedTuple):
    """The weighted mean NLL, plus the smooth part of the penalty."""

    rows: Source
    loss: Loss

    def value(self, point: Array) -> Array:
        """The value alone."""
        value = self.rows.total(_value, self.loss, point) / self.loss.total_weight
        return self.loss.penalty.add_value(value, point)

    def sums(self, point: Array, hessian: bool = False, basis: Array | None = None) -> Sums:
        """One pass over the rows. With a basis B, the Hessian is BᵀHB."""
        fn, loss = _second_order if hessian else _first_order, self.loss
        summed = in_basis(self.rows, basis, partial(self.rows.total, fn, loss, point))
        return Sums(
            loss.penalty.add_value(summed.value / loss.total_weight, point),
            loss.penalty.add_gradient(summed.gradient / loss.total_weight, point),
            loss.penalty.add_hessian(summed.hessian / loss.total_weight, basis)
            if hessian
            else None,
        )

    def gradient(self, point: Array) -> Array:
        """The gradient, to be differentiated in turn, in the point or in any input."""
        gradient, l1 = self.sums(point).gradient, self.loss.penalty.l1
        # Away from zero the L1 term is smooth, and coordinates at zero are held there.
        return gradient if l1 is None else gradient + l1 * namespace(point).sign(point)

    def hessian(self, point: Array, basis: Array | None = None) -> Array:
        """The Hessian alone."""
        summed = in_basis(self.rows, basis, partial(self.rows.total, _curvature, self.loss, point))
        return self.loss.penalty.add_hessian(summed / self.loss.total_weight, basis)

    def rough_hessian(self, point: Array, stride: Array) -> Array:
        """The Hessian from about one row in every `stride`, multiplied in float32."""
        rows = self.rows.thinned(least_in_batch(namespace(stride).maximum(stride, 1)))
        summed, weight = rows.total(_rough_curvature, self.loss, point)
        return self.loss.penalty.add_hessian(summed / weight)

    def diagonal_guess(self, point: Array) -> Array:
        """The Hessian's diagonal as it would be if all rows had the same curvature."""
        curvature, squares, count = self.rows.total(_diagonal_sums, self.loss, point)
        xp, scaling, l2 = namespace(curvature), self.loss.scaling, self.loss.penalty.l2
        k, curvature = scaling.layout.predictors, curvature / self.loss.total_weight
        columns = join(np.ones(1, squares.dtype), squares / count) * scaling.scale**2
        diagonal = join(xp.outer(columns, curvature[:k]).ravel(), curvature[k:])
        diagonal = diagonal if l2 is None else diagonal + l2
        return xp.where(diagonal > 0, diagonal, 1)

    def with_loss(self, **changes: PyTree) -> "Objective":
        return Objective(self.rows, self.loss._replace(**changes))


def every_row(block: Block) -> Array:
    """A mask that keeps all of a block's rows."""
    return namespace(block.weights).ones_like(block.weights, bool)


def sound_rows(block: Block, loss: Loss, point: Array) -> Array:
    """Which rows have a valid response, and a finite loss and derivatives."""
    u = loss.local(block, point, every_row(block)).u
    value, score, curvature = loss.likelihood.derivatives(u, block.y, 2)
    xp = namespace(u)
    finite = xp.isfinite(u).all(axis=0) & xp.isfinite(score).all(axis=0) & xp.isfinite(value)
    return finite & xp.isfinite(curvature).all(axis=(0, 1)) & loss.likelihood.allows(block.y)


def _value(block: Block, loss: Loss, point: Array) -> Array:
    return loss.derivatives(block, loss.local(block, point), 0).loss.sum(axis=-1)


def _first_order(block: Block, loss: Loss, point: Array, basis: None) -> Sums:
    local = loss.local(block, point)
    value, score, _ = loss.derivatives(block, local, 1)
    return Sums(value.sum(axis=-1), loss.scaling.pull(local.design, score))


def _second_order(block: Block, loss: Loss, point: Array, basis: PyTree) -> Sums:
    local = loss.local(block, point)
    value, score, curvature = loss.derivatives(block, local, 2)
    hessian = loss.scaling.quadratic(local.design, curvature, basis)
    return Sums(value.sum(axis=-1), loss.scaling.pull(local.design, score), hessian)


def _curvature(block: Block, loss: Loss, point: Array, basis: PyTree) -> Array:
    local = loss.local(block, point)
    return loss.scaling.quadratic(local.design, loss.derivatives(block, local, 2).curvature, basis)


def _rough_curvature(block: Block, loss: Loss, point: Array) -> tuple[Array, Array]:
    local = loss.local(block, point)
    curvature = loss.derivatives(block, local, 2).curvature
    return loss.scaling.gram(local.design, curvature, rough=True), block.weights.sum()


def _diagonal_sums(block: Block, loss: Loss, point: Array) -> tuple[Array, Array, Array]:
    curvature = loss.derivatives(block, loss.local(block, point), 2).curvature
    squares = block.matrix.moments(block.keep, loss.scaling.centres.values)[1]
    return abs(curvature.diagonal()).sum(axis=0), squares, block.keep.sum(dtype=point.dtype)
