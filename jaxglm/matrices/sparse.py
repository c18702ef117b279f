"""SciPy's sparse matrices, read in place.

XLA needs fixed shapes, so a block gathers its rows into a few bands, each of one width.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..backend.control import pytree, static
from ..backend.linalg import times
from .dense import Dense, Shared, aligned_zeros, share
from .tiers import IN_BOUNDS, Layout, Tier, layout_for

_FEW = 2**18
# Rows that fill this share of the columns multiply faster as dense ones.
_FULL = 0.2
# A column's mean can be large beside its spread only if nearly all rows store it.
_NEARLY_ALL = 0.9
_PROBED_ROWS = 1000


def from_scipy(X: Any) -> "Sparse":
    """A sparse matrix or array of any format. It is never changed, and copied only if need be."""
    from scipy.sparse import csr_array

    if X.ndim != 2:
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}")
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, not {X.dtype}")
    csr = csr_array(X)
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    return Sparse(csr)


@dataclass(frozen=True, eq=False)
class Sparse:
    """A `Structured` matrix in compressed rows, sorted and without duplicates."""

    csr: Any

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.csr.shape[0]), int(self.csr.shape[1])

    @property
    def dtype(self) -> np.dtype:
        return self.csr.dtype

    def __getitem__(self, key: Any) -> "Sparse":
        """`X[rows]` or `X[rows, columns]`, each a slice, a mask or positions."""
        rows, columns = key if isinstance(key, tuple) else (key, None)
        return from_scipy(self.csr[rows] if columns is None else self.csr[rows][:, columns])

    def toarray(self) -> np.ndarray:
        """The matrix spelled out."""
        return self.csr.toarray()

    def placed(self, dtype: np.dtype, rows: int) -> "Compressed":
        csr, complete = _completed(self.csr)
        bounds = np.pad(csr.indptr, (0, rows - self.shape[0]), mode="edge")
        count, lengths = int(bounds[-1]), np.diff(bounds)
        layout = layout_for(lengths, self.shape[1])
        # Few entries are padded, so that similar matrices share a compile.
        room = max(count if count > _FEW else 1 << count.bit_length(), layout.tiers[0].width)

        def entries(array: np.ndarray, dtype: Any) -> Shared:
            array = np.asarray(array[:count], dtype)
            if room > count:
                array, stored = aligned_zeros((room,), dtype), array
                array[:count] = stored
            return share(array[None])

        values, columns = entries(csr.data, dtype), entries(csr.indices, np.int32)
        ranks = layout.ranks(lengths)
        return Compressed(values, columns, bounds[:-1], lengths, ranks, complete, layout)

    def first_not_finite(self, keep: np.ndarray) -> tuple[int, int, float] | None:
        entries = np.flatnonzero(~np.isfinite(self.csr.data))
        rows = np.searchsorted(self.csr.indptr, entries, side="right") - 1
        for first in np.flatnonzero(keep[rows])[:1]:
            return rows[first], self.csr.indices[entries[first]], self.csr.data[entries[first]]
        return None


def _completed(csr: Any) -> tuple[Any, np.ndarray | None]:
    """The matrix with the few zeros of its nearly full columns stored, and a mask of those columns.

    They can then be centred in their entries alone.
    """
    n, p = csr.shape
    probed = csr[:: max(n // _PROBED_ROWS, 1)]
    complete = np.bincount(probed.indices, minlength=p) > _NEARLY_ALL * probed.shape[0]
    if not (count := complete.sum()):
        return csr, None
    if np.count_nonzero(complete[csr.indices]) == n * count:
        return csr, complete
    stored = csr.tocoo()
    rows = np.append(stored.row, np.repeat(np.arange(n), count))
    columns = np.append(stored.col, np.tile(np.flatnonzero(complete), n))
    return type(csr)((np.pad(stored.data, (0, n * count)), (rows, columns)), (n, p)), complete


@pytree
class Compressed:
    """`Sparse` for JAX: a `Matrix` whose rows are runs in one long row of entries."""

    values: Shared
    columns: Shared
    starts: Any
    lengths: Any
    ranks: Any  # each row's place among the rows of its tier
    complete: Any  # which columns every row stores, or None if none does
    layout: Layout = static()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts), self.layout.columns

    @property
    def row_size(self) -> int:
        return self.layout.row_size

    @property
    def least_block(self) -> int:
        return self.layout.block

    def window(self, start: Any, size: int) -> "Banded":
        part = [
            lax.dynamic_slice_in_dim(a, start, size)
            for a in (self.starts, self.lengths, self.ranks)
        ]
        bands = tuple(self._band(tier, *part) for tier in self.layout.tiers)
        return Banded(bands, self.complete, (size, self.layout.columns))

    def take(self, rows: Array) -> "Compressed":
        starts, lengths = (jnp.take(a, rows, mode="clip") for a in (self.starts, self.lengths))
        ranks, layout = self.layout.ranks(lengths), self.layout.shuffled(len(rows))
        return replace(self, starts=starts, lengths=lengths, ranks=ranks, layout=layout)

    def _band(self, tier: Tier, starts: Array, lengths: Array, ranks: Array) -> "Band":
        size, room, rows = len(starts), self.layout.room(tier, len(starts)), None
        members = tier.holds(lengths)
        lengths = jnp.where(members, lengths, 0)
        if room < size:
            # The members' ranks are consecutive, so no two of them share a slot.
            slots = jnp.where(members, ranks % room, room)
            rows = jnp.full(room, -1).at[slots].set(jnp.arange(size), mode="drop")
            starts, lengths = starts[rows], jnp.where(rows < 0, 0, lengths[rows])
            rows = jnp.maximum(rows, 0)
        # A run near the end of the entries begins early, to keep its width.
        firsts = jnp.minimum(starts, self.values.shape[1] - tier.width)
        places = (firsts - starts)[:, None] + jnp.arange(tier.width, dtype=starts.dtype)
        own = (places >= 0) & (places < lengths[:, None])
        values = jnp.where(own, self.values._runs(firsts, tier.width), 0)
        return Band(rows, self.columns._runs(firsts, tier.width), values, own)


@pytree
class Band:
    """Rows of about one length, filled out with zeros."""

    rows: Array | None  # their places in the block; None if they are all of its rows
    columns: Array
    values: Array
    stored: Array  # false for the zeros that fill a row out

    def own(self, vector: Array) -> Array:
        """This band's part of a vector over the block's rows, as a column."""
        return (vector if self.rows is None else vector[self.rows])[:, None]

    def centred(self, center: Array | None, keep: Array) -> "Band":
        values = self.values
        if center is not None:
            values -= jnp.where(self.stored, center.at[self.columns].get(**IN_BOUNDS), 0)
        return replace(self, values=jnp.where(self.own(keep), values, 0))

    def add_products(self, eta: Array, coefs: Array) -> Array:
        terms = coefs.at[self.columns].get(**IN_BOUNDS) * self.values
        products = times(terms, jnp.ones(terms.shape[1], terms.dtype))  # faster than `sum`
        return eta + products if self.rows is None else eta.at[self.rows].add(products)

    def add_by_column(self, sums: Array, terms: Array) -> Array:
        return sums.at[self.columns.ravel()].add(terms.ravel(), **IN_BOUNDS)

    def add_half_gram(self, half: Array, weights: Array) -> Array:
        """Add a matrix H for which H + Hᵀ is this band's XᵀWX."""
        values, (size, width) = self.values, self.values.shape
        if width >= _FULL * len(half):
            dense = jnp.zeros((size, len(half)), half.dtype)
            dense = dense.at[jnp.arange(size)[:, None], self.columns].add(values)
            return half + Dense(dense).gram(self.own(weights)[:, 0]) / 2
        weighted = values * self.own(weights)

        def add_pairs(lag: Array, half: Array) -> Array:
            # Round a circle of entries, only these two lags meet each pair from both ends.
            share = jnp.where(2 * lag % width == 0, 0.5, 1).astype(half.dtype)
            others, at = (jnp.roll(a, lag, axis=1) for a in (values, self.columns))
            return half.at[self.columns, at].add(share * weighted * others, **IN_BOUNDS)

        return lax.fori_loop(0, width // 2 + 1, add_pairs, half)


@pytree
class Banded:
    """A `Block` that is the sum of its bands. Only its `complete` columns can be centred."""

    bands: tuple[Band, ...]
    complete: Array | None
    shape: tuple[int, int] = static()

    def window(self, start: Any, size: int) -> "Banded":
        # Descent reads each of its batches again, and always whole.
        assert size == self.shape[0]
        return self

    def centred(self, center: Array, keep: Array) -> "Banded":
        shift = None if self.complete is None else center
        return replace(self, bands=tuple(band.centred(shift, keep) for band in self.bands))

    def matmul(self, coefs: Array) -> Array:
        def product(coefs: Array) -> Array:
            eta = jnp.zeros(self.shape[0], coefs.dtype)
            return reduce(lambda eta, band: band.add_products(eta, coefs), self.bands, eta)

        return _each(product, coefs)

    def rmatmul(self, vectors: Array) -> Array:
        return _each(lambda v: self._column_sums(lambda b: b.values * b.own(v)), vectors)

    def gram(self, weights: Array) -> Array:
        # A narrower type would be no faster here, and a long running sum would lose digits in it.
        weights = weights.astype(self.bands[0].values.dtype)
        half = jnp.zeros((self.shape[1],) * 2, weights.dtype)
        half = reduce(lambda half, band: band.add_half_gram(half, weights), self.bands, half)
        return half + half.T

    def moments(self) -> Array:
        squares = self._column_sums(lambda band: band.values**2)
        sizes = self._column_sums(lambda band: jnp.abs(band.values))
        sums = jnp.zeros_like(sizes)
        if self.complete is not None:
            sums = jnp.where(self.complete, self._column_sums(lambda band: band.values), 0)
        return jnp.stack([sums, squares, sizes])

    def _column_sums(self, terms: Callable[[Band], Array]) -> Array:
        zero = jnp.zeros(self.shape[1], self.bands[0].values.dtype)
        return reduce(lambda sums, band: band.add_by_column(sums, terms(band)), self.bands, zero)


def _each(fn: Callable[[Array], Array], vectors: Array) -> Array:
    """One vector at a time, so that memory does not grow with their number."""
    return fn(vectors[0])[None] if len(vectors) == 1 else lax.map(fn, vectors)
