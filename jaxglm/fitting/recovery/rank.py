"""Which columns depend on those before them, judged on all rows."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...backend.arrays import Array, PyTree, counter, join, namespace
from ...backend.control import loop
from ...backend.linalg import moving, sweep, vecmat
from ...backend.tolerances import DEPENDENT, HALF_DIGITS
from ...matrices.rows import Block, Source
from ...problem.cancellation import in_basis
from ...problem.scaling import Scaling
from ..specification import Specification

_MOST_PASSES = 6


class Rank(NamedTuple):
    """A basis in which the unpenalised columns are orthonormal. An aliased one is left out."""

    root: Array
    candidates: Array
    sizes: Array  # each column's length before centring
    unsure: Array
    passes: Array
    finite: Array  # whether X is

    @property
    def aliased(self) -> Array:
        return self.candidates & ~moving(self.root)


def find_rank(spec: Specification, rows: Source, scaling: Scaling) -> Rank:
    """Sweep the Gram matrix from left to right, and sum again wherever a pivot is small.

    A small pivot of a Gram matrix is mostly rounding. The next pass measures what is left of
    that column on the rows themselves, and only that can show it to be nothing.
    """
    scaling = scaling._replace(layout=replace(scaling.layout, predictors=1, extras=0))
    has_constant = spec.layout.intercept or spec.likelihood.form.absorbs_intercept
    candidates = join(np.array([has_constant]), spec.unpenalised[1:])
    gram = rows.total(_gram, scaling, None)
    xp = namespace(gram)
    shift = xp.pad(scaling.centres.values, (1, 0)) * scaling.scale
    sizes, finite = xp.sqrt(gram.diagonal() + gram[0, 0] * shift**2), xp.isfinite(gram).all()
    rank = Rank(
        xp.diag(candidates.astype(gram.dtype)), candidates, sizes, finite, counter(), finite
    )

    def again(rank: Rank) -> Rank:
        return _swept(rank, in_basis(rows, rank.root, partial(rows.total, _gram, scaling)))

    first = _swept(rank, xp.where(candidates & candidates[:, None], gram, 0))
    return loop(lambda rank: rank.unsure, again, first)


def _gram(block: Block, scaling: Scaling, basis: PyTree) -> Array:
    counts = block.keep.astype(block.y.dtype)
    return scaling.quadratic(scaling.design(block), counts[None, None], basis)


def _swept(rank: Rank, gram: Array) -> Rank:
    xp, lengths = namespace(gram), gram.diagonal()
    # The rounding in the data itself, through the combination that each direction is.
    noise = (DEPENDENT(gram) * vecmat(rank.sizes, xp.abs(rank.root))) ** 2
    floor = xp.maximum(noise, HALF_DIGITS(gram) * lengths)
    combinations, pivots = sweep(gram, floor)
    sure = pivots > floor
    kept = sure | (lengths > noise) & (rank.passes + 1 < _MOST_PASSES)
    root = rank.root @ combinations * xp.where(sure, pivots**-0.5, kept)
    return rank._replace(root=root, unsure=(kept & ~sure).any(), passes=rank.passes + 1)
