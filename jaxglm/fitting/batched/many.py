"""Many responses to one X, fitted a chunk at a time."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax
import numpy as np
from jax import lax

from ...backend.arrays import Array, PyTree, namespace, stacked, to_numpy
from ...backend.precision import Precision
from ...backend.programs import compiled, is_data
from ...backend.threads import in_shares
from ...matrices.rows import Rows
from ...problem.objective import Loss, Objective
from ...problem.scaling import Scaling, column_sums
from .. import goodness
from ..algorithm import Algorithm
from ..covariance import SANDWICHES
from ..driver import estimate
from ..estimate import Estimate, report
from ..goodness import Totals
from ..newton import NewtonFit
from ..recovery.rank import find_rank
from ..specification import Specification

# A chunk has at most this many numbers in a vector over all its rows, or in a block's product.
_IN_VECTORS, _IN_PRODUCTS = 2**21, 2**21
# On the host, a chunk's part of a block has about this many rows, to stay in the cache.
_HOST_ROWS = 2**16


@dataclass(frozen=True)
class Responses:
    """A fit's placed rows, and its responses, which stay where the caller has them."""

    precision: Precision
    algorithm: Algorithm
    spec: Specification
    rows: Rows
    Y: Array  # (rows, count), or (rows, count, responses)

    def estimates(self) -> Estimate:
        """First attempts for a chunk at a time. Those that need more are fitted one by one."""
        every, algorithm = np.arange(self.Y.shape[1]), self.algorithm
        if not (is_data(self.rows) or self._takes_batches):
            return stacked([self._alone(column) for column in every.tolist()])
        results, unfinished = self.map(partial(_attempts, algorithm, self.spec, None), every)
        if unfinished.mean() > 0.5 and (aliased := self._aliased()) is not None:
            # The fault is in X, and without those columns most responses are ordinary.
            results, unfinished = self.map(partial(_attempts, algorithm, self.spec, aliased), every)
        if len(columns := np.flatnonzero(unfinished)):
            redone = stacked([self._alone(column) for column in columns.tolist()])
            for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(redone), strict=True):
                whole[columns] = part
        return results

    def traced(self) -> tuple[Estimate, Totals]:
        """All fits and their totals, as one loop of a traced program."""

        def member(y: Array) -> tuple[Estimate, Totals]:
            rows = replace(self.rows, y=y)
            result, eta = estimate(self.algorithm, self.spec, rows)
            rows, loss, point = goodness.at_eta(self.spec, rows, eta, result.finite)
            return result, goodness.totals(Objective(rows, loss), point)

        Y = self.precision.cast(self.Y)
        return lax.map(
            jax.checkpoint(member), namespace(Y).moveaxis(Y, 0, -1), batch_size=self._size
        )

    def map(self, fn: Callable[..., PyTree], columns: np.ndarray, *each: np.ndarray) -> PyTree:
        """`fn(rows, *each)` for chunks of these columns of Y, joined as NumPy arrays."""
        size = self._size

        def share(starts: Sequence[int]) -> list[PyTree]:
            return [self._chunk(fn, columns[start : start + size], each) for start in starts]

        starts = range(0, len(columns), size)
        shares = in_shares(share, starts) if self.precision.on_host else [share(starts)]
        parts = [part for parts in shares for part in parts]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    def _chunk(self, fn: Callable[..., PyTree], chosen: np.ndarray, each: PyTree) -> PyTree:
        # A compiled program gets chunks of one size.
        filled = chosen if self.precision.on_host else np.resize(chosen, self._size)
        results = to_numpy(fn(self._rows_for(filled), *(values[filled] for values in each)))
        return jax.tree.map(lambda leaf: leaf[: len(chosen)], results)

    def _rows_for(self, columns: np.ndarray | int) -> Rows:
        y = np.moveaxis(np.asarray(self.Y[:, columns]), 0, -1)
        rows = replace(self.rows, y=np.ascontiguousarray(y, self.precision.dtype))
        if not (self.precision.on_host and np.ndim(columns)):
            return rows
        return replace(rows, block_size=min(rows.block_size, max(_HOST_ROWS // len(y), 2048)))

    def _alone(self, column: int) -> Estimate:
        return to_numpy(estimate(self.algorithm, self.spec, self._rows_for(column))[0])

    def _aliased(self) -> Array | None:
        if not (isinstance(self.algorithm, NewtonFit) and self.algorithm.solver.recover):
            return None
        scaling = Scaling.fitted(self.spec.layout, self.rows.total(column_sums))
        rank = find_rank(self.spec, self.rows, scaling)
        return rank.aliased if rank.finite and rank.aliased.any() else None

    @property
    def _takes_batches(self) -> bool:
        is_plain = isinstance(self.algorithm, NewtonFit) and not self.algorithm.solver.history
        return is_plain and self.spec.cov not in SANDWICHES

    @cached_property
    def _size(self) -> int:
        """The size of equal chunks that keep memory bounded."""
        n, order, count = len(self.rows), self.spec.layout.size, self.Y.shape[1]
        local = self.spec.likelihood.form.size
        most = min(_IN_VECTORS // (n * local), _IN_PRODUCTS // order**2)
        if self.precision.on_host:
            most = min(most, _HOST_ROWS // (min(n, 2048) * local))
        else:
            most = min(most, _IN_PRODUCTS // (order * min(self.rows.block_size, n)))
        return -(-count // -(-count // max(most, 1)))


def _attempts(
    algorithm: PyTree, spec: Specification, aliased: Array | None, rows: Rows
) -> tuple[Estimate, Array]:
    """For rows whose y is a batch: the estimates, and which of them are unfinished."""
    return (_mapped if is_data(rows) else _attempt)(algorithm, spec, aliased, rows)


def _attempt(
    algorithm: PyTree, spec: Specification, aliased: Array | None, rows: Rows
) -> tuple[Estimate, Array]:
    attempt = algorithm.attempt(spec, rows, *(() if aliased is None else (aliased,)))
    return report(spec, rows, attempt), attempt.unfinished


@compiled
def _mapped(
    algorithm: Algorithm, spec: Specification, aliased: Array | None, rows: Rows
) -> tuple[Estimate, Array]:
    return jax.vmap(lambda y: _attempt(algorithm, spec, aliased, replace(rows, y=y)))(rows.y)


@jax.tree_util.register_pytree_node_class
class LateTotals:
    """`Totals` that are summed on first use, since they may cost more than the fits themselves."""

    def __init__(self, responses: Responses, points: Array, arrays: Sequence[object]) -> None:
        self._responses, self._points = responses, np.array(points)
        self._arrays = [array for array in arrays if isinstance(array, np.ndarray)]
        self._checksum = _checksum(self._arrays)

    @property
    def loglik(self) -> Array | None:
        return self._summed.loglik

    @property
    def deviance(self) -> Array | None:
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
        responses, every = self._responses, np.arange(len(self._points))
        loss = Loss.plain(responses.spec.likelihood, responses.rows.columns)

        def totals(rows: Rows, points: Array) -> Totals:
            return goodness.totals(Objective(rows, loss), points)

        with responses.precision.scope():
            return responses.precision.deliver(responses.map(totals, every, self._points))


def _checksum(arrays: list[np.ndarray]) -> int:
    checksum = 0
    for array in arrays:
        flags: PyTree = ["external_loop", "buffered", "zerosize_ok"]
        for piece in np.nditer(array, flags, buffersize=2**16):
            checksum = zlib.crc32(np.ascontiguousarray(piece).data, checksum)
    return checksum
