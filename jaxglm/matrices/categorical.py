"""Numeric columns beside factors, which stay integer codes."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backend.control import pytree, static
from .dense import Dense, Matrix, Transposed, share
from .tiers import IN_BOUNDS, least_block

Span = tuple[int, int]

# An array of more numbers than this is read in place.
_FEW = 2**20


@dataclass(frozen=True, eq=False)
class Mixed:
    """A `Structured` matrix of numeric and indicator columns.

    Args:
        numeric: (rows, q) floats.
        codes: (rows, f) integers. Code −1 has no column, as a reference level has none.
        numeric_at: The position of each numeric column in the matrix.
        factor_at: The first position of each factor's columns, and their number.
    """

    numeric: np.ndarray
    codes: np.ndarray
    numeric_at: Any
    factor_at: Any

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), len(self.numeric_at) + sum(int(w) for _, w in self.factor_at)

    @property
    def dtype(self) -> np.dtype:
        return self.numeric.dtype

    def __getitem__(self, key: Any) -> "Mixed":
        """`X[rows]` or `X[rows, columns]`, each a slice, a mask or positions."""
        rows, columns = key if isinstance(key, tuple) else (key, None)
        picked = replace(self, numeric=self.numeric[rows], codes=self.codes[rows])
        return picked if columns is None else picked._columns(np.arange(self.shape[1])[columns])

    def toarray(self) -> np.ndarray:
        """The matrix spelled out."""
        X = np.zeros(self.shape, self.dtype)
        X[:, list(self.numeric_at)] = self.numeric
        for codes, (start, _) in zip(self.codes.T, self.factor_at, strict=True):
            rows = np.flatnonzero(codes >= 0)
            X[rows, start + codes[rows]] = 1
        return X

    def placed(self, dtype: np.dtype, rows: int) -> "Coded":
        numeric, codes = _held(self.numeric, dtype, rows, 0), _held(self.codes, np.int32, rows, -1)
        spans = tuple((int(start), int(width)) for start, width in self.factor_at)
        return Coded(numeric, codes, tuple(map(int, self.numeric_at)), spans)

    def first_not_finite(self, keep: np.ndarray) -> tuple[int, int, float] | None:
        rows, columns = np.nonzero(~np.isfinite(self.numeric) & keep[:, None])
        if not len(rows):
            return None
        column = min(columns[rows == rows[0]], key=self.numeric_at.__getitem__)
        return rows[0], self.numeric_at[column], self.numeric[rows[0], column]

    def _columns(self, columns: np.ndarray) -> "Mixed":
        source, level = np.full(self.shape[1], -1), np.zeros(self.shape[1], int)
        level[list(self.numeric_at)] = np.arange(len(self.numeric_at))
        for factor, (start, width) in enumerate(self.factor_at):
            source[start : start + width], level[start : start + width] = factor, np.arange(width)
        source, level = source[columns], level[columns]
        # Each run of rising levels of one factor becomes a factor.
        breaks = np.flatnonzero((np.diff(source) != 0) | (np.diff(level) <= 0)) + 1
        runs = [
            run for run in np.split(np.arange(len(columns)), breaks) if (source[run] >= 0).any()
        ]
        codes = np.empty((self.shape[0], len(runs)), np.int32)
        for j, run in enumerate(runs):
            recoded = np.full(self.factor_at[source[run[0]]][1] + 1, -1)
            recoded[level[run]] = np.arange(len(run))
            codes[:, j] = recoded[self.codes[:, source[run[0]]]]
        numeric_at = np.flatnonzero(source < 0)
        factor_at = [(run[0], len(run)) for run in runs]
        return Mixed(self.numeric[:, level[numeric_at]], codes, numeric_at, factor_at)


@pytree
class Coded:
    """`Mixed` for JAX. It is a `Matrix`, and a window of it is a `Block`."""

    numeric: Any
    codes: Any
    numeric_at: tuple[int, ...] = static()
    factor_at: tuple[Span, ...] = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[0], len(self.numeric_at) + sum(w for _, w in self.factor_at)

    @property
    def row_size(self) -> int:
        return len(self.numeric_at) + len(self.factor_at)

    @property
    def least_block(self) -> int:
        return least_block(self.shape[1], self.row_size)

    def window(self, start: Any, size: int) -> "Coded":
        numeric, codes = self.numeric.window(start, size), self.codes.window(start, size)
        return replace(self, numeric=numeric, codes=codes)

    def take(self, rows: Array) -> "Coded":
        return replace(self, numeric=self.numeric.take(rows), codes=self.codes.take(rows))

    def centred(self, center: Array, keep: Array) -> "Coded":
        numeric = self.numeric.centred(center[self._numeric_at], keep)
        codes = Transposed(jnp.where(keep, _by_column(self.codes), -1))
        return replace(self, numeric=numeric, codes=codes)

    def matmul(self, coefs: Array) -> Array:
        eta = self.numeric.matmul(coefs[:, self._numeric_at])
        for bins, (start, width) in zip(self._bins, self.factor_at, strict=True):
            table = jnp.pad(coefs[:, start : start + width], ((0, 0), (1, 0)))
            eta += table.T.at[bins].get(**IN_BOUNDS).T
        return eta

    def rmatmul(self, vectors: Array) -> Array:
        return self._joined([self.numeric.rmatmul(vectors), *self._level_sums(vectors)])

    def gram(self, weights: Array) -> Array:
        # A narrower type would be no faster here, and a long running sum would lose digits in it.
        numeric = _by_column(self.numeric)
        weights = weights.astype(numeric.dtype)
        sums = self._level_sums(jnp.vstack([weights, numeric * weights]))
        parts = {(0, 0): self.numeric.gram(weights)}
        for j, summed in enumerate(sums, 1):
            parts[j, j], parts[0, j] = jnp.diag(summed[0]), summed[1:]
        bins, sizes = self._bins, [width + 1 for _, width in self.factor_at]
        for i, j in combinations(range(len(bins)), 2):
            table = _bin_sums(bins[i] * sizes[j] + bins[j], sizes[i] * sizes[j], weights[None])
            parts[i + 1, j + 1] = table.reshape(sizes[i], sizes[j])[1:, 1:]
        groups = range(len(bins) + 1)
        bands = [
            self._joined([parts[i, j] if i <= j else parts[j, i].T for j in groups]) for i in groups
        ]
        return self._joined([band.T for band in bands])

    def moments(self) -> Array:
        numeric = self.numeric.moments()
        counts = self._level_sums(jnp.ones((1, self.shape[0]), numeric.dtype))
        return self._joined([numeric, *(jnp.vstack([0 * c, c, c]) for c in counts)])

    @property
    def _numeric_at(self) -> np.ndarray:
        return np.array(self.numeric_at, np.int32)

    @property
    def _bins(self) -> list[Array]:
        """Each factor's codes, moved up so that the rows with no column fall in bin zero."""
        return list(_by_column(self.codes) + 1)

    def _level_sums(self, vectors: Array) -> list[Array]:
        """For each factor, (k, rows) summed to (k, levels)."""
        return [
            _bin_sums(bins, width + 1, vectors)[:, 1:]
            for bins, (_, width) in zip(self._bins, self.factor_at, strict=True)
        ]

    def _joined(self, parts: list[Array]) -> Array:
        """The numeric part and each factor's, with their last axis in the matrix's order."""
        at = np.concatenate([self._numeric_at, *(s + np.arange(w) for s, w in self.factor_at)])
        joined = jnp.concatenate(parts, axis=-1)
        return joined if (np.diff(at) > 0).all() else joined[..., np.argsort(at).astype(np.int32)]


def _bin_sums(bins: Array, count: int, vectors: Array) -> Array:
    """(k, rows) summed to (k, count)."""
    return jnp.zeros((count, len(vectors)), vectors.dtype).at[bins].add(vectors.T, **IN_BOUNDS).T


def _by_column(block: Dense | Transposed) -> Array:
    return block.values if isinstance(block, Transposed) else block.values.T


def _held(array: np.ndarray, dtype: Any, rows: int, fill: int) -> Matrix:
    array = np.asarray(array, dtype)
    if rows == len(array) and array.size > _FEW:
        return share(array)
    padding = np.full((rows - len(array), array.shape[1]), fill, dtype)
    return Dense(np.concatenate([array, padding]))  # type: ignore[arg-type]
