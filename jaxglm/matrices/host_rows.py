"""Rows in NumPy arrays. Their blocks are shared among the cores, and no shape is compiled."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Self

import jax
import numpy as np

from ..backend.arrays import Array, PyTree
from ..backend.threads import cores, in_shares
from .matrix import Matrix
from .rows import Block, BlockFunction, Rows
from .traced_rows import TracedRows

# A block's rows hold about this many numbers, so that it stays in the shared cache.
_BLOCK_NUMBERS = 2**21
# Python's part of a block's work is small beside that on so many rows, which fill a row kernel.
_BLOCK_ROWS = 2**15
# The most numbers in a block's table of curvatures.
_MOST_CURVATURES = 2**22
# Thinned rows come in at least this many runs, in case they are sorted.
_FEWEST_RUNS = 8
_MOST_STRIDE = 64
# A compiled program is given up to this many numbers of X at a time.
_PORTION = 2**20


class HostRows(Rows):
    """`Rows` of NumPy arrays, in float64."""

    @property
    def most_stride(self) -> int:
        return _MOST_STRIDE if self.n_blocks > 1 else 1

    def total(self, fn: BlockFunction, *args: PyTree) -> PyTree:
        def share(spans: Sequence[slice]) -> PyTree:
            return reduce(added, (fn(self._block(span), *args) for span in spans))

        return reduce(added, in_shares(share, self._spans()))

    def collect(self, fn: BlockFunction, *args: PyTree) -> PyTree:
        def share(spans: Sequence[slice]) -> list[PyTree]:
            return [fn(self._block(span), *args) for span in spans]

        return joined([part for parts in in_shares(share, self._spans()) for part in parts])

    def select(self, columns: Array) -> Self:
        matrix = self.matrix.select(columns)
        wider = self.block_size * max(self.row_size, 1) // max(matrix.row_size, 1)
        return replace(
            self, matrix=matrix, block_size=max(min(wider, _BLOCK_ROWS), self.block_size)
        )

    def portions(self, order: Array, multiple: int) -> Iterator[tuple[Rows, Array]]:
        step = max(_PORTION // max(self.row_size, 1) // multiple, 1) * multiple
        for start in range(0, len(order), step):
            rows = self.take(order[start : start + step])
            yield rows._traced(), np.arange(len(rows))

    def on_device(self) -> Rows:
        return self._traced() if len(self) * self.row_size <= _PORTION else self

    def _traced(self) -> TracedRows:
        return TracedRows(self.matrix.on_device(float), self.y, self.weights, self.offset)

    def _spans(self) -> list[slice]:
        n, count = len(self), self.n_blocks
        if count <= 1:
            return [slice(0, n)]
        stride = 1 if self.stride is None else int(self.stride)
        count = count if stride == 1 else max(count // stride, _FEWEST_RUNS)
        count = min(count + -count % cores(), n)  # so that the cores end together
        bounds = [at * n // count for at in range(count + 1)]
        return [slice(a, a - (a - b) // stride) for a, b in pairwise(bounds)]

    def _block(self, span: slice) -> Block:
        size = span.stop - span.start
        y, weights, offset, cluster = self._vectors(lambda array: array[..., span])
        weights = np.ones(size) if weights is None else weights
        return Block(self.matrix.window(span.start, size), y, weights, offset, cluster)


def host_block_size(matrix: Matrix, local_size: int, batch: int = 1) -> int:
    """The rows in a block, for a model with so many local parameters and a batch of responses."""
    rows = min(_BLOCK_NUMBERS // max(matrix.row_size, 1), _BLOCK_ROWS)
    # Each block also costs vectors as long as a row, and its Gram matrix their square.
    rows = max(rows, 16 * matrix.shape[1] // max(matrix.row_size, 1), min(matrix.shape[1], 2048))
    return max(min(rows, _MOST_CURVATURES // (batch * local_size**2)), 1)


def added(first: PyTree, second: PyTree) -> PyTree:
    """The sum of two pytrees."""
    return jax.tree.map(operator.add, first, second)


def joined(parts: list[PyTree]) -> PyTree:
    """Pytrees joined along the last axis of their leaves."""
    if len(parts) == 1:
        return parts[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=-1), *parts)
