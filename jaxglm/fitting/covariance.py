"""The covariance of the estimates, and the dispersion."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from ..backend.control import either
from ..backend.linalg import inverse_root, moving
from ..matrices.framing import in_frame
from ..matrices.rows import Rows
from ..models import derived
from ..models.derived import Structure
from ..models.likelihood import Form
from ..problem.information import Information, information_for
from ..problem.objective import Objective, Terms, weighted
from .sandwich import cluster_meat, row_meat

SANDWICHES = ("HC0", "HC1", "HC2", "HC3")
KINDS = ("model", "observed", *SANDWICHES)
_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}


def clustered(cov: str | None) -> str:
    """The sandwich that `cov` means when there are clusters."""
    if cov not in ("model", "HC0", "HC1"):
        raise ValueError(f'cov={cov!r} does not apply with cluster: leave it out, or pass "HC1"')
    return "HC0" if cov == "model" else cov


def check_covariance(cov: str | None, form: Form, kind: Structure | None) -> None:
    """Refuse an option that does not apply."""
    if cov is not None and cov not in KINDS:
        raise ValueError(f"cov must be one of {KINDS} or None, not {cov!r}")
    if kind is None or information_for("model", form, kind).expected:
        return
    if cov in _LEVERAGE_POWERS:
        raise ValueError(
            f"cov={cov!r} does not apply: it needs one predictor, no extras and a score that is "
            'affine in y. "HC0" and "HC1" serve every likelihood'
        )
    if form.dispersion:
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
    kind: Structure,
) -> tuple[Array, Array]:
    """A root of the covariance, in the solver's basis, and the dispersion.

    Directions outside `frame` have no variance. The frame is used for the sums too, if they are
    `delicate`. For a sandwich the root R is the bread's, and the covariance is R `meat` Rᵀ.
    """
    terms, information = (
        objective.terms,
        information_for(cov, objective.terms.likelihood.form, kind),
    )

    def root_in(summed_in: Array | None) -> tuple[Array, Array]:
        matrix, pearson = in_frame(
            objective.rows,
            summed_in,
            lambda frame: objective.rows.total(information_sums, terms, point, frame, information),
        )
        framed, scaled = summed_in is not None, cov not in SANDWICHES
        return _root_and_dispersion(matrix, frame, pearson, df_resid, framed, scaled)

    return either(delicate, lambda: root_in(frame), lambda: root_in(None))


def meat(
    objective: Objective,
    point: Array,
    root: Array,
    n_obs: Array,
    df_resid: Array,
    cov: str,
    kind: Structure,
) -> Array | None:
    """The middle of a sandwich, as R's `vcovHC` and `vcovCL` have it, or None for another kind."""
    if cov not in SANDWICHES:
        return None
    rows, terms = objective.rows, objective.terms
    if isinstance(rows, Rows) and rows.cluster is not None:
        middle, n_obs = cluster_meat(rows, terms, point, root), n_obs - 1
    else:
        information = information_for(cov, terms.likelihood.form, kind)
        power = _LEVERAGE_POWERS.get(cov)
        total = partial(rows.total, row_meat, terms, point, root, information, power)
        middle = in_frame(rows, root, total)
    scale = n_obs / df_resid if cov == "HC1" else 1
    return middle * jnp.where(df_resid > 0, scale, jnp.nan).astype(middle.dtype)


def information_sums(
    block: Rows, terms: Terms, point: Array, frame: Array | None, information: Information
) -> tuple[Array, Array | None]:
    """The information, and Pearson's statistic if the model has a dispersion."""
    centred, weights = weighted(information, block, terms, point)
    matrix = terms.basis.quadratic(centred, weights, frame)
    if not terms.likelihood.form.dispersion:
        return matrix, None
    return matrix, weighted(partial(pearson_square, information.kind), block, terms, point)[1].sum()


def pearson_square(kind: Structure, terms: Terms, u: Array, y: Array) -> Array:
    """(y − μ)²/V(μ), which is the squared score over the information."""
    information = derived.information(terms.likelihood, kind, u)[0, 0]
    score = terms.likelihood.score(u, y)[0]
    return jnp.where(information > 0, score**2 / jnp.where(information > 0, information, 1), 0)


@partial(jax.jit, static_argnums=(4, 5))
def _root_and_dispersion(
    matrix: Array, frame: Array, pearson: Array | None, df_resid: Array, framed: bool, scaled: bool
) -> tuple[Array, Array]:
    root = inverse_root(matrix, moving(frame))
    root = frame @ root if framed else root
    if pearson is None:
        return root, jnp.ones((), root.dtype)
    dispersion = jnp.where(df_resid > 0, pearson / df_resid, jnp.nan)
    return root * jnp.sqrt(dispersion) if scaled else root, dispersion
