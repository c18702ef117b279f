"""Sparse matrices and factors, in SciPy's compressed rows.

Columns that nearly all rows store, such as a year, are kept apart as a dense matrix. Only such a
column can have a mean that is large beside its spread, so only they are centred.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..backend.arrays import Array, PyTree
from .dense import Dense
from .matrix import Centres, Design, Matrix, WithIntercept
from .traced_sparse import TracedSparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

_NEARLY_ALL = 0.9
_PROBED_ROWS = 1000
# Rows that fill this share of the columns multiply faster as dense ones.
_FULL = 0.1


@dataclass(frozen=True, eq=False)
class Sparse:
    """A `Matrix` made of a sparse part, and of dense columns where that part is empty."""

    csr: "csr_array"
    dense: Dense
    dense_at: np.ndarray  # rising positions

    @classmethod
    def from_scipy(cls, X: "sparray") -> "Sparse":
        """From a matrix of any format. It is never changed, and copied only if need be."""
        from scipy.sparse import csr_array

        if X.ndim != 2:
            raise ValueError(f"X must have shape (rows, columns), not {X.shape}")
        if X.dtype.kind not in "biuf":
            raise ValueError(f"X must hold real numbers, not {X.dtype}")
        csr = csr_array(X)
        if not csr.has_canonical_format:
            csr = csr.copy()
            csr.sum_duplicates()
        csr, (n, p) = csr.astype(float, copy=False), csr.shape
        probed = csr[:: max(n // _PROBED_ROWS, 1)]
        is_full = np.bincount(probed.indices, minlength=p) > _NEARLY_ALL * probed.shape[0]
        if not is_full.any():
            return cls(csr, Dense(np.zeros((n, 0))), np.flatnonzero(is_full))
        rest = csr.copy()
        rest.data[is_full[rest.indices]] = 0
        rest.eliminate_zeros()
        return cls(rest, Dense(csr[:, is_full].toarray()), np.flatnonzero(is_full))

    @classmethod
    def from_factors(
        cls, n: int, width: int, numeric: dict[int, np.ndarray], factors: dict[int, np.ndarray]
    ) -> "Sparse":
        """From columns of numbers and of codes, by their first position. Code −1 has no column."""
        from scipy.sparse import csr_array

        values, indices = np.empty((n, len(factors))), np.empty((n, len(factors)), np.int32)
        for j, (at, codes) in enumerate(factors.items()):
            values[:, j], indices[:, j] = codes >= 0, at + np.maximum(codes, 0)
        bounds = np.arange(n + 1, dtype=np.int32 if values.size < 2**31 else int) * len(factors)
        dense = np.array([*numeric.values()], float).reshape(len(numeric), n).T
        csr = csr_array((values.ravel(), indices.ravel(), bounds), (n, width))
        return cls(csr, Dense(dense), np.array([*numeric], int))

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.csr.shape[0]), int(self.csr.shape[1])

    @property
    def row_size(self) -> int:
        return -(-self.csr.nnz // max(self.shape[0], 1)) + len(self.dense_at)

    def toarray(self) -> np.ndarray:
        """The matrix spelled out."""
        X = self.csr.toarray()
        X[:, self.dense_at] = self.dense.values
        return X

    def to_scipy(self) -> "csr_array":
        """The matrix as one of SciPy's."""
        (n, q), kind = self.dense.shape, type(self.csr)
        places = np.tile(self.dense_at, n), np.arange(n + 1) * q
        return self.csr + kind((self.dense.values.ravel(), *places), self.shape)

    def first_not_finite(self, keep: np.ndarray) -> tuple[int, int, float] | None:
        """The row, column and value of the first NaN or infinity among the rows kept."""
        entries = np.flatnonzero(~np.isfinite(self.csr.data))
        spoilt = ~np.isfinite(self.dense.values).all(axis=1)
        spoilt[np.searchsorted(self.csr.indptr, entries, side="right") - 1] = True
        for row in np.flatnonzero(spoilt & keep)[:1]:
            values = self.window(row, 1).toarray()[0]
            return row, (column := int(np.isfinite(values).argmin())), values[column]
        return None

    def window(self, start: PyTree, size: int) -> "Sparse":
        csr = self.csr
        if size < self.shape[0]:
            bounds = csr.indptr[start : start + size + 1]
            entries = slice(bounds[0], bounds[-1])
            parts = csr.data[entries], csr.indices[entries], bounds - bounds[0]
            csr = _viewing(type(csr), (size, self.shape[1]), *parts)
        return Sparse(csr, self.dense.window(start, size), self.dense_at)

    def take(self, rows: Array) -> "Sparse":
        return Sparse(self.csr[rows], self.dense.take(rows), self.dense_at)

    def select(self, columns: Array) -> Matrix:
        if not len(columns):
            return self.dense.select(columns)
        dense = self.dense.select(np.flatnonzero(np.isin(self.dense_at, columns)))
        return Sparse(self.csr[:, columns], dense, np.flatnonzero(np.isin(columns, self.dense_at)))

    def moments(self, keep: Array, centres: Array | None = None) -> Array:
        csr, moments = self._blanked(keep), np.zeros((3, self.shape[1]))
        moments[1] = np.bincount(csr.indices, csr.data**2, self.shape[1])
        moments[2] = np.bincount(csr.indices, abs(csr.data), self.shape[1])
        at = self.dense_at
        moments[:, at] = self.dense.moments(keep, None if centres is None else centres[at])
        return moments

    def design(self, centres: Centres, keep: Array) -> Design:
        dense = self.dense.centred(centres.values[self.dense_at], keep)
        return WithIntercept(Sparse(self._blanked(keep), dense, self.dense_at))

    def centred_once(self, centres: Centres, keep: Array) -> "Sparse":
        return self

    def on_device(self, dtype: PyTree) -> TracedSparse:
        return TracedSparse.of(self.csr, self.dense.values, self.dense_at, dtype)

    def matmul(self, coefs: Array) -> Array:
        flat = coefs.reshape(-1, self.shape[1])
        eta = (self.csr @ flat.T).T
        if len(self.dense_at):
            eta = eta + self.dense.matmul(flat[:, self.dense_at])
        return eta.reshape(*coefs.shape[:-1], self.shape[0])

    def rmatmul(self, vectors: Array) -> Array:
        flat = vectors.reshape(-1, self.shape[0])
        sums = (self._transposed() @ flat.T).T
        sums[:, self.dense_at] = self.dense.rmatmul(flat)
        return sums.reshape(*vectors.shape[:-1], self.shape[1])

    def gram(self, weights: Array, rough: bool = False) -> Array:
        (n, p), at, csr = self.shape, self.dense_at, self.csr
        if self.row_size > _FULL * p:
            return Dense(self.toarray()).gram(weights, rough)
        by_column, lengths, grams = self._transposed().tocsr(), np.diff(csr.indptr), []
        for row in weights.reshape(-1, n):
            gram = (by_column @ self._holding(csr.data * row.repeat(lengths))).toarray()
            gram[at] = self.rmatmul(self.dense.values.T * row)
            gram[:, at] = gram[at].T
            grams.append(gram)
        return np.reshape(grams, (*weights.shape[:-1], p, p))

    def _blanked(self, keep: Array) -> "csr_array":
        if keep.all():
            return self.csr
        return self._holding(np.where(keep.repeat(np.diff(self.csr.indptr)), self.csr.data, 0))

    def _holding(self, values: np.ndarray) -> "csr_array":
        return _viewing(type(self.csr), self.shape, values, self.csr.indices, self.csr.indptr)

    def _transposed(self) -> "sparray":
        from scipy.sparse import csc_array

        csr = self.csr
        return _viewing(csc_array, self.shape[::-1], csr.data, csr.indices, csr.indptr)


def _viewing(kind: type, shape: tuple[int, int], *parts: np.ndarray) -> "sparray":
    """A compressed matrix of these arrays. SciPy's constructor would copy a small view."""
    matrix = kind(shape)
    matrix.data, matrix.indices, matrix.indptr = parts
    return matrix
