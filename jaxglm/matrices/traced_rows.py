"""Rows in JAX arrays. A sum over their blocks is a compiled loop."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jax import lax

from ..backend.arrays import Array, PyTree, to_numpy
from ..backend.control import is_traced, pytree
from ..backend.masking import sparse_jvp
from ..backend.programs import compiled
from .rows import Block, BlockFunction, Rows

# Thinned rows come from at least this many blocks, in case they are sorted.
_FEWEST_BLOCKS = 8


@pytree
class TracedRows(Rows):
    """`Rows` for compiled programs. The last block reaches back, to have the others' size."""

    @property
    def most_stride(self) -> int:
        return max(self.n_blocks // _FEWEST_BLOCKS, 1)

    def total(self, fn: BlockFunction, *args: PyTree) -> PyTree:
        return to_numpy(_over_blocks(_summed, fn, self, args))

    def collect(self, fn: BlockFunction, *args: PyTree) -> PyTree:
        return _over_blocks(_collected, fn, self, args)

    def sample(self, size: int) -> Self:
        sample = super().sample(size)
        return sample if size > 2 * self.block_size else replace(sample, block_size=size)

    def portions(self, order: Array, multiple: int) -> Iterator[tuple[Rows, Array]]:
        yield self, order

    def on_device(self) -> Self:
        return self

    def whole(self) -> Block:
        """All rows as one block."""
        return Block(self.matrix, self.y, self.row_weights, self.offset, self.cluster)

    def block(self, index: Array) -> Block:
        """One block. Rows that the one before it holds have weight zero."""
        size = self.block_size
        start = jnp.minimum(index * size, len(self) - size)
        y, weights, offset, cluster = self._vectors(
            lambda array: lax.dynamic_slice_in_dim(array, start, size, axis=array.ndim - 1)
        )
        new = start + jnp.arange(size) >= index * size
        weights = jnp.where(new, 1 if weights is None else weights, 0).astype(y.dtype)
        return Block(self.matrix.window(start, size), y, weights, offset, cluster)


def traced_block_size(n: int, row_size: int, on_cpu: bool) -> int:
    """Blocks that stay in a CPU's cache, or that keep an accelerator busy."""
    size = max(2**14 // max(row_size, 8), 128) if on_cpu else 2**24 // max(row_size, 8)
    block = 1 << size.bit_length()
    return block if n > 2 * block else max(n, 1)


Loop = Callable[[BlockFunction, TracedRows, PyTree], PyTree]


def _over_blocks(loop: Loop, fn: BlockFunction, rows: TracedRows, args: PyTree) -> PyTree:
    if not is_traced(rows, args):
        return _as_program(loop, fn, rows, args)
    return _looped(loop, fn, rows, args) if rows.n_blocks > 1 else fn(rows.whole(), *args)


@compiled
def _as_program(loop: Loop, fn: BlockFunction, rows: TracedRows, args: PyTree) -> PyTree:
    return _over_blocks(loop, fn, rows, args)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _looped(loop: Loop, fn: BlockFunction, rows: TracedRows, args: PyTree) -> PyTree:
    return loop(fn, rows, args)


@partial(_looped.defjvp, symbolic_zeros=True)
@jax.default_matmul_precision("highest")  # a rule is traced after the call's scope has ended
def _(loop: Loop, fn: BlockFunction, primals: PyTree, tangents: PyTree) -> PyTree:
    # As one block, since the reverse pass of a loop would add a cotangent as large as X for each.
    return sparse_jvp(lambda rows, args: fn(rows.whole(), *args), primals, tangents)


def _summed(fn: BlockFunction, rows: TracedRows, args: PyTree) -> PyTree:
    stride = 1 if rows.stride is None else rows.stride
    term = jax.jit(lambda i: fn(rows.block(i * stride + stride // 2), *args))  # traced only once
    first, count = jnp.int32(0), jnp.asarray(rows.n_blocks // stride, jnp.int32)
    zero = jax.tree.map(jnp.zeros_like, term.eval_shape(first))
    return lax.fori_loop(first, count, lambda i, sums: jax.tree.map(jnp.add, sums, term(i)), zero)


def _collected(fn: BlockFunction, rows: TracedRows, args: PyTree) -> PyTree:
    def end_to_end(parts: Array) -> Array:
        body = jnp.moveaxis(parts[:-1], 0, -2).reshape(*parts.shape[1:-1], -1)
        return jnp.concatenate([body, parts[-1, ..., body.shape[-1] - len(rows) :]], axis=-1)

    parts = lax.map(lambda index: fn(rows.block(index), *args), jnp.arange(rows.n_blocks))
    return jax.tree.map(end_to_end, parts)
