"""Square roots of inverses: R with R Rᵀ = M⁻¹.

R is also a *frame*: a basis in which M is the identity. A zero column of R is a direction
that is held fixed.
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .control import when

_PANEL = 64
# LAPACK's threads spin for a while after each call, which halves the speed of the next passes
# over the rows. So it is called only where the factorisation itself is the larger cost.
_LAPACK_FROM = 800


def epsilon(like: Any) -> float:
    """The rounding unit of an array's float type."""
    return float(np.finfo(like.dtype).eps)


def times(left: Array, right: Array) -> Array:
    """A product of a matrix and a vector, in their full precision.

    Only float32 on an accelerator has a lower one. Elsewhere "highest" gains nothing, and on a
    CPU it makes this product ten times slower in jax 0.12.
    """
    plain, full = (partial(jnp.matmul, precision=name) for name in ("default", "highest"))
    if jnp.result_type(left, right) == np.float64:
        return plain(left, right)
    return lax.platform_dependent(left, right, cpu=plain, default=full)


def conditioning_limit(like: Any) -> float:
    """The largest variance inflation at which a plain Gram matrix keeps over half its digits."""
    return epsilon(like) ** -0.45


def sweep(matrix: Array, floor: Any = 0.0) -> tuple[Array, Array]:
    """Make each column orthogonal to those before it, in the inner product `matrix`.

    Returns the unit upper-triangular combinations and their squared lengths, the pivots.
    A column whose pivot is not above `floor` is not taken out of the later ones.
    """
    size = len(matrix)
    floors = jnp.broadcast_to(floor, size)

    def eliminate(j: Array, both: Array) -> Array:
        pivot = both[j, j]
        use = (jnp.arange(size) > j) & (pivot > floors[j])
        shares = jnp.where(use, both[j], 0) / jnp.where(use, pivot, 1)
        return both - both[:, j, None] * shares

    both = lax.fori_loop(
        0, size, eliminate, jnp.vstack([matrix, jnp.eye(size, dtype=matrix.dtype)])
    )
    return both[size:], jnp.diagonal(both)


def inverse_root(matrix: Array, free: Array) -> Array:
    """The root for the `free` rows and columns. It holds NaN unless they are positive definite."""
    matrix = restrict(matrix, free)
    if len(matrix) <= _PANEL:
        root = _swept_root(matrix)
    elif len(matrix) < _LAPACK_FROM:
        root = _panelled_root(matrix)
    else:
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        root = lax.linalg.triangular_solve(
            lax.linalg.cholesky(matrix), identity, left_side=True, lower=True, transpose_a=True
        )
    return jnp.where(free, root, 0)


def downhill_root(matrix: Array, free: Array, mend: bool = True) -> tuple[Array, Array]:
    """A root, and whether the matrix was positive definite.

    If not, `mend` counts its eigenvalues by their size, so −R Rᵀ g still points downhill.
    """

    def from_eigenvalues(_: Array) -> Array:
        restricted = restrict(jnp.nan_to_num(matrix), free)
        diagonal = jnp.abs(jnp.diagonal(restricted))
        unit = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
        values, vectors = jnp.linalg.eigh(restricted * unit * unit[:, None])
        sizes = jnp.maximum(jnp.abs(values), len(values) * epsilon(values))
        root = unit[:, None] * (vectors * lax.rsqrt(sizes)) @ vectors.T
        return jnp.where(free & free[:, None], root, 0)

    root = inverse_root(matrix, free)
    definite = jnp.isfinite(root).all()
    return when(mend and ~definite & jnp.isfinite(matrix).all(), from_eigenvalues, root), definite


def moving(frame: Array) -> Array:
    """Which columns of a frame are not held fixed."""
    return (frame != 0).any(axis=0)


def variances(root: Array) -> Array:
    """The diagonal of R Rᵀ."""
    return jnp.sum(root**2, axis=1)


def _swept_root(matrix: Array) -> Array:
    combinations, pivots = sweep(matrix)
    return combinations * jnp.where(pivots > 0, lax.rsqrt(pivots), jnp.nan)


def _panelled_root(matrix: Array) -> Array:
    """`_swept_root`, a panel of columns at a time, so that the work is matrix products."""
    n, panels = len(matrix), -(-len(matrix) // _PANEL)
    width = -(-n // panels)
    identity = jnp.eye(panels * width, dtype=matrix.dtype)
    size = len(identity)

    def eliminate(index: Array, both: Array) -> Array:
        start = index * width
        root = _swept_root(lax.dynamic_slice(both, (start, start), (width, width)))
        panel = lax.dynamic_slice_in_dim(both, start, width, axis=1) @ root
        shares = jnp.where(jnp.arange(size) >= start + width, panel[:size].T, 0)
        return lax.dynamic_update_slice_in_dim(both - panel @ shares, panel, start, axis=1)

    both = jnp.vstack([identity.at[:n, :n].set(matrix), identity])
    return lax.fori_loop(0, panels, eliminate, both)[size : size + n, :n]


def restrict(matrix: Array, free: Array) -> Array:
    """The matrix in its `free` rows and columns, and the identity in the others."""
    return jnp.where(free & free[:, None], matrix, jnp.eye(len(matrix), dtype=matrix.dtype))
