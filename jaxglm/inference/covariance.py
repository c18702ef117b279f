"""The covariance of the estimates, and the dispersion."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from ..control import either
from ..design.rows import Rows
from ..linalg import inverse_root, moving
from ..models import derived
from ..models.derived import Kind
from ..models.likelihood import Form
from ..objective import Objective, Terms, row_curvature, weighted

KINDS = ("model", "observed")


@jax.tree_util.register_static
@dataclass(frozen=True)
class Information:
    """Which curvature a covariance inverts: the expected one, or else the observed."""

    kind: Kind
    expected: bool

    def __call__(self, terms: Terms, u: Array, y: Array) -> Array:
        if self.expected:
            return derived.information(terms.likelihood, self.kind, u)
        return row_curvature(terms, u, y)


def information_for(cov: str, form: Form, kind: Kind) -> Information:
    """As in R: expected where one predictor has a mean, and otherwise the joint observed."""
    return Information(kind, cov != "observed" and form.size == 1 and kind.has_expectation)


def check_covariance(cov: str | None, form: Form, kind: Kind | None) -> None:
    """Refuse an option that does not apply."""
    if cov is not None and cov not in KINDS:
        raise ValueError(f"cov must be one of {KINDS} or None, not {cov!r}")
    if kind is not None and form.dispersion and not information_for("model", form, kind).expected:
        raise ValueError(
            "a dispersion needs one predictor, no extras and a score that is affine in y; "
            "make the scale an extra of the model instead"
        )


def covariance(
    objective: Objective,
    point: Array,
    frame: Array,
    delicate: Array,
    df_resid: Array,
    cov: str,
    kind: Kind,
) -> tuple[Array, Array]:
    """A root of the covariance, in the solver's basis, and the dispersion.

    Directions outside `frame` have no variance. The frame is used for the sums too, if they are
    `delicate`.
    """
    terms, information = (
        objective.terms,
        information_for(cov, objective.terms.likelihood.form, kind),
    )

    def root_in(summed_in: Array | None) -> tuple[Array, Array]:
        matrix, pearson = objective.rows.total(_information, terms, point, summed_in, information)
        return _scaled_root(matrix, frame, pearson, df_resid, summed_in is not None)

    return either(delicate, lambda: root_in(frame), lambda: root_in(None))


def _information(
    block: Rows, terms: Terms, point: Array, frame: Array | None, information: Information
) -> tuple[Array, Array | None]:
    """The information, and Pearson's statistic if the model has a dispersion."""
    centred, weights = weighted(information, block, terms, point)
    matrix = terms.basis.quadratic(centred, weights, frame)
    if not terms.likelihood.form.dispersion:
        return matrix, None
    return matrix, weighted(partial(_pearson, information.kind), block, terms, point)[1].sum()


def _pearson(kind: Kind, terms: Terms, u: Array, y: Array) -> Array:
    """(y − μ)²/V(μ), which is the squared score over the information."""
    information = derived.information(terms.likelihood, kind, u)[0, 0]
    score = terms.likelihood.score(u, y)[0]
    return jnp.where(information > 0, score**2 / jnp.where(information > 0, information, 1), 0)


@partial(jax.jit, static_argnums=4)
def _scaled_root(
    matrix: Array, frame: Array, pearson: Array | None, df_resid: Array, framed: bool
) -> tuple[Array, Array]:
    root = inverse_root(matrix, moving(frame))
    root = frame @ root if framed else root
    if pearson is None:
        return root, jnp.ones((), root.dtype)
    dispersion = jnp.where(df_resid > 0, pearson / df_resid, jnp.nan)
    return root * jnp.sqrt(dispersion), dispersion
