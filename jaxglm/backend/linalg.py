"""Linear algebra on small symmetric matrices, by LAPACK for NumPy arrays and traced for JAX ones.

A *root* of M's inverse is a matrix R with R Rᵀ = M⁻¹. Its columns are also a *basis* of
directions in which M is the identity. A zero column of a basis is a direction that is held fixed.
A matrix that is not positive definite gives NaN, never an error.
"""

from collections.abc import Callable
from functools import cache, partial
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve

from .arrays import Array, Scalar, namespace
from .control import when
from .tolerances import epsilon

# Up to this order a traced root is swept. Under vmap that is the faster, and two batched LAPACK
# calls in one program can deadlock XLA's threads.
_MOST_SWEPT = 64
# Up to this order, sweeping a batch of NumPy matrices at once beats calling LAPACK for each.
_MOST_SWEPT_TOGETHER = 12
# A larger NumPy matrix is swept by halves, so that the work is matrix products.
_MOST_SWEPT_WHOLE = 32


@cache
def lapack() -> ModuleType:
    """SciPy's LAPACK, which a traced program never has to import."""
    from scipy.linalg import lapack

    return lapack


def dot(left: Array, right: Array) -> Array:
    """The inner product along the last axis."""
    return np.vecdot(left, right) if namespace(left, right) is np else (left * right).sum(-1)


def matvec(matrix: Array, vector: Array) -> Array:
    """M v."""
    return np.matvec(matrix, vector) if namespace(matrix, vector) is np else times(matrix, vector)


def vecmat(vector: Array, matrix: Array) -> Array:
    """vᵀM."""
    return np.vecmat(vector, matrix) if namespace(matrix, vector) is np else times(vector, matrix)


def times(left: Array, right: Array) -> Array:
    """A JAX product of a matrix and a vector, in their full precision.

    Only float32 on an accelerator has a lower one. Elsewhere "highest" gains nothing, and on a
    CPU it makes this product ten times slower in jax 0.12.
    """
    plain, full = (partial(jnp.matmul, precision=name) for name in ("default", "highest"))
    if jnp.result_type(left, right) == np.float64:
        return plain(left, right)
    return lax.platform_dependent(left, right, cpu=plain, default=full)


def diagonal(matrix: Array) -> Array:
    """The diagonal of each matrix."""
    return matrix.diagonal(axis1=-2, axis2=-1)


def variances(root: Array) -> Array:
    """The diagonal of R Rᵀ."""
    return dot(root, root)


def moving(basis: Array) -> Array:
    """Which columns of a basis are not held fixed."""
    return (basis != 0).any(axis=-2)


def restrict(matrix: Array, free: Array) -> Array:
    """The matrix in its `free` rows and columns, and the identity in the others."""
    xp = namespace(matrix, free)
    return xp.where(free & free[:, None], matrix, xp.eye(len(free), dtype=matrix.dtype))


def sweep(matrix: Array, floor: Scalar = 0.0) -> tuple[Array, Array]:
    """Make each column orthogonal to those before it, in the inner product `matrix`.

    Returns the unit upper-triangular combinations and their squared lengths, the pivots.
    A column whose pivot is not above `floor` is not taken out of the later ones.
    """
    xp, size = namespace(matrix, floor), matrix.shape[-1]
    floors, identity = xp.broadcast_to(floor, size), xp.eye(size, dtype=matrix.dtype)
    if xp is np and size > _MOST_SWEPT_WHOLE:
        return _sweep_by_halves(matrix, floors)

    def eliminate(j: int, both: Array) -> Array:
        row = both[..., j, :]
        pivot = row[..., j, None]
        use = (xp.arange(size) > j) & (pivot > floors[j])
        shares = xp.where(use, row, 0) / xp.where(use, pivot, 1)
        return both - both[..., j, None] * shares[..., None, :]

    both = xp.concatenate([matrix, xp.broadcast_to(identity, matrix.shape)], axis=-2)
    if xp is np:
        for j in range(size):
            both = eliminate(j, both)
    else:
        both = lax.fori_loop(0, size, eliminate, both)
    return both[..., size:, :], diagonal(both)


def inverse_root(matrix: Array, free: Array) -> Array:
    """The root for the `free` rows and columns. It holds NaN unless they are positive definite."""
    xp, size = namespace(matrix, free), len(free)
    if xp is np and matrix.ndim == 2:
        return _lapack_root(matrix, free)
    if size <= (_MOST_SWEPT_TOGETHER if xp is np else _MOST_SWEPT):
        combinations, pivots = sweep(restrict(matrix, free))
        root = combinations * xp.where(pivots > 0, pivots**-0.5, xp.nan)[..., None, :]
    elif xp is np:
        return np.stack([inverse_root(member, free) for member in matrix])
    else:
        identity = jnp.eye(size, dtype=matrix.dtype)
        root = lax.linalg.triangular_solve(cholesky(matrix, free), identity, left_side=True)
    return xp.where(free, root, 0)


def downhill_root(matrix: Array, free: Array, mend: bool = True) -> tuple[Array, Array]:
    """A root, and whether the matrix was positive definite.

    If not, `mend` counts its eigenvalues by their size, so −R Rᵀ g still points downhill.
    """
    xp = namespace(matrix, free)

    def from_eigenvalues(_: Array) -> Array:
        restricted = restrict(xp.where(xp.isfinite(matrix), matrix, 0), free)
        sizes = xp.abs(diagonal(restricted))
        unit = xp.where(sizes > 0, sizes, 1)[..., None] ** -0.5
        scaled = restricted * unit * unit.mT
        values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(scaled), scaled, 0))
        sizes = xp.maximum(xp.abs(values), len(free) * epsilon(values))
        root = unit * (vectors * sizes[..., None, :] ** -0.5) @ vectors.mT
        return xp.where(free & free[:, None], root, 0)

    root = inverse_root(matrix, free)
    definite = xp.isfinite(root).all(axis=(-2, -1))
    if not mend:
        return root, definite
    mendable = ~definite & xp.isfinite(matrix).all(axis=(-2, -1))
    return when(mendable, from_eigenvalues, root), definite


def cholesky(matrix: Array, free: Array) -> Array:
    """The upper factor of the `free` rows and columns, for `cholesky_solve`."""
    if namespace(matrix, free) is jnp:
        # LAPACK works by columns, so the two transposes save two copies.
        return lax.linalg.cholesky(jnp.transpose(restrict(matrix, free)), symmetrize_input=False).T
    block = matrix if free.all() else matrix[free][:, free]
    factor, failed = _routine("potrf", block)(block.T)
    return factor * np.nan if failed else factor


def cholesky_solve(factor: Array, free: Array, vector: Array) -> Array:
    """The inverse of the `free` rows and columns, times a vector that is zero in the others."""
    if namespace(factor, vector) is jnp:
        return cho_solve((factor.T, True), vector)
    solution = np.zeros_like(vector)
    if free.any():
        solution[free] = _routine("potrs", factor)(factor, vector[free])[0]
    return solution


def solve(matrix: Array, right: Array) -> Array:
    """M⁻¹ times a vector or a matrix, for any square M. A singular one gives no finite result."""
    try:
        return namespace(matrix, right).linalg.solve(matrix, right)
    except np.linalg.LinAlgError:
        return right * np.nan


def _routine(name: str, like: Array) -> Callable[..., tuple[np.ndarray, int]]:
    return getattr(lapack(), ("d" if like.dtype == np.float64 else "s") + name)


def _lapack_root(matrix: Array, free: Array) -> Array:
    if not free.any():
        return np.zeros_like(matrix)
    inverse, singular = _routine("trtri", matrix)(cholesky(matrix, free), overwrite_c=True)
    inverse = inverse * np.nan if singular else inverse
    if len(inverse) == len(matrix):
        return inverse
    root = np.zeros_like(matrix)
    root[np.ix_(free, free)] = inverse
    return root


def _sweep_by_halves(matrix: Array, floors: Array) -> tuple[Array, Array]:
    half = len(matrix) // 2
    first, pivots = sweep(matrix[:half, :half], floors[:half])
    products, use = first.T @ matrix[:half, half:], (pivots > floors[:half])[:, None]
    shares = np.where(use, products, 0) / np.where(use, pivots[:, None], 1)
    second, later = sweep(matrix[half:, half:] - products.T @ shares, floors[half:])
    combinations = np.block([[first, -first @ shares @ second], [np.zeros_like(shares.T), second]])
    return combinations, np.concatenate([pivots, later])
