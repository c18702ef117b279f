"""What a Newton search knows of the Hessian H: a root R of its inverse, with R Rᵀ ≈ H⁻¹."""

from typing import NamedTuple

import numpy as np

from ..backend.arrays import Array, namespace
from ..backend.control import select
from ..backend.linalg import diagonal, dot, downhill_root, matvec, variances, vecmat
from ..backend.tolerances import MOST_INFLATION


class Curvature(NamedTuple):
    """The root, and the signs that it may not be trusted."""

    root: Array
    definite: Array  # whether H was positive definite
    inflation: Array  # the largest variance inflation factor
    start_variances: Array

    @classmethod
    def unknown(cls, point: Array, free: Array) -> "Curvature":
        """Before the first Hessian."""
        xp, one = namespace(free), np.ones(point.shape[:-1], point.dtype)
        root = xp.broadcast_to(xp.diag(free.astype(point.dtype)), point.shape + free.shape)
        return cls(root, one == 0, one, np.full(point.shape, np.inf, point.dtype))

    def renewed(self, hessian: Array, free: Array, mend: bool = True) -> "Curvature":
        """From a new Hessian. One that is not positive definite gives NaN, unless it is mended."""
        xp, (root, definite) = namespace(hessian), downhill_root(hessian, free, mend)
        now, sizes = variances(root), xp.abs(diagonal(hessian))
        # A column with no curvature at all is as bad as a dependent one.
        inflations = xp.where(free, xp.where(sizes == 0, xp.inf, now * sizes), 1)
        start = xp.where(xp.isinf(self.start_variances), now, self.start_variances)
        return Curvature(root, definite, inflations.max(axis=-1), start)

    def updated(self, length: Array, gradient: Array, change: Array) -> "Curvature":
        """The BFGS update, after a share of Newton's step at `gradient` changed it by `change`."""
        xp, root = namespace(change), self.root
        whitened = -length[..., None] * vecmat(gradient, root)
        step = matvec(root, whitened)
        bend, square = dot(step, change)[..., None], dot(whitened, whitened)[..., None]
        update = whitened / xp.sqrt(bend * square) - vecmat(change, root) / bend
        updated = root + step[..., None] * update[..., None, :]
        return self._replace(root=select(xp.isfinite(update).all(axis=-1), updated, root))

    def solve(self, vector: Array) -> Array:
        """H⁻¹ times a vector."""
        return matvec(self.root, vecmat(vector, self.root))

    @property
    def least_variance(self) -> Array:
        """The least diagonal entry of H⁻¹, among the coordinates that move."""
        xp, entries = namespace(self.root), variances(self.root)
        return xp.where(entries > 0, entries, xp.inf).min(axis=-1)

    @property
    def is_doubtful(self) -> Array:
        """Whether H is nearly singular, or has faded as it does under separation."""
        limit = MOST_INFLATION(self.root)
        faded = (variances(self.root) > limit * self.start_variances).any(axis=-1)
        return faded | ~(self.inflation <= limit)
