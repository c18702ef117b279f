"""Which columns depend on those before them, judged on all rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...backend.control import loop, pytree
from ...backend.linalg import epsilon, moving, sweep
from ...matrices.framing import in_frame
from ...matrices.rows import Rows
from ...problem.scaling import Basis
from ..specification import Job, unpenalised

_MOST_PASSES = 6


@pytree
class Rank:
    """A frame in which the unpenalised columns are orthonormal. An aliased one is left out."""

    root: Array
    candidates: Array
    sizes: Array  # each column's length before centring
    unsure: Array
    passes: Array
    finite: Array  # whether X is

    @property
    def aliased(self) -> Array:
        return self.candidates & ~moving(self.root)


def find_rank(job: Job, rows: Any, basis: Basis) -> Rank:
    """Sweep the Gram matrix from left to right, and sum again wherever a pivot is small.

    A small pivot of a Gram matrix is mostly rounding. The next pass measures what is left of
    that column on the rows themselves, and only that can show it to be nothing.
    """
    basis = replace(basis, predictors=1)
    rank = _first_sweep(job, basis, rows.total(_gram, basis, None))
    return loop(
        lambda rank: rank.unsure,
        lambda rank: _sweep(rank, in_frame(rows, rank.root, partial(rows.total, _gram, basis))),
        rank,
    )


def _gram(block: Rows, basis: Basis, frame: Array | None) -> Array:
    counts = (block.weights != 0).astype(block.y.dtype)
    return basis.quadratic(basis.adopt(block), counts[None, None], frame)


@jax.jit
def _first_sweep(job: Job, basis: Basis, gram: Array) -> Rank:
    has_constant = job.settings.intercept or job.likelihood.form.absorbs_intercept
    candidates = unpenalised(job, basis).at[0].set(has_constant)
    shift = jnp.pad(basis.center, (1, 0)) * basis.scale
    sizes = jnp.sqrt(jnp.diagonal(gram) + gram[0, 0] * shift**2)
    frame = jnp.diag(candidates.astype(gram.dtype))
    rank = Rank(frame, candidates, sizes, jnp.asarray(True), jnp.int32(0), jnp.isfinite(gram).all())
    return _sweep(rank, jnp.where(candidates & candidates[:, None], gram, 0))


@jax.jit
def _sweep(rank: Rank, gram: Array) -> Rank:
    eps, lengths = epsilon(gram), jnp.diagonal(gram)
    # The rounding in the data itself, through the combination that each frame column is.
    noise = (eps**0.8 * rank.sizes @ jnp.abs(rank.root)) ** 2
    floor = jnp.maximum(noise, eps**0.5 * lengths)
    combinations, pivots = sweep(gram, floor)
    last = rank.passes + 1 >= _MOST_PASSES
    sure = pivots > floor
    kept = sure | (lengths > noise) & ~last
    root = rank.root @ combinations * jnp.where(sure, pivots**-0.5, kept)
    return replace(rank, root=root, unsure=(kept & ~sure).any(), passes=rank.passes + 1)
