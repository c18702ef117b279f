"""What one row says about its local parameters, and how uncertain the fit leaves them."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..matrices.rows import Rows
from ..models import derived
from ..models.derived import Structure
from ..models.likelihood import Form
from .objective import Terms, row_curvature
from .scaling import Basis


@jax.tree_util.register_static
@dataclass(frozen=True)
class Information:
    """Which curvature a covariance inverts: the expected one, or else the observed."""

    kind: Structure
    expected: bool

    def __call__(self, terms: Terms, u: Array, y: Array) -> Array:
        if self.expected:
            return derived.information(terms.likelihood, self.kind, u)
        return row_curvature(terms, u, y)


def information_for(cov: str, form: Form, kind: Structure) -> Information:
    """As in R: expected where one predictor has a mean, and otherwise the joint observed."""
    return Information(kind, cov != "observed" and form.size == 1 and kind.has_expectation)


def row_score(terms: Terms, u: Array, y: Array) -> Array:
    """The gradient of one row's loss."""
    return jax.grad(terms.row_loss)(u, y)


def local_covariance(centred: Rows, basis: Basis, left: Array, right: Array) -> Array:
    """Each row's (size, size) covariance, rows last, where the point's is `left @ right.T`."""

    def outer(pair: tuple[Array, Array]) -> Array:
        return basis.push(centred, pair[0])[:, None] * basis.push(centred, pair[1])

    # One direction at a time, so that a wide, sparse block is never made dense.
    zero = jnp.zeros_like(outer((left[:, 0], right[:, 0])))
    return lax.scan(lambda total, pair: (total + outer(pair), None), zero, (left.T, right.T))[0]
