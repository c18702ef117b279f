"""Work on many responses to one X, a chunk at a time."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...api.result import Totals
from ...backend.masking import guarded
from ...backend.precision import Precision
from ...matrices.dense import aligned_zeros
from ...matrices.rows import Rows
from ...models.derived import Structure
from ...models.likelihood import Likelihood
from ...problem.scaling import Basis
from .. import goodness
from ..driver import eta_of
from ..specification import Job

# A chunk has at most this many numbers in a vector over all its rows, or in a block's product.
_IN_VECTORS, _IN_PRODUCTS = 2**21, 2**21


def chunk_size(job: Job, rows: Rows, count: int) -> int:
    """The size of equal chunks that keep memory bounded."""
    form = job.likelihood.form
    order = (rows.columns + 1) * form.predictors + form.extras
    product = order * max(rows.block_size or len(rows), order)
    most = max(min(_IN_VECTORS // (len(rows) * form.size), _IN_PRODUCTS // product), 1)
    return -(-count // -(-count // most))


@dataclass(frozen=True)
class Chunks:
    """A job, its placed rows, and the responses, which stay where the caller has them."""

    precision: Precision
    job: Job
    rows: Rows
    Y: Any

    def map(self, stage: Callable[..., Any], columns: np.ndarray, *each: np.ndarray) -> Any:
        """`stage(job, rows, responses, *each)` for these columns of Y, joined on the host."""
        size = chunk_size(self.job, self.rows, self.Y.shape[1])
        size = min(size, 1 << (len(columns) - 1).bit_length())

        def one_chunk(start: int) -> Any:
            chosen = columns[start : start + size]
            filled = np.resize(chosen, size)
            with self.precision.scope():
                parts = (self._responses(filled), *(values[filled] for values in each))
                results = jax.device_get(stage(self.job, self.rows, *parts))
            return jax.tree.map(lambda leaf: leaf[: len(chosen)], results)

        # One at a time: two batched LAPACK calls at once can deadlock XLA's pool of threads.
        results = map(one_chunk, range(0, len(columns), size))
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *results)

    def deliver(self, tree: Any) -> Any:
        """Results of `map` as the caller gets them."""
        if self.precision.host:
            return tree
        with self.precision.scope():
            return self.precision.deliver(jax.tree.map(jnp.asarray, tree))

    def _responses(self, columns: np.ndarray) -> np.ndarray:
        shape = (len(columns), len(self.rows), *self.Y.shape[2:])
        chunk = aligned_zeros(shape, self.precision.dtype)
        chunk[:, : len(self.Y)] = np.moveaxis(np.asarray(self.Y[:, columns]), 1, 0)
        return chunk


@jax.tree_util.register_pytree_node_class
class LateTotals:
    """`Totals` that are summed on first use, since they cost more than the fits themselves."""

    def __init__(self, chunks: Chunks, kind: Structure, points: np.ndarray, arrays: Any) -> None:
        self._chunks, self._kind, self._points = chunks, kind, points
        self._arrays = [array for array in arrays if isinstance(array, np.ndarray)]
        self._checksum = _checksum(self._arrays)

    @property
    def loglik(self) -> Any:
        return self._summed.loglik

    @property
    def deviance(self) -> Any:
        return self._summed.deviance

    def tree_flatten(self) -> tuple[tuple[Totals], None]:
        return (self._summed,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Totals]) -> Totals:
        return children[0]

    @cached_property
    def _summed(self) -> Totals:
        if _checksum(self._arrays) != self._checksum:
            raise ValueError(
                "the data has changed since fit_many, so the fits' log-likelihoods are lost. "
                "Read `loglik` before changing it, or pass copies"
            )
        chunks, every = self._chunks, np.arange(len(self._points))
        return chunks.deliver(chunks.map(partial(_chunk_totals, self._kind), every, self._points))


def totals_at(
    kind: Structure, likelihood: Likelihood, rows: Rows, point: Array, eta: Any
) -> Totals:
    """The totals of one response, at its point in the user's coordinates."""
    weights = jnp.ones(len(rows), eta.dtype) if rows.weights is None else rows.weights
    fitted = goodness.Fitted(eta, point[len(point) - likelihood.form.extras :], rows.y, weights)
    return guarded(jnp.isfinite(point).all(), partial(_totals, kind), likelihood, fitted)


def _totals(kind: Structure, likelihood: Likelihood, fitted: goodness.Fitted) -> Totals:
    deviance = None
    if not goodness.why_no_deviance(likelihood.form, kind):
        deviance = goodness.deviance(likelihood, kind, fitted)
    if goodness.why_no_loglik(likelihood):
        return Totals(None, deviance)
    scaling = deviance if likelihood.form.dispersion else None
    return Totals(goodness.loglik(likelihood, fitted, scaling), deviance)


@partial(jax.jit, static_argnums=0)
def _chunk_totals(kind: Structure, job: Job, rows: Rows, Y: Array, points: Array) -> Totals:
    basis = Basis.plain(rows.columns, job.likelihood.form.predictors, points.dtype)

    def member(y: Array, point: Array) -> Totals:
        eta = rows.collect(eta_of, basis, point)
        return totals_at(kind, job.likelihood, replace(rows, y=y), point, eta)

    return jax.vmap(member)(Y, points)


def _checksum(arrays: list[np.ndarray]) -> int:
    checksum = 0
    for array in arrays:
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        for piece in np.nditer(array, flags, buffersize=2**16):
            checksum = zlib.crc32(np.ascontiguousarray(piece).data, checksum)
    return checksum
