"""A NumPy array as a design matrix. It is read in place, a block at a time, by BLAS."""

import math
from dataclasses import dataclass

import numpy as np

from ..backend.arrays import Array, PyTree
from .matrix import Centres, Design, WithIntercept
from .traced_dense import TracedDense

# A Gram matrix is summed over pieces of this many numbers, which stay in a core's own cache.
_CACHED = 2**17
_FEWEST_ROWS = 512
# A row that does not count is blanked if it holds more, as its products could overflow.
_HARMLESS = 1e100
# NumPy lets other threads run only during a product with more results than this.
_LOCKED = 500


@dataclass(frozen=True, eq=False)
class Dense:
    """A `Matrix` of any real type, order and strides. Its products need a `window` first."""

    values: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    @property
    def row_size(self) -> int:
        return self.values.shape[1]

    def window(self, start: PyTree, size: int) -> "Dense":
        values = self.values[start : start + size]
        suits_blas = values.flags.aligned and min(values.strides) == values.itemsize
        return Dense(np.array(values, float, copy=None if suits_blas else True))

    def take(self, rows: Array) -> "Dense":
        if self.values.flags.f_contiguous:
            return Dense(self.values.T.take(rows, axis=1).T)
        # `take` is twice as fast as an index, but would first copy all of a strided array.
        is_whole = self.values.flags.c_contiguous and self.values.flags.aligned
        return Dense(self.values.take(rows, axis=0) if is_whole else self.values[rows])

    def select(self, columns: Array) -> "Dense":
        return Dense(self.values[:, columns])

    def moments(self, keep: Array, centres: Array | None = None) -> Array:
        values = self.values if keep.all() else self.values[keep]
        values, ones = values if centres is None else values - centres, np.ones(len(values))
        return np.array([ones @ values, np.einsum("ij,ij->j", values, values), ones @ abs(values)])

    def design(self, centres: Centres, keep: Array) -> Design:
        if centres.are_far or not (keep.all() or (abs(self.values[~keep]) < _HARMLESS).all()):
            return WithIntercept(self.centred(centres.values, keep))
        # No copy is made, since the centres can be taken out of the products instead.
        return WithIntercept(self, centres.values if centres.values.any() else None)

    def centred(self, centres: Array, keep: Array) -> "Dense":
        """A copy less the centres, and zero in the rows not kept."""
        values = self.values - centres
        values[~keep] = 0
        return Dense(values)

    def centred_once(self, centres: Centres, keep: Array) -> "Dense":
        columns = np.empty((self.shape[1] + 1, self.shape[0]))
        columns[0] = 1
        np.subtract(self.values.T, centres.values[:, None], out=columns[1:])
        columns[:, ~keep] = 0
        return _Centred(self.values, Dense(columns.T))

    def on_device(self, dtype: PyTree) -> TracedDense:
        # A fresh view, because JAX remembers how it converted an array object before.
        return TracedDense(np.asarray(self.values, dtype).view())

    def matmul(self, coefs: Array) -> Array:
        return _product(coefs, self.values.T)

    def rmatmul(self, vectors: Array) -> Array:
        return _product(vectors, self.values)

    def gram(self, weights: PyTree, rough: bool = False) -> Array:
        (n, p), dtype = self.shape, np.float32 if rough else np.float64
        flat = weights.reshape(-1, n)
        if len(flat) > 1 + p / 4:
            grams = _from_pairs(self.values, flat.astype(dtype, copy=False))
        else:
            grams = np.array([_weighted_gram(self.values, row, dtype) for row in flat])
        return grams.reshape(*weights.shape[:-1], p, p)


@dataclass(frozen=True, eq=False)
class _Centred(Dense):
    """One block with a centred copy, so that no pass has to centre it again."""

    copy: Dense

    def window(self, start: PyTree, size: int) -> Dense:
        return self if size == len(self.values) else super().window(start, size)

    def design(self, centres: Centres, keep: Array) -> Design:
        return self.copy


def _product(left: Array, matrix: np.ndarray) -> Array:
    flat = left.reshape(math.prod(left.shape[:-1]), len(matrix))
    # `@` holds Python's lock if its result is small, and `dot` copies a slice of a column-major X.
    if matrix.flags.forc:
        product = np.dot(flat, matrix)
    else:
        is_small = len(flat) == 1 and matrix.shape[1] <= _LOCKED
        product = np.einsum("kn,np->kp", flat, matrix) if is_small else flat @ matrix
    return product.reshape(*left.shape[:-1], matrix.shape[1])


def _pieces(rows: int, width: int) -> list[slice]:
    step = max(_CACHED // max(width, 1), _FEWEST_ROWS)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _weighted_gram(values: np.ndarray, weights: np.ndarray, dtype: type) -> np.ndarray:
    sign = 1 if weights.min() >= 0 else -1 if weights.max() <= 0 else 0
    # With weights of one sign this is ±ZᵀZ, of which BLAS forms only half.
    factors = (np.sqrt(sign * weights) if sign else weights)[:, None]
    total = np.zeros((values.shape[1],) * 2)
    for rows in _pieces(*values.shape):
        scaled = (values[rows] * factors[rows]).astype(dtype, copy=False)
        total += np.dot(scaled.T, scaled if sign else values[rows].astype(dtype, copy=False))
    return -total if sign < 0 else total


def _from_pairs(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Many Gram matrices as one product of the weights with each pair of columns."""
    upper = np.triu_indices(p := values.shape[1])
    sums, starts = np.zeros((len(weights), len(upper[0]))), np.searchsorted(upper[0], range(p + 1))
    for rows in _pieces(len(values), len(upper[0])):
        columns = np.ascontiguousarray(values[rows].T, weights.dtype)
        pairs = np.empty((len(upper[0]), columns.shape[1]), weights.dtype)
        for j in range(p):
            np.multiply(columns[j], columns[j:], out=pairs[starts[j] : starts[j + 1]])
        sums += np.dot(weights[:, rows], pairs.T)
    return sums[:, pair_numbers(p)]


def pair_numbers(size: int) -> np.ndarray:
    """For each entry of a symmetric matrix, its place in `np.triu_indices`."""
    upper, numbers = np.triu_indices(size), np.empty((size, size), np.int32)
    numbers[upper] = numbers[upper[::-1]] = np.arange(len(upper[0]))
    return numbers
