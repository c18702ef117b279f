"""Square roots of inverses: R with R Rᵀ = M⁻¹.

R is also a *frame*: a basis in which M is the identity. A zero column of R is a direction
that is held fixed.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .control import when

# Up to this size a loop of rank-one updates beats a LAPACK call, most of all under vmap.
_SMALL = 16


def epsilon(like: Any) -> float:
    """The rounding unit of an array's float type."""
    return float(np.finfo(like.dtype).eps)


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
    matrix = _restrict(matrix, free)
    if len(matrix) <= _SMALL:
        combinations, pivots = sweep(matrix)
        root = combinations * jnp.where(pivots > 0, lax.rsqrt(pivots), jnp.nan)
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
        restricted = _restrict(jnp.nan_to_num(matrix), free)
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


def _restrict(matrix: Array, free: Array) -> Array:
    return jnp.where(free & free[:, None], matrix, jnp.eye(len(matrix), dtype=matrix.dtype))
