"""BᵀXᵀWXB where X has far more columns than a row stores.

Summing in a basis costs a gradient for each direction, and a plain Gram matrix only a few in all.
The plain one loses digits only along directions in which the columns nearly cancel. Those are
usually few, so they alone are summed again.
"""

from collections.abc import Callable

import jax
import numpy as np

from ..backend.arrays import Array, PyTree
from ..backend.control import is_traced
from ..backend.tolerances import CANCELLED
from ..matrices.rows import Source, is_compact


def in_basis(rows: Source, basis: Array | None, total: Callable[[PyTree], PyTree]) -> PyTree:
    """`total(basis)`: sums over `rows`, whose one matrix is `Scaling.quadratic` in that basis."""
    if basis is None or is_traced(basis) or not is_compact(rows):
        return total(basis)
    sums, structure = jax.tree.flatten(total(None))
    if is_traced(sums):
        return total(basis)
    (at,) = (i for i, part in enumerate(sums) if part.ndim == 2)
    product, terms = basis.T @ sums[at] @ basis, abs(sums[at].diagonal()) @ basis**2
    cancelled = np.flatnonzero(abs(product.diagonal()) < CANCELLED(product) * terms)
    if len(cancelled):
        again = jax.tree.leaves(total((basis[:, cancelled], basis)))[at]
        product[cancelled], product[:, cancelled] = again, again.T
    sums[at] = (product + product.T) / 2
    return jax.tree.unflatten(structure, sums)
