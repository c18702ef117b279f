"""Sorting sparse rows into tiers by length, so that fixed shapes need little padding."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

# How to index with positions that are known to be good, at no cost for checking them.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}

# Padding is worth this share of the work, or this many numbers, if it saves a tier.
_SPARE, _TRIFLE = 0.2, 2**17
# Rows are counted in stretches of this many.
_STRETCH = 64
# No fit forms a Hessian of more columns.
_WIDEST_GRAM = 2**13


class Tier(NamedTuple):
    """The rows with more than `above` entries, and at most `width`."""

    above: int
    width: int
    total: int  # there are at most so many
    in_block: int  # and at most so many in any one block

    def holds(self, lengths: Any) -> Any:
        return (lengths > self.above) & (lengths <= self.width)


@dataclass(frozen=True)
class Layout:
    """The shapes for a sparse matrix. They are rounded, so that similar matrices agree."""

    tiers: tuple[Tier, ...]  # the widest first
    block: int
    row_size: int
    columns: int

    def room(self, tier: Tier, size: int) -> int:
        """The most rows of a tier among `size` consecutive ones."""
        return min(size, tier.total, -(-size // self.block) * tier.in_block)

    def ranks(self, lengths: Any) -> Any:
        """Each row's place among the rows of its tier."""
        members = (tier.holds(lengths) for tier in self.tiers)
        return sum(member * member.cumsum(dtype=lengths.dtype) for member in members)

    def shuffled(self, size: int) -> "Layout":
        """The layout for any `size` distinct rows."""
        tiers = tuple(tier._replace(in_block=tier.total) for tier in self.tiers)
        return replace(self, tiers=tiers, block=size)


def layout_for(lengths: np.ndarray, columns: int) -> Layout:
    """Tiers, and the least block whose padding is small, for rows of these lengths."""
    n, widths = len(lengths), _widths(np.bincount(lengths))
    tiers = [Tier(above, width, n, n) for width, above in pairwise([*widths, 0])]
    stretches = np.arange(0, n, _STRETCH)
    counts = np.array([np.add.reduceat(t.holds(lengths), stretches, dtype=int) for t in tiers])
    running = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
    totals = running[:, -1]
    row_size = max(round(totals @ widths / n), 1)

    def in_block(block: int) -> np.ndarray:
        reach = min(block // _STRETCH + 1, len(stretches))
        return np.minimum((running[:, reach:] - running[:, :-reach]).max(axis=1), block)

    # Every block has room for the fullest one's rows, so long rows that crowd need large blocks.
    block = least_block(columns, row_size)
    while block < n and n / block * (in_block(block) @ widths) > 1.5 * totals @ widths:
        block *= 2
    if len(tiers) > 1:
        bounds = zip(tiers, totals, in_block(block), strict=True)
        tiers = [t._replace(total=_rounded(a), in_block=_rounded(b)) for t, a, b in bounds]
    return Layout(tuple(tiers), block, row_size, columns)


def least_block(columns: int, row_size: int) -> int:
    """Enough rows to outweigh what each block spends on its own gradient and Hessian."""
    ratio = columns // max(row_size, 1)
    rows = 8 * ratio**2 if columns <= _WIDEST_GRAM else 2 * ratio
    return 1 << max(rows, 2**16 // max(row_size, 8), _STRETCH).bit_length()


def _widths(counts: np.ndarray) -> list[int]:
    """Falling widths, from the number of rows of each length. Each one added saves the most."""
    lengths = np.flatnonzero(counts[1:]) + 1
    choices = sorted({_rounded(length) for length in lengths} or {1})

    def work(widths: list[int]) -> np.ndarray:
        # A gradient costs a row's width, and a Hessian its square.
        padded = np.sort(widths)[np.searchsorted(np.sort(widths), lengths)].astype(float)
        return np.array([counts[lengths] @ padded, counts[lengths] @ padded**2])

    spare, widths = _SPARE * work(choices) + [_TRIFLE, 32 * _TRIFLE], choices[-1:]
    while True:
        savings = [((work(widths) - work([*widths, width])) / spare).max() for width in choices]
        if max(savings) <= 1:
            return sorted(widths, reverse=True)
        widths.append(choices[np.argmax(savings)])


def _rounded(count: Any) -> int:
    """The next of four sizes in each doubling."""
    step = 1 << max(int(count).bit_length() - 3, 0)
    return max(-(-int(count) // step) * step, 1)
