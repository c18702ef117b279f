"""A sparse matrix inside a compiled program, as a list of its entries."""

from dataclasses import replace
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Array, PyTree, sum_by
from ..backend.control import pytree, static
from .matrix import Centres, Design, Matrix, WithIntercept
from .traced_dense import TracedDense, for_each

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@pytree
class TracedSparse:
    """A `Matrix` whose entries are in the order of their rows. Spare ones hold zero."""

    values: Array
    rows: Array
    columns: Array
    bounds: Array  # where each row's entries start, and where the last row's end
    complete: Array  # which columns every row stores, so that they can be centred
    room: tuple[int, ...] = static()  # for the entries of any 1, 2, 4, … rows

    @classmethod
    def of(
        cls, csr: "csr_array", dense: np.ndarray, dense_at: np.ndarray, dtype: PyTree
    ) -> "TracedSparse":
        """From a sparse part and dense columns. Sizes are rounded, so that few are compiled."""
        (n, p), stored = csr.shape, csr.tocoo()
        rows = np.append(stored.row, np.arange(n).repeat(len(dense_at)))
        order = np.argsort(rows, kind="stable")
        lengths = np.diff(csr.indptr) + len(dense_at)
        most = np.sort(lengths)[::-1].cumsum()
        room = tuple(_rounded(most[min(2**i, n) - 1]) for i in range((n - 1).bit_length() + 1))

        def listed(entries: np.ndarray, dtype: PyTree) -> np.ndarray:
            return np.pad(entries[order], (0, room[-1] - len(order))).astype(dtype)

        values = listed(np.append(stored.data, dense), dtype)
        columns = listed(np.append(stored.col, np.tile(dense_at, n)), np.int32)
        rows = np.where(np.arange(room[-1]) < len(order), listed(rows, np.int32), n)
        bounds = np.append(0, lengths.cumsum()).astype(np.int32)
        return cls(values, rows, columns, bounds, np.isin(np.arange(p), dense_at), room)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.bounds) - 1, len(self.complete)

    @property
    def row_size(self) -> int:
        return -(-len(self.values) // self.shape[0])

    def window(self, start: PyTree, size: int) -> "TracedSparse":
        return self if size == self.shape[0] else self.take(start + jnp.arange(size))

    def take(self, rows: Array) -> "TracedSparse":
        room = self.room[: (len(rows) - 1).bit_length() + 1]
        starts, ends = (jnp.take(self.bounds, at, mode="clip") for at in (rows, rows + 1))
        bounds = jnp.pad(jnp.cumsum(ends - starts), (1, 0))
        slots = jnp.arange(room[-1])
        owners = jnp.searchsorted(bounds[1:], slots, side="right")  # a spare one is past the end
        sources = slots + jnp.take(starts - bounds[:-1], owners, mode="clip")
        values, columns = (jnp.take(a, sources, mode="clip") for a in (self.values, self.columns))
        values = jnp.where(owners < len(rows), values, 0)
        return TracedSparse(values, owners, columns, bounds, self.complete, room)

    def select(self, columns: Array) -> Matrix:
        if not len(columns):
            return TracedDense(np.zeros((self.shape[0], 0), self.values.dtype))
        # The other columns' entries go past the last column, where they are dropped.
        places = jnp.full(self.shape[1], len(columns)).at[columns].set(jnp.arange(len(columns)))
        complete = jnp.take(self.complete, columns)
        return replace(self, columns=_lookup(places, self.columns, len(columns)), complete=complete)

    def moments(self, keep: Array, centres: Array | None = None) -> Array:
        x = self._centred(centres, keep)
        sums = sum_by(self.columns, jnp.stack([x, x * x, jnp.abs(x)]), self.shape[1])
        return jnp.asarray(sums).at[0].multiply(self.complete)

    def design(self, centres: Centres, keep: Array) -> Design:
        return WithIntercept(replace(self, values=self._centred(centres.values, keep)))

    def centred_once(self, centres: Centres, keep: Array) -> "TracedSparse":
        return self

    def on_device(self, dtype: PyTree) -> "TracedSparse":
        return self

    def matmul(self, coefs: Array) -> Array:
        def product(coefs: Array) -> Array:
            return sum_by(self.rows, self.values * _lookup(coefs, self.columns), self.shape[0])

        return for_each(product, coefs)

    def rmatmul(self, vectors: Array) -> Array:
        def product(vector: Array) -> Array:
            return sum_by(self.columns, self.values * _lookup(vector, self.rows), self.shape[1])

        return for_each(product, vectors)

    def gram(self, weights: Array, rough: bool = False) -> Array:
        units = jnp.eye(self.shape[1], dtype=weights.dtype)
        products = for_each(lambda unit: self.rmatmul(self.matmul(unit) * weights), units)
        return jnp.moveaxis(products, 0, -1)

    def _centred(self, centres: Array | None, keep: Array) -> Array:
        values = self.values if centres is None else self.values - _lookup(centres, self.columns)
        return jnp.where(_lookup(keep, self.rows) & (self.columns < self.shape[1]), values, 0)


def _lookup(table: Array, places: Array, beyond: int = 0) -> Array:
    """`table[places]`, with a set value for a place past its end."""
    padded = jnp.append(table, jnp.asarray(beyond, table.dtype))
    return jnp.take(padded, places, mode="clip")


def _rounded(count: int) -> int:
    """The next of four sizes in each doubling."""
    step = 1 << max(int(count).bit_length() - 3, 0)
    return max(-(-int(count) // step) * step, 1)
