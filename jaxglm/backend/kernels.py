"""Row kernels: a JAX function of one row, applied to all rows.

For JAX arrays that is `vmap`. NumPy rows go through a program that is compiled once, for a buffer
of fixed length. It loops over only as many pieces of the buffer as hold rows, so the one program
serves ten rows and ten million.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .arrays import Array, PyTree
from .control import is_traced
from .masking import detached_unless
from .programs import compiled, signature

RowFunction = Callable[..., PyTree]

# A kernel holds about 30 memory maps.
MOST_KERNELS = 256
# The buffer's rows: enough that the cost of a call is nothing beside theirs.
_LONGEST = 2**14
# The most numbers in the buffers of a kernel whose rows are wide.
_MOST_NUMBERS = 2**19
_PIECES = 32
_CACHE_LINE = 64


def per_row(
    fn: RowFunction,
    shared: PyTree,
    arrays: Sequence[Array],
    ranks: tuple[int, ...],
    keep: Array | None = None,
) -> PyTree:
    """`fn(shared, *row)` for each row, with the rows last in every result.

    Args:
        fn: It is compiled once for each identity, so it is a module's function, not a closure.
        shared: A pytree that all rows share.
        arrays: Each is (..., rows) or (..., width, rows). All but the width may broadcast.
        ranks: For each array, 0 if a row of it is a scalar and 1 if it is a vector.
        keep: The rows that count. Others give zeros, also as derivatives, even if they hold NaN.
    """
    if is_traced(shared, arrays, keep):
        return _mapped(fn, ranks, shared, arrays, keep)
    if any(isinstance(array, jax.Array) for array in arrays):
        return _mapped_at_once(fn, ranks, shared, arrays, keep)
    return _buffered(fn, ranks, shared, arrays, keep)


def _map_rows(
    fn: RowFunction, ranks: tuple[int, ...], shared: PyTree, arrays: Sequence[Array], keep: PyTree
) -> PyTree:
    def row(keep: PyTree, *row: PyTree) -> PyTree:
        if keep is None:
            return fn(shared, *row)
        inputs = detached_unless(keep, (shared, *row))
        return jax.tree.map(lambda out: jnp.where(keep, out, jnp.zeros_like(out)), fn(*inputs))

    inputs, ranks = [keep, *arrays], (0, *ranks)
    shapes = [() if a is None else _rows_shape(a, r) for a, r in zip(inputs, ranks, strict=True)]
    whole = np.broadcast_shapes(*shapes)
    # An axis that broadcasts is not mapped, so that work on it is done once, not for each row.
    for back in range(1, len(whole) + 1):
        varies = [len(shape) >= back and shape[-back] == whole[-back] for shape in shapes]
        axis = -1 if back == 1 else 0
        row = jax.vmap(row, tuple(axis if flag else None for flag in varies), axis)

    def squeezed(array: Array | None, shape: tuple[int, ...]) -> Array | None:
        spare = [at for at in range(-len(shape), 0) if shape[at] != whole[at]]
        axes = tuple(-1 if at == -1 else len(shape) + at for at in spare)
        return array if array is None or not axes else array.squeeze(axes)

    return row(*map(squeezed, inputs, shapes))


_mapped = jax.jit(_map_rows, static_argnums=(0, 1))  # traced once for all its uses in a program
_mapped_at_once = compiled(_map_rows)


def _rows_shape(array: Array, rank: int) -> tuple[int, ...]:
    return array.shape[:-2] + array.shape[-1:] if rank else array.shape


def _buffered(
    fn: RowFunction, ranks: tuple[int, ...], shared: PyTree, arrays: Sequence[Array], keep: PyTree
) -> PyTree:
    shapes = {*map(_rows_shape, arrays, ranks)}
    whole = np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop()
    tables = [_as_table(array, rank, whole) for array, rank in zip(arrays, ranks, strict=True)]
    leaves, structure = jax.tree.flatten(shared)
    widths = tuple(len(table) if rank else None for table, rank in zip(tables, ranks, strict=True))
    kernel = _kernel(fn, structure, signature(leaves), widths, arrays[0].dtype)
    packed = kernel(leaves, tables)
    packed = packed.reshape(len(packed), *whole)
    if keep is not None and not keep.all():
        packed = np.where(keep, packed, 0)
    return kernel.unpacked(packed)


def _as_table(array: Array, rank: int, whole: tuple[int, ...]) -> Array:
    """(width, all rows), with any batch flattened into the rows."""
    array = array if rank else array[..., None, :]
    width = array.shape[-2]
    if array.shape == (width, *whole) and len(whole) == 1:
        return array
    array = np.broadcast_to(array, (*whole[:-1], width, whole[-1]))
    return np.moveaxis(array, -2, 0).reshape(width, math.prod(whole))


@lru_cache(MOST_KERNELS)
def _kernel(
    fn: RowFunction,
    structure: PyTree,
    shapes: Sequence[tuple[tuple[int, ...], np.dtype]],
    widths: tuple[int | None, ...],
    dtype: np.dtype,
) -> "_Kernel":
    def row(leaves: list[Array], *row: Array) -> PyTree:
        return fn(jax.tree.unflatten(structure, leaves), *row)

    constants = [jax.ShapeDtypeStruct(*shape) for shape in shapes]
    inputs = [jax.ShapeDtypeStruct(() if width is None else (width,), dtype) for width in widths]
    return _Kernel(jax.jit(row), constants, inputs)


class _Kernel:
    """One function's program. Its inputs share one buffer, and its results another."""

    def __init__(
        self,
        row: RowFunction,
        constants: list[jax.ShapeDtypeStruct],
        inputs: list[jax.ShapeDtypeStruct],
    ) -> None:
        self.results, self.structure = jax.tree.flatten(jax.eval_shape(row, constants, *inputs))
        self.width, self.height = (sum(a.size for a in side) for side in (inputs, self.results))
        fitting = max(_MOST_NUMBERS // (self.width + self.height), _PIECES)
        self.length = min(1 << fitting.bit_length() - 1, _LONGEST)
        self.piece, self.dtype = self.length // _PIECES, inputs[0].dtype
        self.program = jax.jit(partial(_over_pieces, row, inputs, self.height, self.piece))

    def __call__(self, leaves: list[Array], tables: list[Array]) -> np.ndarray:
        """The results, (height, rows)."""
        count = tables[0].shape[1]
        if 0 < count <= self.length:
            return self._run(leaves, tables)
        packed = np.empty((self.height, count), self.dtype)
        for start in range(0, count, self.length):
            rows = slice(start, start + self.length)
            packed[:, rows] = self._run(leaves, [table[:, rows] for table in tables])
        return packed

    def unpacked(self, packed: np.ndarray) -> PyTree:
        """The results as `fn` gave them, with any batch first and the rows last."""
        results, start, batch = [], 0, range(packed.ndim - 2)
        for like in self.results:
            result = packed[start : start + like.size].reshape(like.shape + packed.shape[1:])
            if batch and like.ndim:
                result = np.moveaxis(result, [like.ndim + axis for axis in batch], batch)
            results.append(result.astype(like.dtype, copy=False))
            start += like.size
        return jax.tree.unflatten(self.structure, results)

    def _run(self, leaves: list[Array], tables: list[Array]) -> np.ndarray:
        count, buffer = tables[0].shape[1], _aligned((self.width, self.length), self.dtype)
        pieces = -(-count // self.piece)
        np.concatenate(tables, out=buffer[:, :count])
        # The last row fills up its piece, so that the function meets only the user's values.
        buffer[:, count : pieces * self.piece] = buffer[:, count - 1 : count]
        return np.asarray(self.program(leaves, pieces, buffer))[:, :count]


def _over_pieces(
    row: RowFunction,
    inputs: list[jax.ShapeDtypeStruct],
    height: int,
    piece: int,
    leaves: list[Array],
    pieces: Array,
    buffer: Array,
) -> Array:
    def fill(index: Array, packed: Array) -> Array:
        start, at, arguments = index * piece, 0, []
        for like in inputs:
            part = _window(buffer, at, start, like.size, piece)
            arguments.append(part.reshape(*like.shape, piece))
            at += like.size
        results = jax.vmap(partial(row, leaves), -1, -1)(*arguments)
        at = 0
        for result in jax.tree.leaves(results):
            part = result.reshape(-1, piece).astype(packed.dtype)
            packed = lax.dynamic_update_slice(
                packed, part, (at, start), allow_negative_indices=False
            )
            at += len(part)
        return packed

    return lax.fori_loop(0, pieces, fill, jnp.zeros((height, buffer.shape[1]), buffer.dtype))


def _window(buffer: Array, top: int, left: Array, height: int, width: int) -> Array:
    return lax.dynamic_slice(buffer, (top, left), (height, width), allow_negative_indices=False)


def _aligned(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """An empty array that starts on a cache line, since JAX would copy any other."""
    raw = np.empty(shape[0] * shape[1] * dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % _CACHE_LINE)
