"""The rows of a problem, and the one way to add a function up over them."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..backend.control import is_traced, pytree, static
from ..backend.precision import Precision
from .dense import Shared

BlockFunction = Callable[..., Any]


class Source(Protocol):
    """What a fit needs of its rows, wherever they are kept."""

    @property
    def can_sample(self) -> bool:
        """Whether `sample` is worth asking for."""

    @property
    def columns(self) -> int:
        """The width of X."""

    @property
    def reading_cost(self) -> float:
        """What a pass costs before any arithmetic, in gradient passes."""

    @property
    def row_size(self) -> int:
        """About how many numbers a row stores."""

    @property
    def n_blocks(self) -> int:
        """How many blocks a rough sum may choose among."""

    def __len__(self) -> int: ...

    def total(self, fn: BlockFunction, *args: Any) -> Any:
        """The sum of `fn(block, *args)` over blocks, each a `Rows` with weights.

        `fn` is compiled once for each identity, so it is a module's function, not a closure.
        """

    def sample(self, size: int) -> "Rows":
        """About `size` rows, spread evenly."""


@pytree
class Rows:
    """Rows in memory. Padding, and rows that an earlier block held, have weight zero."""

    matrix: Any
    y: Array
    weights: Any  # None means all ones, but a block always has an array
    offset: Array | None  # (rows, predictors)
    cluster: Array | None = None
    stride: Array | None = None  # if set, `total` takes only one block in so many
    block_size: int | None = static(default=None)  # None is one block
    threaded: bool = static(default=False)  # whether the host shares blocks among threads

    def __len__(self) -> int:
        return self.matrix.shape[0]

    @property
    def columns(self) -> int:
        return self.matrix.shape[1]

    @property
    def row_size(self) -> int:
        return self.matrix.row_size

    @property
    def reading_cost(self) -> float:
        return 0.0

    @property
    def n_blocks(self) -> int:
        return -(-len(self) // (self.block_size or len(self)))

    @property
    def can_sample(self) -> bool:
        return self.block_size is not None

    def whole(self) -> "Rows":
        """All rows as one block."""
        weights = jnp.ones(len(self), self.y.dtype) if self.weights is None else self.weights
        return Rows(self.matrix.window(0, len(self)), self.y, weights, self.offset, self.cluster)

    def block(self, index: Array) -> "Rows":
        """One block. The last reaches back into the one before, to have the same size."""
        size = self.block_size or len(self)
        start = jnp.minimum(index * size, len(self) - size)
        part = self._with(lambda a: lax.dynamic_slice_in_dim(a, start, size))
        new = start + jnp.arange(size) >= index * size
        weights = jnp.where(new, 1 if part.weights is None else part.weights, 0)
        matrix = self.matrix.window(start, size)
        return Rows(matrix, part.y, weights.astype(self.y.dtype), part.offset, part.cluster)

    def take(self, positions: Array) -> "Rows":
        """The rows at these positions."""
        part = self._with(lambda a: jnp.take(a, positions, axis=0, mode="clip"))
        return replace(part, matrix=self.matrix.take(positions))

    def sample(self, size: int) -> "Rows":
        return _sample(self, size)

    def total(self, fn: BlockFunction, *args: Any) -> Any:
        if not self.threaded or is_traced(self, args):
            return _total(fn, self, args)
        count = int(self._blocks_taken(None if self.stride is None else int(self.stride)))
        bounds = np.linspace(0, count, min(workers(), count) + 1).astype(int).tolist()
        shares = self._in_threads(partial(_sum_blocks, fn, self, args), bounds[:-1], bounds[1:])
        with np.errstate(all="ignore"):
            return jax.tree.map(lambda *parts: sum(parts[1:], parts[0]), *shares)

    def collect(self, fn: BlockFunction, *args: Any) -> Any:
        """`fn(block, *args)` for all rows, joined along the last axis."""
        if not self.threaded or is_traced(self, args):
            return _collect(fn, self, args)
        count = -(-self.n_blocks // workers())
        shares = self._in_threads(
            partial(_map_blocks, fn, count, self, args), range(0, self.n_blocks, count)
        )
        return jax.tree.map(lambda *parts: _joined(np, self, np.concatenate(parts)), *shares)

    def _blocks_taken(self, stride: Any) -> Any:
        return self.n_blocks if stride is None else self.n_blocks // stride

    def _in_threads(self, share: Callable[..., Any], *ranges: Any) -> list[Any]:
        precision = Precision(self.y.dtype)

        def run(*bounds: int) -> Any:
            with precision.scope():
                return jax.tree.map(np.asarray, share(*bounds))

        # The caller takes a share itself, since waking a thread is slow beside a short pass.
        own, *others = zip(*ranges, strict=True)
        pending = [pool(os.getpid()).submit(run, *bounds) for bounds in others]
        return [run(*own), *(future.result() for future in pending)]

    def _with(self, change: Callable[[Array], Array]) -> "Rows":
        y, weights, offset, cluster = jax.tree.map(
            change, (self.y, self.weights, self.offset, self.cluster)
        )
        return replace(self, y=y, weights=weights, offset=offset, cluster=cluster)


def block_size_for(n: int, row_size: int, on_cpu: bool, least: int = 1) -> int | None:
    """Blocks that stay in a CPU's cache, or that keep an accelerator busy."""
    size = max(2**14 // max(row_size, 8), 128) if on_cpu else 2**24 // max(row_size, 8)
    block = max(1 << size.bit_length(), least)
    return block if n > 2 * block else None


def in_short_blocks(rows: Any) -> Any:
    """Blocks that keep a wide array's rows in cache. They would be too short for a Hessian."""
    if not (isinstance(rows, Rows) and isinstance(rows.matrix, Shared)):
        return rows
    size = max(1 << (2**14 // rows.columns).bit_length(), 32)
    # A column-major block is read as one run for each column, which a short one only multiplies.
    is_wide = rows.columns > (2000 if rows.matrix.by_column else 128)
    return replace(rows, block_size=size, threaded=True) if is_wide and len(rows) > size else rows


def scramble(values: Array) -> Array:
    """A hash of 32-bit integers."""
    for multiplier in (0x9E3779B1, 0x85EBCA77):
        values = (values ^ (values >> 15)) * np.uint32(multiplier)
    return values ^ (values >> 16)


def workers() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def pool(process: int) -> ThreadPoolExecutor:
    # XLA runs a loop over small blocks on one core, so the host spreads the blocks itself.
    return ThreadPoolExecutor(workers(), thread_name_prefix="jaxglm")


@partial(jax.jit, static_argnums=0)
def _sum_blocks(fn: BlockFunction, rows: Rows, args: Any, first: Any, last: Any) -> Any:
    stride = 1 if rows.stride is None else rows.stride
    term = jax.jit(lambda i: fn(rows.block(i * stride + stride // 2), *args))  # traced only once
    zero = jax.tree.map(jnp.zeros_like, term.eval_shape(first))
    return lax.fori_loop(first, last, lambda i, sums: jax.tree.map(jnp.add, sums, term(i)), zero)


def _on_whole(fn: BlockFunction, rows: Rows, args: Any) -> Any:
    return fn(rows.whole(), *args)


def _blocked(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Run `loop` if there are several blocks, but differentiate the rows as one block.

    The reverse pass of a loop would add up a cotangent the size of X for every block.
    """
    looped = jax.custom_jvp(loop, nondiff_argnums=(0,))

    @looped.defjvp
    def _(fn: BlockFunction, primals: Any, tangents: Any) -> Any:
        # A rule is traced when it is needed, after the call's scope has ended.
        with jax.default_matmul_precision("highest"):
            return jax.jvp(partial(_on_whole, fn), primals, tangents)

    @partial(jax.jit, static_argnums=0)
    def run(fn: BlockFunction, rows: Rows, args: Any) -> Any:
        return looped(fn, rows, args) if rows.n_blocks > 1 else _on_whole(fn, rows, args)

    return run


@_blocked
def _total(fn: BlockFunction, rows: Rows, args: Any) -> Any:
    return _sum_blocks(
        fn, rows, args, jnp.asarray(0), jnp.asarray(rows._blocks_taken(rows.stride), int)
    )


@_blocked
def _collect(fn: BlockFunction, rows: Rows, args: Any) -> Any:
    return jax.tree.map(partial(_joined, jnp, rows), _map_blocks(fn, rows.n_blocks, rows, args, 0))


@partial(jax.jit, static_argnums=(0, 1))
def _map_blocks(fn: BlockFunction, count: int, rows: Rows, args: Any, first: Any) -> Any:
    return lax.map(lambda index: fn(rows.block(index), *args), first + jnp.arange(count))


def _joined(xp: Any, rows: Rows, parts: Any) -> Any:
    """The blocks' results end to end, without the overlap of the last."""
    last = rows.n_blocks - 1
    body = xp.moveaxis(parts[:last], 0, -2).reshape(*parts.shape[1:-1], -1)
    return xp.concatenate([body, parts[last, ..., body.shape[-1] - len(rows) :]], axis=-1)


@partial(jax.jit, static_argnums=1)
def _sample(rows: Rows, size: int) -> Rows:
    # One row from each of `size` equal stretches, so that sorted rows are sampled fairly,
    # at a scrambled place in it, so that periodic rows are too.
    stretches = jnp.arange(size)
    stride, spare = divmod(len(rows), size)
    jitter = scramble(stretches.astype(jnp.uint32)) % stride
    starts = stretches * stride + (stretches * (spare / size)).astype(int)
    sample = rows.take(starts + jitter.astype(starts.dtype))
    block_size = rows.block_size or size
    return replace(sample, block_size=block_size if size > 2 * block_size else size)
