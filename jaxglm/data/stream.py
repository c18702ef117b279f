"""A `Source` whose rows are read afresh at each pass, so that memory holds only a few chunks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import is_

import jax
import numpy as np

from ..backend.arrays import Array, PyTree
from ..backend.precision import HOST
from ..matrices.host_rows import added, joined
from ..matrices.matrix import Centres
from ..matrices.rows import BlockFunction, Rows, scramble
from .batches import Batches, mapped
from .intake import Data
from .placing import place

# A pilot fit needs about this many rows for each column.
_ROWS_PER_COLUMN = 15

# A block function, and its other arguments.
Sum = tuple[BlockFunction, tuple[PyTree, ...]]


@dataclass(frozen=True)
class Stream:
    """Batches as a `Source`. Use it in the scope of `HOST`."""

    batches: Batches
    local_size: int
    length: int
    fingerprint: int
    set_aside: Data  # an even sample
    known: tuple[tuple[Sum, PyTree], ...]  # the sums that the first pass took
    chosen: Array | None = None  # the columns in use, if not all

    reading_cost = 40.0
    most_stride = 1
    has_clusters = False

    @classmethod
    def opened(
        cls, batches: Batches, local_size: int, sums: Sequence[Sum], check: Callable[..., None]
    ) -> "Stream":
        """Take the first pass, which counts the rows, draws a sample and adds up `sums`.

        `check(chunk, *its_sums)` may raise. Later calls of `total` for those sums need no pass.
        """
        sample, length, fingerprint, totals = _Sample(2 * batches.chunk_size), 0, 0, None
        for chunk in batches.chunks():
            rows = place(chunk, HOST, local_size)
            parts = [rows.total(fn, *args) for fn, args in sums]
            check(chunk, *parts)
            totals = parts if totals is None else added(totals, parts)
            sample.add(chunk, length)
            length, fingerprint = length + len(rows), fingerprint + _fingerprint(chunk)
        known = tuple(zip(sums, totals or (), strict=True))
        return cls(batches, local_size, length, fingerprint, sample.joined(), known)

    def __len__(self) -> int:
        return self.length

    @property
    def columns(self) -> int:
        return self.batches.columns if self.chosen is None else len(self.chosen)

    @property
    def row_size(self) -> int:
        return self.columns

    @property
    def can_sample(self) -> bool:
        return len(self.set_aside.y) >= _ROWS_PER_COLUMN * self.columns

    def total(self, fn: BlockFunction, *args: PyTree) -> PyTree:
        for (same_fn, same_args), value in self.known:
            if fn is same_fn and all(map(is_, args, same_args)):
                return value
        return reduce(added, (self._rows(chunk).total(fn, *args) for chunk in self.chunks()))

    def collect(self, fn: BlockFunction, *args: PyTree) -> PyTree:
        return joined([self._rows(chunk).collect(fn, *args) for chunk in self.chunks()])

    def thinned(self, stride: Array) -> "Stream":
        return self

    def sample(self, size: int) -> Rows:
        """The rows that the first pass set aside, whatever the size."""
        return self._rows(self.set_aside)

    def select(self, columns: Array) -> "Stream":
        chosen = columns if self.chosen is None else self.chosen[columns]
        return replace(self, chosen=chosen, known=())

    def centred_once(self, centres: Centres) -> "Stream":
        return self

    def chunks(self) -> Iterator[Data]:
        """A later pass. It raises unless it finds the rows of the first, in whatever order."""
        count = fingerprint = 0
        for chunk in self.batches.chunks():
            count, fingerprint = count + len(chunk.y), fingerprint + _fingerprint(chunk)
            if count > len(self):
                raise _changed(f"more than the {len(self):,} rows of the first")
            yield chunk
        if count < len(self):
            raise _changed(f"{count:,} rows, and the first gave {len(self):,}")
        if fingerprint != self.fingerprint:
            raise _changed("other values than the first")

    def _rows(self, chunk: Data) -> Rows:
        rows = place(chunk, HOST, self.local_size)
        return rows if self.chosen is None else rows.select(self.chosen)


class _Sample:
    """One row from each stretch of 2**level. When there are too many, the stretches double."""

    def __init__(self, most: int) -> None:
        self.most, self.level = most, 0
        self.parts: list[tuple[np.ndarray, Data]] = []

    def __len__(self) -> int:
        return sum(len(positions) for positions, _ in self.parts)

    def add(self, chunk: Data, start: int) -> None:
        self.parts.append(self._thinned(start + np.arange(len(chunk.y)), chunk))
        if len(self) > self.most:
            self.level += 1
            positions = np.concatenate([positions for positions, _ in self.parts])
            self.parts = [self._thinned(positions, self.joined())]

    def joined(self) -> Data:
        return mapped(lambda *arrays: np.concatenate(arrays), *(data for _, data in self.parts))

    def _thinned(self, positions: np.ndarray, data: Data) -> tuple[np.ndarray, Data]:
        kept = np.arange(len(positions))
        for level in range(self.level):
            # A hash chooses between two neighbouring stretches, so periodic rows are fairly met.
            stretch = positions[kept] >> level
            pair: PyTree = (stretch // 2 * 64 + level).astype(np.uint32)
            kept = kept[(stretch ^ scramble(pair)) & 1 == 0]
        return positions[kept], mapped(lambda array: array[kept], data)


def _fingerprint(chunk: Data) -> int:
    """The sum of a hash of each row, which no reordering or regrouping of rows changes."""
    rng, hashes = np.random.default_rng(0), np.zeros(len(chunk.y), np.uint64)
    for array in jax.tree.leaves(chunk.arrays):
        bits = array.reshape(len(hashes), array.size // len(hashes)).view(np.uint64)
        salts = rng.integers(2**64, size=bits.shape[1], dtype=np.uint64) | np.uint64(1)
        # A product carries bits only upward, so the sign and exponent are brought down first.
        hashes += np.einsum("ij,j->i", bits.byteswap(), salts)
    halves: PyTree = hashes.view(np.uint32)
    return int(scramble(halves[::2] ^ scramble(halves[1::2])).sum(dtype=np.uint64))


def _changed(found: str) -> ValueError:
    return ValueError(
        f"batches must return a new iterator over the same rows at each call, but a later pass "
        f"gave {found}"
    )
