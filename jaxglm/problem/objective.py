"""A model and its rows, joined: the value, gradient and Hessian that a solver sees.

With η = Xθ, the gradient is Xᵀs and the Hessian XᵀWX, where s and W are `jax.grad` and
`jax.hessian` of one row's NLL.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..backend.control import is_traced, least_in_batch, pytree
from ..backend.masking import counted, detached_unless
from ..matrices.framing import in_frame
from ..matrices.rows import Rows, in_short_blocks
from ..models.likelihood import Likelihood
from .scaling import Basis


class Sums(NamedTuple):
    """A function and its derivatives at one point."""

    value: Array
    gradient: Array
    hessian: Any = None  # only where it was asked for


@pytree
class Barrier:
    """A term in η that keeps rows off the edges of the model's domain, felt within `width`."""

    edges: Array
    width: Array
    strength: Array

    def __call__(self, eta: Array) -> Array:
        gaps = jnp.stack([eta - self.edges[0], self.edges[1] - eta]) / self.width
        t = jnp.where(gaps < 1, gaps, 1)
        # −log t, less the parabola that makes it vanish to second order at t = 1.
        return self.strength * jnp.sum(2 * t - t**2 / 2 - 1.5 - jnp.log(t))


@pytree
class Terms:
    """Everything in an objective but the rows. Penalty strengths are per coordinate."""

    likelihood: Likelihood
    basis: Basis
    total_weight: Array
    l2: Array | None = None
    l1: Array | None = None  # not smooth, so it is the solver's to add
    barrier: Barrier | None = None

    def row_loss(self, u: Array, y: Array) -> Array:
        loss = self.likelihood.nll(u, y)
        return loss if self.barrier is None else loss + self.barrier(u[0])


@pytree
class Objective:
    """The weighted mean NLL, plus the smooth part of the penalty."""

    rows: Any  # a `Source`
    terms: Terms

    def sums(self, point: Array, hessian: bool = False, frame: Array | None = None) -> Sums:
        """One pass over the rows. With a frame F, the Hessian is FᵀHF."""
        fn = _second_order if hessian else _first_order
        rows = self.rows if hessian else in_short_blocks(self.rows)
        summed = in_frame(rows, frame, partial(rows.total, fn, self.terms, point))
        return _mean(self.terms, summed, point, frame)

    def hessian(self, point: Array, frame: Array | None = None) -> Array:
        """The Hessian alone."""
        summed = in_frame(self.rows, frame, partial(self.rows.total, _curvature, self.terms, point))
        return _mean_hessian(self.terms, summed, frame)

    def rough_hessian(self, point: Array, stride: Array) -> Array:
        """The Hessian from one block in every `stride`, multiplied in float32."""
        stride = least_in_batch(jnp.maximum(stride, 1)) if is_traced(stride) else stride
        rows = replace(self.rows, stride=stride) if isinstance(self.rows, Rows) else self.rows
        summed, weight = rows.total(_rough_curvature, self.terms, point)
        return _mean_hessian(replace(self.terms, total_weight=weight), summed, None)

    def gradient(self, point: Array) -> Array:
        """The gradient, to be differentiated in turn, in the point or in any input."""
        summed = _first_order(self.rows.whole(), self.terms, point)
        gradient = _mean(self.terms, summed, point, None).gradient
        # Away from zero the L1 term is smooth, and coordinates at zero are outside the frame.
        return gradient if self.terms.l1 is None else gradient + self.terms.l1 * jnp.sign(point)

    def diagonal_guess(self, point: Array) -> Array:
        """The Hessian's diagonal as it would be if all rows had the same curvature."""
        return _guessed_diagonal(self.terms, *self.rows.total(_diagonal_sums, self.terms, point))

    def over(self, rows: Rows, total_weight: Any) -> "Objective":
        """The same objective, as a mean over other rows."""
        return Objective(rows, replace(self.terms, total_weight=total_weight))

    def with_terms(self, **changes: Any) -> "Objective":
        return Objective(self.rows, replace(self.terms, **changes))


def over_rows(fn: Callable[..., Any], keep: Array, shared: Any, u: Array, y: Array) -> Any:
    """`fn(shared, u, y)` for each row, with rows last, and zero for those not kept.

    A row that is not kept adds nothing to any derivative either, even if it holds NaN.
    """

    def row(keep: Array, u: Array, y: Array) -> Any:
        inputs = detached_unless(keep, (shared, u, y))
        return jax.tree.map(lambda out: jnp.where(keep, out, 0), fn(*inputs))

    return jax.vmap(row, in_axes=(0, -1, 0), out_axes=-1)(keep, u, y)


def weighted(fn: Callable[..., Any], block: Rows, terms: Terms, point: Array) -> tuple[Rows, Any]:
    """The centred block, and `fn(terms, u, y)` for each of its rows, times the row's weight."""
    keep = counted(block.weights, sound_rows, block, terms, point)
    block = terms.basis.adopt(block, keep)
    results = over_rows(fn, keep, terms, terms.basis.local(block, point), block.y)
    return block, jax.tree.map(lambda result: result * block.weights, results)


def sound_rows(block: Rows, terms: Terms, point: Array) -> Array:
    """Which rows have a valid response, and a finite loss and derivatives."""
    everything = jnp.ones(len(block.y), bool)
    u = terms.basis.local(terms.basis.adopt(block, everything), point)

    def is_sound(terms: Terms, u: Array, y: Array) -> Array:
        results = (u, *_loss_and_score(terms, u, y), row_curvature(terms, u, y))
        finite = jnp.stack([jnp.isfinite(result).all() for result in results]).all()
        return finite & terms.likelihood.allows(y)

    return over_rows(is_sound, everything, terms, u, block.y) != 0


def row_curvature(terms: Terms, u: Array, y: Array) -> Array:
    """The Hessian of one row's loss."""
    return jax.hessian(terms.row_loss)(u, y)


def _loss_and_score(terms: Terms, u: Array, y: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(terms.row_loss)(u, y)


def _first_order(block: Rows, terms: Terms, point: Array, frame: None = None) -> Sums:
    block, (losses, scores) = weighted(_loss_and_score, block, terms, point)
    return Sums(losses.sum(), terms.basis.pull(block, scores))


def _curvature(block: Rows, terms: Terms, point: Array, frame: Array | None) -> Array:
    block, weights = weighted(row_curvature, block, terms, point)
    return terms.basis.quadratic(block, weights, frame)


def _rough_curvature(block: Rows, terms: Terms, point: Array) -> tuple[Array, Array]:
    block, weights = weighted(row_curvature, block, terms, point)
    return terms.basis.quadratic(block, weights, rough=True), block.weights.sum()


def _second_order(block: Rows, terms: Terms, point: Array, frame: Array | None) -> Sums:
    # XLA merges the work that the two halves share.
    return _first_order(block, terms, point)._replace(
        hessian=_curvature(block, terms, point, frame)
    )


@jax.jit
def _mean(terms: Terms, summed: Sums, point: Array, frame: Array | None) -> Sums:
    value, gradient = summed.value / terms.total_weight, summed.gradient / terms.total_weight
    if terms.l2 is not None:
        value, gradient = value + terms.l2 @ point**2 / 2, gradient + terms.l2 * point
    hessian = None if summed.hessian is None else _mean_hessian(terms, summed.hessian, frame)
    return Sums(value, gradient, hessian)


@jax.jit
def _mean_hessian(terms: Terms, summed: Array, frame: Array | None) -> Array:
    hessian = summed / terms.total_weight
    if terms.l2 is None:
        return hessian
    return hessian + (jnp.diag(terms.l2) if frame is None else (frame.T * terms.l2) @ frame)


def _diagonal_sums(block: Rows, terms: Terms, point: Array) -> tuple[Array, Array, Array]:
    block, weights = weighted(row_curvature, block, terms, point)
    count = jnp.sum(block.weights != 0, dtype=point.dtype)
    return jnp.abs(jnp.diagonal(weights)).sum(axis=0), block.matrix.moments()[1], count


@jax.jit
def _guessed_diagonal(terms: Terms, curvature: Array, squares: Array, count: Array) -> Array:
    k, curvature = terms.basis.predictors, curvature / terms.total_weight
    columns = jnp.pad(squares / count, (1, 0), constant_values=1) * terms.basis.scale**2
    diagonal = jnp.concatenate([jnp.outer(columns, curvature[:k]).ravel(), curvature[k:]])
    diagonal = diagonal if terms.l2 is None else diagonal + terms.l2
    return jnp.where(diagonal > 0, diagonal, 1)
