"""The rows of a problem. All that a fit does with them is to add a function up over blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from ..backend.arrays import Array, PyTree, namespace
from ..backend.control import static
from .matrix import Centres, Matrix

# `fn(block, *args)`. It may be compiled for its identity, so it is no closure.
BlockFunction = Callable[..., PyTree]


class Block(NamedTuple):
    """Some consecutive rows. One of weight zero does not count, whatever it holds."""

    matrix: Matrix
    y: Array  # (..., rows), or (..., responses, rows)
    weights: Array
    offset: Array | None  # (predictors, rows)
    cluster: Array | None

    @property
    def keep(self) -> Array:
        """The rows that count."""
        return self.weights != 0


class Source(Protocol):
    """What a fit needs of its rows, wherever they are kept."""

    @property
    def columns(self) -> int:
        """The width of X."""

    @property
    def row_size(self) -> int:
        """About how many numbers a row stores."""

    @property
    def reading_cost(self) -> float:
        """What a pass costs before any arithmetic, in gradient passes."""

    @property
    def can_sample(self) -> bool:
        """Whether `sample` is worth asking for."""

    @property
    def most_stride(self) -> int:
        """The largest stride at which `thinned` still draws from all parts of the rows."""

    @property
    def has_clusters(self) -> bool: ...

    def __len__(self) -> int: ...

    def total(self, fn: BlockFunction, *args: PyTree) -> PyTree:
        """The sum of `fn` over the blocks: NumPy arrays, unless something is traced."""

    def collect(self, fn: BlockFunction, *args: PyTree) -> PyTree:
        """The results of `fn` for all blocks, joined along their last axis."""

    def thinned(self, stride: Array) -> "Source":
        """About one row in `stride`, in runs. Only `total` may be asked of it."""

    def sample(self, size: int) -> "Rows":
        """About `size` rows, spread evenly."""

    def select(self, columns: Array) -> "Source":
        """The rows with only these columns."""

    def centred_once(self, centres: Centres) -> "Source":
        """The same rows, for many passes with these centres."""


@dataclass(frozen=True, eq=False)
class Rows(ABC):
    """A `Source` in memory. Its arrays are shaped as a `Block`'s."""

    matrix: Matrix
    y: Array
    weights: Array | None  # None means all ones
    offset: Array | None = None
    cluster: Array | None = None
    stride: Array | None = None  # set by `thinned`
    block_size: int = static(default=2**62)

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
    def has_clusters(self) -> bool:
        return self.cluster is not None

    @property
    def n_blocks(self) -> int:
        return -(-len(self) // self.block_size)

    @property
    def can_sample(self) -> bool:
        return self.n_blocks > 1

    @property
    @abstractmethod
    def most_stride(self) -> int: ...

    @abstractmethod
    def total(self, fn: BlockFunction, *args: PyTree) -> PyTree: ...

    @abstractmethod
    def collect(self, fn: BlockFunction, *args: PyTree) -> PyTree: ...

    @abstractmethod
    def portions(self, order: Array, multiple: int) -> Iterator[tuple["Rows", Array]]:
        """The rows in an order, as parts for a compiled program, each with the order in it."""

    @abstractmethod
    def on_device(self) -> "Rows":
        """The rows as a pytree for a compiled program, or themselves if they are too many."""

    @property
    def row_weights(self) -> Array:
        """The weights, spelled out."""
        if self.weights is None:
            return namespace(self.y).ones_like(self.y[(0,) * (self.y.ndim - 1)])
        return self.weights

    def thinned(self, stride: Array) -> Self:
        return replace(self, stride=stride)

    def take(self, positions: Array) -> Self:
        """The rows at these positions."""
        xp = namespace(positions, self.y)
        y, weights, offset, cluster = self._vectors(
            lambda a: xp.take(a, positions, -1, mode="clip")
        )
        matrix = self.matrix.take(positions)
        return type(self)(matrix, y, weights, offset, cluster, block_size=self.block_size)

    def sample(self, size: int) -> Self:
        # One row from each of `size` equal stretches, so that sorted rows are sampled fairly,
        # at a scrambled place in it, so that periodic rows are too.
        stretches, (stride, spare) = np.arange(size), divmod(len(self), size)
        jitter = scramble(stretches.astype(np.uint32)) % stride
        return self.take(stretches * stride + stretches * spare // size + jitter)

    def select(self, columns: Array) -> Self:
        return replace(self, matrix=self.matrix.select(columns))

    def centred_once(self, centres: Centres) -> Self:
        if self.n_blocks > 1:
            return self
        return replace(self, matrix=self.matrix.centred_once(centres, self.row_weights != 0))

    def _vectors(self, change: Callable[[Array], Array]) -> PyTree:
        vectors = self.y, self.weights, self.offset, self.cluster
        return [None if vector is None else change(vector) for vector in vectors]


def is_compact(rows: Source) -> bool:
    """Whether a row stores far fewer numbers than it has columns."""
    return 8 * rows.row_size < rows.columns


def scramble(values: Array) -> Array:
    """A hash of 32-bit integers."""
    for multiplier in (0x9E3779B1, 0x85EBCA77):
        values = (values ^ (values >> 15)) * np.uint32(multiplier)
    return values ^ (values >> 16)
