"""What every kind of design matrix offers.

A `Matrix` stores X as the user gave it. A `Design` is some of its rows ready for arithmetic: a
column of ones, then the centred columns. Any leading dimensions of an argument are a batch.
"""

from typing import NamedTuple, Protocol

from ..backend.arrays import Array, Flag, Scalar, join, namespace
from ..backend.linalg import dot


class Design(Protocol):
    """The products of a matrix D."""

    def matmul(self, coefs: Array) -> Array:
        """Dθ: (..., columns) to (..., rows)."""

    def rmatmul(self, vectors: Array) -> Array:
        """Dᵀs: (..., rows) to (..., columns)."""

    def gram(self, weights: Array, rough: bool = False) -> Array:
        """DᵀWD: (..., rows) to (..., columns, columns). A `rough` one may multiply in float32."""


class Centres(NamedTuple):
    """What to subtract from each column."""

    values: Array
    are_far: Flag  # whether they are so large that subtracting them from a product loses digits


class Matrix(Protocol):
    """X, without a column of ones."""

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""

    @property
    def row_size(self) -> int:
        """About how many numbers a row stores."""

    def window(self, start: Scalar, size: int) -> "Matrix":
        """`size` consecutive rows."""

    def take(self, rows: Array) -> "Matrix":
        """The rows at these positions, which are distinct."""

    def select(self, columns: Array) -> "Matrix":
        """The columns at these positions, which rise."""

    def moments(self, keep: Array, centres: Array | None = None) -> Array:
        """Each column's Σx, Σx² and Σ|x| over some rows. Σx is 0 if it cannot be centred."""

    def design(self, centres: Centres, keep: Array) -> Design:
        """The centred rows. One that is not kept has finite products, whatever it holds."""

    def centred_once(self, centres: Centres, keep: Array) -> "Matrix":
        """The same matrix, for many calls of `design` with these arguments."""

    def on_device(self, dtype: object) -> "Matrix":
        """The same matrix as a pytree of this float type, for a compiled program."""


class WithIntercept(NamedTuple):
    """The `Design` of a column of ones, and of `body` less `shift` in each row."""

    body: Design
    shift: Array | None = None

    def matmul(self, coefs: Array) -> Array:
        level, slopes = coefs[..., :1], coefs[..., 1:]
        if self.shift is not None:
            level = level - dot(slopes, self.shift)[..., None]
        return self.body.matmul(slopes) + level

    def rmatmul(self, vectors: Array) -> Array:
        total, products = vectors.sum(axis=-1, keepdims=True), self.body.rmatmul(vectors)
        return join(total, products if self.shift is None else products - total * self.shift)

    def gram(self, weights: Array, rough: bool = False) -> Array:
        edge, body = self.rmatmul(weights), self.body.gram(weights, rough)
        if self.shift is not None:
            half = (edge[..., 1:] + edge[..., :1] * self.shift / 2)[..., None] * self.shift
            body = body - half - half.mT
        lower = join(edge[..., 1:, None], body)
        return namespace(lower).concatenate([edge[..., None, :], lower], axis=-2)
