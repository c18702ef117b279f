"""SciPy's sparse matrices."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .matrix import Matrix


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

    def placed(self, dtype: np.dtype, rows: int) -> Matrix:
        from .matrix import Dense

        return Dense(np.pad(self.csr.toarray().astype(dtype), ((0, rows - self.shape[0]), (0, 0))))

    def first_not_finite(self, keep: np.ndarray) -> tuple[int, int, float] | None:
        entries = np.flatnonzero(~np.isfinite(self.csr.data))
        rows = np.searchsorted(self.csr.indptr, entries, side="right") - 1
        for first in np.flatnonzero(keep[rows])[:1]:
            return rows[first], self.csr.indices[entries[first]], self.csr.data[entries[first]]
        return None
