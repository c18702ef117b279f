"""A `Source` whose rows are read afresh at each pass, so that memory holds only a few chunks."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.precision import HOST
from ..matrices.rows import BlockFunction, Rows, scramble
from .batches import Batches, held, mapped
from .intake import Data
from .placing import place

# A pilot fit needs about this many rows for each column.
_ROWS_PER_COLUMN = 15


class Stream:
    """Batches as a `Source`. Making one takes the first pass, in the scope of `HOST`.

    That pass counts the rows, draws the sample, and adds up `survey(chunk, rows)`, which may
    raise. It gives a dict of the sums that `total` would give for its keys, and `total` then
    takes no pass for those.
    """

    reading_cost = 40.0
    n_blocks = 1

    def __init__(self, batches: Batches, survey: Callable[[Data, Rows], dict[Any, Any]]) -> None:
        self._batches = batches
        self.columns = self.row_size = batches.columns
        self._sample = _Sample(2 * batches.chunk_size)
        self._length = self._fingerprint = 0
        sums = None
        for chunk, own in self._read():
            known = survey(chunk, self._placed(chunk, own))
            sums = _added(sums, list(known.values()))
            self._sample.add(own, self._length)
            self._length += len(own.y)
            self._fingerprint += _fingerprint(own)
        self._known = dict(zip(known, sums or (), strict=True))

    def __len__(self) -> int:
        return self._length

    @property
    def can_sample(self) -> bool:
        return len(self._sample) >= _ROWS_PER_COLUMN * self.columns

    def sample(self, size: int) -> Rows:
        """The rows that the first pass set aside, whatever the size."""
        return place(self._sample.joined(), HOST)

    def total(self, fn: BlockFunction, *args: Any) -> Any:
        if fn in self._known:
            return self._known[fn]
        sums = None
        for _, rows in self.chunks():
            # An accelerator works while the host reads, but is never more than a chunk behind.
            sums = _added(jax.block_until_ready(sums), rows.total(fn, *args))
        return sums

    def chunks(self) -> Iterator[tuple[Data, Rows]]:
        """A later pass. It raises unless it finds the rows of the first, in whatever order."""
        count = fingerprint = 0
        for chunk, own in self._read():
            count, fingerprint = count + len(own.y), fingerprint + _fingerprint(own)
            if count > len(self):
                raise _changed(f"more than the {len(self):,} rows of the first")
            yield chunk, self._placed(chunk, own)
        if count < len(self):
            raise _changed(f"{count:,} rows, and the first gave {len(self):,}")
        if fingerprint != self._fingerprint:
            raise _changed("other values than the first")

    def _read(self) -> Iterator[tuple[Data, Data]]:
        """Each chunk, with its padding and without."""
        for chunk in self._batches.chunks():
            count = held(chunk)
            yield chunk, mapped(lambda array: array[:count], chunk)  # noqa: B023

    def _placed(self, chunk: Data, own: Data) -> Rows:
        # Only a stream that is shorter than one chunk has a shape of its own.
        return place(own if self._length in (0, len(own.y)) else chunk, HOST)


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
            pair: Any = (stretch // 2 * 64 + level).astype(np.uint32)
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
    halves: Any = hashes.view(np.uint32)
    return int(scramble(halves[::2] ^ scramble(halves[1::2])).sum(dtype=np.uint64))


@jax.jit
def _added(sums: Any, part: Any) -> Any:
    return part if sums is None else jax.tree.map(jnp.add, sums, part)


def _changed(found: str) -> ValueError:
    return ValueError(
        f"batches must return a new iterator over the same rows at each call, but a later pass "
        f"gave {found}"
    )
